package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/millpond-go/millpond/admin"
)

func (a *app) doctor() *cobra.Command {
	var (
		described programFlags
		strict    bool
	)
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Find what endangers or delays messages, and say what to do",
		Long: `Find what endangers or delays messages, and say what to do. It changes nothing,
but makes and deletes a queue to test for native delay.

The exit status is 3 if there is a problem, and 0 if there are only warnings.
With --topic it also looks for all that such a program can need.`,
		Example: "  millpond doctor\n  millpond doctor --strict --json\n  millpond doctor --topic orders --group billing",
		Args:    cobra.NoArgs,
		RunE: a.runAdmin(func(ctx context.Context, client *admin.Client, _ []string) error {
			programs, err := described.programs()
			if err != nil {
				return err
			}
			d, err := client.Doctor(ctx, programs...)
			if err != nil {
				return err
			}
			report(a, d, func() {
				for _, f := range d.Findings {
					a.out.say("%s (%s): %s", f.Severity, f.Check, f.Summary)
					a.out.say("  %s", f.Advice)
				}
				a.out.unseen(d.Unseen)
				switch d.Delays {
				case "native":
					a.out.say("Delays of up to a day wait natively, in one hop. Longer ones take the rungs.")
				case "rungs":
					a.out.say("Delays take the rungs: %s.", d.DelaysReason)
				default:
					a.out.say("Which way delays take is unknown: %s.", d.DelaysReason)
				}
				switch {
				case d.Healthy && !d.AllClear():
					a.out.say("Messages are held. That passes on a busy ladder, so run this again to see whether it lasts.")
				case d.Healthy && len(d.Findings)+len(d.Unseen) > 0:
					a.out.say("No problems found on RabbitMQ %s, but see the above.", d.Version)
				case d.Healthy:
					a.out.say("No problems found on RabbitMQ %s.", d.Version)
				}
			})
			if !d.Healthy || strict && len(d.Findings)+len(d.Unseen) > 0 {
				return errUnhealthy
			}
			return nil
		}),
	}
	described.addAll(cmd)
	cmd.Flags().BoolVar(&strict, "strict", false, "fail on warnings too, and on what could not be checked")
	return cmd
}

func (a *app) repair() *cobra.Command {
	var (
		described programFlags
		params    admin.RepairParams
	)
	cmd := &cobra.Command{
		Use:   "repair",
		Short: "Declare what is missing, and schedule parked messages again",
		Long: `Declare what is missing, and schedule parked messages for their original due time.
It deletes nothing, and is safe beside running programs.`,
		Example: "  millpond repair\n  millpond repair --shield   # after doctor names a policy\n  millpond repair --release  # once a destination is back",
		Args:    cobra.NoArgs,
		RunE: a.runAdmin(func(ctx context.Context, client *admin.Client, _ []string) (err error) {
			params.Programs, err = described.programs()
			if err != nil {
				return err
			}
			done, err := client.Repair(ctx, params)
			if err != nil && len(done.Declared)+done.Scheduled+done.StillParked+done.Unaddressed == 0 {
				return err
			}
			report(a, done, func() {
				a.printApplied(done.Applied)
				a.out.say("Parked messages scheduled again: %d", done.Scheduled)
				if done.Unaddressed > 0 {
					a.out.say("Parked messages with no destination, now dead letters: %d", done.Unaddressed)
				}
				if done.Released {
					a.out.say("The broker is trying held messages again.")
				}
			})
			return err
		}),
	}
	described.addAll(cmd)
	cmd.Flags().BoolVar(&params.Shield, "shield", false, "set the policy that keeps other policies off millpond's queues")
	cmd.Flags().BoolVar(&params.Release, "release", false, "make the broker try held messages now, not within 180 s")
	return cmd
}
