package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/spf13/cobra"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/plan"
)

func (a *app) dead() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dead",
		Short: "List, requeue, purge, export and import dead letters",
		Long: `List, requeue, purge, export and import dead letters.

QUEUE is the queue in which the messages failed; "orders.dead" means "orders" too.
"millpond status" shows which queues have dead letters.`,
		Example: "  millpond dead list orders --by-reason\n  millpond dead requeue orders --reason timeout",
		RunE:    showHelp,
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

// withDeadQueue connects for do, and puts a queue that does not exist in plain words.
func (a *app) withDeadQueue(ctx context.Context, name string, filter millpond.DeadLetterFilter, do func(deadQueue) error) error {
	store, err := millpond.NewDeadLetters(amqp.Config{Connection: a.config.Connection}, nil, a.options()...)
	if err != nil {
		return err
	}
	defer store.Close()
	q := deadQueue{app: a, store: store, name: strings.TrimSuffix(name, plan.DeadSuffix), filter: filter}
	err = do(q)
	_ = a.out.flush() // Closing may take a while to put letters back. A failed write shows later.
	if errors.Is(err, millpond.ErrMissing) {
		return fmt.Errorf("queue %q is %w%s", q.name, millpond.ErrMissing, a.suggestQueue(ctx, q.name))
	}
	return err
}

// runOnSelected is the action of a command whose arguments are QUEUE [UUID...].
func (a *app) runOnSelected(flags *filterFlags, do func(context.Context, deadQueue) error) runFunc {
	return a.run(func(ctx context.Context, args []string) error {
		filter, err := flags.filter(args[1:])
		if err != nil {
			return err
		}
		return a.withDeadQueue(ctx, args[0], filter, func(q deadQueue) error { return do(ctx, q) })
	})
}

// list yields the selected letters, with the progress line out of their way.
func (q deadQueue) list(ctx context.Context) iter.Seq2[millpond.DeadLetter, error] {
	return func(yield func(millpond.DeadLetter, error) bool) {
		for letter, err := range q.store.List(ctx, q.name, q.filter) {
			q.progress.clear()
			if !yield(letter, err) {
				return
			}
		}
	}
}

// hintTimeout is all the time that a hint may add to an error.
const hintTimeout = 3 * time.Second

// suggestQueue is the end of an error about a missing queue. It is empty
// without the management API, which alone can list queues.
func (a *app) suggestQueue(ctx context.Context, name string) string {
	client, err := admin.NewClient(a.config)
	if err != nil {
		return ""
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, hintTimeout)
	defer cancel()
	near, _ := client.NearestQueue(ctx, name)
	return didYouMean(near)
}

func didYouMean(name string) string {
	if name == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", name)
}
