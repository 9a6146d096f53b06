package main

import (
	"context"
	"iter"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/plan"
)

var causes = []string{"failed", "undecodable", "expired", "delivery_limit", "rejected", "maxlen"}

func (a *app) dead() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dead",
		Short: "List, requeue, purge, export and import dead letters",
		Long: `List, requeue, purge, export and import dead letters.

QUEUE is the queue in which the messages failed; "orders.dead" means "orders" too.
"millpond status" shows which queues have dead letters.`,
		Example: "  millpond dead list orders --by-reason\n  millpond dead requeue orders --reason timeout",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(a.deadList(), a.deadShow(), a.deadRequeue(), a.deadPurge(), a.deadExport(), a.deadImport())
	return cmd
}

// deadQueue is the dead letters that a command works on.
type deadQueue struct {
	*app
	store  *millpond.DeadLetters
	name   string
	filter millpond.DeadLetterFilter
}

// runDead passes on the arguments after QUEUE. selected may be nil.
func (a *app) runDead(selected *selection, do func(ctx context.Context, q deadQueue, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		q := deadQueue{app: a, name: strings.TrimSuffix(args[0], plan.DeadSuffix)}
		if selected != nil {
			if err := selected.check(cmd); err != nil {
				return err
			}
			q.filter = selected.DeadLetterFilter
		}
		return a.run(func(ctx context.Context, args []string) (err error) {
			if q.store, err = a.openDeadLetters(); err != nil {
				return err
			}
			defer q.store.Close()
			return do(ctx, q, args[1:])
		})(cmd, args)
	}
}

// read lists the selected letters, and shows progress.
func (q deadQueue) read(ctx context.Context) iter.Seq2[millpond.DeadLetter, error] {
	return func(yield func(millpond.DeadLetter, error) bool) {
		n := 0
		for letter, err := range q.store.List(ctx, q.name, q.filter) {
			n++
			q.progress.show(admin.Progress{Step: "reading", Done: n})
			if !yield(letter, err) {
				return
			}
		}
	}
}

// count is how many letters are selected.
func (q deadQueue) count(ctx context.Context) (n int, err error) {
	for _, err := range q.read(ctx) {
		if err != nil {
			return 0, err
		}
		n++
	}
	return n, nil
}

// selection is the flags that filter dead letters.
type selection struct {
	millpond.DeadLetterFilter
	all bool
}

var filterFlags = []string{"uuid", "reason", "cause", "older-than", "newer-than", "limit"}

func (s *selection) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&s.UUIDs, "uuid", nil, "only the message with this `UUID`; may be repeated")
	flags.StringVar(&s.Reason, "reason", "", "only those whose reason contains this `text`, in any case")
	flags.StringVar(&s.Cause, "cause", "", "only those with this `cause`: "+strings.Join(causes, ", "))
	flags.Var((*duration)(&s.OlderThan), "older-than", "only those that died longer ago than this")
	flags.Var((*duration)(&s.NewerThan), "newer-than", "only those that died within this time")
	flags.IntVar(&s.Limit, "limit", 0, "only the oldest `N` that match")
	_ = cmd.RegisterFlagCompletionFunc("cause", cobra.FixedCompletions(causes, cobra.ShellCompDirectiveNoFileComp))
}

// require is add for a command that changes things, where "everything" must be said.
func (s *selection) require(cmd *cobra.Command) {
	s.add(cmd)
	cmd.Flags().BoolVar(&s.all, "all", false, "every dead letter of the queue")
}

func (s *selection) check(cmd *cobra.Command) error {
	filtered := false
	for _, name := range filterFlags {
		flag := cmd.Flag(name)
		// The zero filter selects everything, which a script's unset variable must not.
		if flag.Changed && flag.Value.String() == flag.DefValue && name != "uuid" {
			return usagef("--%s is empty or zero, and would select everything", name)
		}
		filtered = filtered || flag.Changed
	}
	switch {
	case slices.Contains(s.UUIDs, ""):
		return usagef("--uuid is empty")
	case s.Limit < 0:
		return usagef("--limit is negative")
	case s.Cause != "" && !slices.Contains(causes, s.Cause):
		return usagef("--cause is %q: use one of %s", s.Cause, strings.Join(causes, ", "))
	case cmd.Flag("all") != nil && !s.all && !filtered:
		return usagef("say which dead letters: --all, or a filter such as --uuid or --reason")
	}
	return nil
}
