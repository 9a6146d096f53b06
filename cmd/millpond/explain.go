package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/wording"
)

func (a *app) explain() *cobra.Command {
	var described programFlags
	cmd := &cobra.Command{
		Use:     "explain DELAY",
		Short:   "Show the route, hops and rounding of a delay; needs no broker",
		Example: "  millpond explain 90s\n  millpond explain 2h0m14.5s --max-rounding 10ms\n  millpond explain 30m --fixed-delays 30m",
		Args:    cobra.ExactArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.run(func(_ context.Context, args []string) error {
			delay, err := wording.ParseDuration(args[0])
			if err != nil {
				return usageError{err}
			}
			program, err := described.program()
			if err != nil {
				return err
			}
			e, err := admin.Explain(a.config, program, delay)
			if err != nil {
				return usageError{err}
			}
			report(a, e, func() {
				if len(e.Hops) == 0 {
					a.out.say("With no delay, a message goes straight to its destination.")
					return
				}
				a.out.say("Delay:    %s", wording.FormatDuration(e.Delay))
				a.out.say("Rounding: +%s, to %s", wording.FormatDuration(e.Rounding), wording.FormatDuration(e.Delay+e.Rounding))
				a.out.say("Hops:     %d", len(e.Hops))
				printTable(a.out, e.Hops, func(hop admin.Hop) []string { return []string{hop.Kind, wording.FormatDuration(hop.Wait), hop.Name} })
				if e.Native != nil {
					a.out.say("Where the broker has native delay, which `millpond doctor` tells, it waits in its %s alone, with no rounding.", e.Native.Kind)
				}
			})
			return nil
		}),
	}
	described.addRouting(cmd)
	described.addRounding(cmd)
	described.addPriority(cmd)
	return cmd
}
