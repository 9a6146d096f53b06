package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/spf13/cobra"

	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/wording"
	"github.com/millpond-go/millpond/schedule"
)

// shownTicks is how many of a recurring message's next times show prints.
const shownTicks = 5

func (a *app) scheduled() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "scheduled",
		Short: "List, show and cancel messages that wait under a key",
		Long: `List, show and cancel messages that wait under a key. It works when no program
runs: the command is then the dispatcher while it lasts, and releases what is due.`,
		Example: "  millpond scheduled list orders.timeout order-\n  millpond scheduled cancel orders.timeout order-123",
		RunE:    showHelp,
	}
	cmd.AddCommand(a.scheduledList(), a.scheduledShow(), a.scheduledCancel())
	return cmd
}

// runScheduled is the action of a command whose arguments are a topic and a key, or the start of one.
func (a *app) runScheduled(cmd *cobra.Command, do func(ctx context.Context, client *admin.Client, scope admin.Scope, key string) error) runFunc {
	var scope admin.Scope
	cmd.Flags().StringVar(&scope.Exchange, "exchange", "", "look only under this `exchange`; "+admin.DefaultExchange+" is the topic's own queue")
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	return a.runAdmin(func(ctx context.Context, client *admin.Client, args []string) error {
		args = append(args, "", "")
		scope.Topic = args[0]
		err := do(ctx, client, scope, args[1])
		if errors.Is(err, admin.ErrAmbiguous) || errors.Is(err, admin.ErrNoManagement) {
			return fmt.Errorf("%w\n--exchange names the exchange", err)
		}
		return err
	})
}

// entryView is a pending key for readers.
type entryView struct {
	Topic   string      `json:"topic"`
	Key     string      `json:"key"`
	UUID    string      `json:"uuid"`
	Due     time.Time   `json:"due"`
	Repeats string      `json:"repeats,omitempty"`
	Ticks   []time.Time `json:"ticks,omitempty"`
}

func viewEntry(e schedule.Entry) entryView {
	return entryView{Topic: e.Topic, Key: e.Key, UUID: e.UUID, Due: e.Due.UTC(), Repeats: e.Repeats}
}

func (a *app) scheduledList() *cobra.Command {
	var limit int
	cmd := &cobra.Command{
		Use:     "list [TOPIC [KEY-PREFIX]]",
		Short:   "List pending keys, in order of topic and key",
		Example: "  millpond scheduled list\n  millpond scheduled list orders.timeout order-12 --limit 20",
		Args:    cobra.MaximumNArgs(2),
	}
	cmd.Flags().IntVar(&limit, "limit", 0, "only the first `N`")
	cmd.RunE = a.runScheduled(cmd, func(ctx context.Context, client *admin.Client, scope admin.Scope, keyPrefix string) error {
		if limit < 0 {
			return usagef("--limit is negative")
		}
		entries := first(limit, client.Scheduled(ctx, scope, keyPrefix))
		if a.json {
			return printArray(a.out, entries, viewEntry)
		}
		const row = "%-24s  %-32s  %-24s  %-14s  %s"
		header := fmt.Sprintf(row, "TOPIC", "KEY", "DUE", "", "REPEATS")
		return printRows(a.out, entries, header, "No pending keys match.", func(e schedule.Entry) string {
			return fmt.Sprintf(row, e.Topic, e.Key, stamp(e.Due), wording.FromNow(e.Due), cmp.Or(e.Repeats, "-"))
		})
	})
	return cmd
}

// first yields up to n entries, or all if n is 0.
func first(n int, entries iter.Seq2[schedule.Entry, error]) iter.Seq2[schedule.Entry, error] {
	return func(yield func(schedule.Entry, error) bool) {
		yielded := 0
		for entry, err := range entries {
			yielded++
			if !yield(entry, err) || yielded == n {
				return
			}
		}
	}
}

func (a *app) scheduledShow() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "show TOPIC KEY",
		Short:   "Show when a key is due, and the next ticks of a recurring one",
		Example: "  millpond scheduled show orders.timeout order-123",
		Args:    cobra.ExactArgs(2),
	}
	cmd.RunE = a.runScheduled(cmd, func(ctx context.Context, client *admin.Client, scope admin.Scope, key string) error {
		entry, err := client.Lookup(ctx, scope, key)
		if err != nil {
			return err
		}
		v := viewEntry(entry)
		rows := [][]string{{"topic", v.Topic}, {"key", v.Key}, {"uuid", v.UUID}}
		ticks := entry.Ticks(shownTicks)
		if v.Repeats != "" {
			v.Ticks = ticks
			rows = append(rows, []string{"repeats", v.Repeats})
		}
		label := "due"
		for _, tick := range ticks {
			rows = append(rows, []string{label, stamp(tick) + ", " + wording.FromNow(tick)})
			label = "then"
		}
		report(a, v, func() { a.out.table(rows) })
		return nil
	})
	return cmd
}

type cancellation struct {
	Topic     string `json:"topic"`
	Key       string `json:"key"`
	Cancelled bool   `json:"cancelled"`
}

func (a *app) scheduledCancel() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "cancel TOPIC KEY",
		Short:   "Cancel what is pending under a key; fails if nothing is",
		Example: "  millpond scheduled cancel orders.timeout order-123",
		Args:    cobra.ExactArgs(2),
	}
	cmd.RunE = a.runScheduled(cmd, func(ctx context.Context, client *admin.Client, scope admin.Scope, key string) error {
		cancelled, err := client.Cancel(ctx, scope, key)
		if err != nil {
			return err
		}
		report(a, cancellation{Topic: scope.Topic, Key: key, Cancelled: cancelled}, func() {
			if cancelled {
				a.out.say("Cancelled %s of %s", key, scope.Topic)
			}
		})
		if !cancelled {
			return fmt.Errorf("cancel key %q of %q: %w; it may have been released already", key, scope.Topic, schedule.ErrNotFound)
		}
		return nil
	})
	return cmd
}
