package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/spf13/cobra"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/wording"
	"github.com/millpond-go/millpond/schedule"
)

// shownTicks is how many of a recurring message's next times show prints.
const shownTicks = 5

func (a *app) scheduled() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "scheduled",
		Short: "List, show, move, run and cancel messages that wait under a key",
		Long: `List, show, move, run and cancel messages that wait under a key. It works when no
program runs: the command is then the dispatcher while it lasts,
and releases what is due.`,
		Example: "  millpond scheduled list orders.timeout order-\n  millpond scheduled cancel orders.timeout order-123",
		RunE:    showHelp,
	}
	cmd.AddCommand(a.scheduledList(), a.scheduledShow(), a.scheduledMove(), a.scheduledRun(), a.scheduledCancel())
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
	Topic string `json:"topic"`
	Key   string `json:"key"`
	UUID  string `json:"uuid"`
	State string `json:"state"`
	// Behind counts the further messages that wait their turn.
	Behind  int         `json:"behind,omitempty"`
	Due     time.Time   `json:"due"`
	Repeats string      `json:"repeats,omitempty"`
	Ticks   []time.Time `json:"ticks,omitempty"`
}

func viewEntry(e schedule.Entry) entryView {
	return entryView{Topic: e.Topic, Key: e.Key, UUID: e.UUID, State: e.State.String(), Behind: e.Behind, Due: e.Due.UTC(), Repeats: e.Repeats}
}

func (v entryView) stateText() string {
	if v.Behind == 0 {
		return v.State
	}
	return fmt.Sprintf("%s, %d behind", v.State, v.Behind)
}

func (a *app) scheduledList() *cobra.Command {
	var (
		search  admin.SearchParams
		soonest bool
	)
	cmd := &cobra.Command{
		Use:   "list [TOPIC [KEY-PREFIX]]",
		Short: "List pending keys, in order of topic and key, or soonest first",
		Example: `  millpond scheduled list
  millpond scheduled list orders.timeout order-12 --limit 20
  millpond scheduled list --search acme`,
		Args: cobra.MaximumNArgs(2),
	}
	cmd.Flags().IntVar(&search.Limit, "limit", 0, "only the first `N`")
	cmd.Flags().BoolVar(&soonest, "soonest", false, "sort by due time, which reads every key first")
	cmd.Flags().StringVar(&search.Text, "search", "", "only keys with this `text` in them, in any case; implies --soonest")
	cmd.RunE = a.runScheduled(cmd, func(ctx context.Context, client *admin.Client, scope admin.Scope, keyPrefix string) error {
		if search.Limit < 0 {
			return usagef("--limit is negative")
		}
		entries := client.Scheduled(ctx, scope, keyPrefix)
		if soonest || search.Text != "" {
			search.Scope = scope
			search.KeyPrefix = keyPrefix
			found, err := client.Search(ctx, search)
			if err != nil {
				return err
			}
			entries = entriesOf(found)
		}
		return a.printEntries(entries, search.Limit)
	})
	return cmd
}

// entriesOf yields a search's result as admin.Client.Scheduled would.
func entriesOf(found admin.Found) iter.Seq2[schedule.Entry, error] {
	return func(yield func(schedule.Entry, error) bool) {
		for _, key := range found.Keys {
			if !yield(key.Entry, nil) {
				return
			}
		}
		if len(found.Unseen) > 0 {
			yield(schedule.Entry{}, &admin.UnseenError{Unseen: found.Unseen})
		}
	}
}

// printEntries prints up to limit entries, or all if that is 0. What could not be
// seen is a note beside a list, and an error where it would pass for "none".
func (a *app) printEntries(entries iter.Seq2[schedule.Entry, error], limit int) error {
	shown := func(yield func(schedule.Entry, error) bool) {
		n := 0
		for entry, err := range entries {
			if unseen := new(admin.UnseenError); n > 0 && errors.As(err, &unseen) {
				for _, text := range unseen.Unseen {
					a.note("Could not see %s", text)
				}
				return
			}
			n++
			if !yield(entry, err) || n == limit {
				return
			}
		}
	}
	if a.json {
		return printArray(a.out, shown, viewEntry)
	}
	const row = "%-24s  %-32s  %-24s  %-14s  %-20s  %s"
	header := fmt.Sprintf(row, "TOPIC", "KEY", "DUE", "", "STATE", "REPEATS")
	return printRows(a.out, shown, header, "No pending keys match.", func(e schedule.Entry) string {
		return fmt.Sprintf(row, e.Topic, e.Key, stamp(e.Due), wording.Relative(time.Until(e.Due)), viewEntry(e).stateText(), cmp.Or(e.Repeats, "-"))
	})
}

// pendingView is a pending key with its message, whose fields are as in a letterView.
type pendingView struct {
	entryView
	Exchange      string            `json:"exchange"`
	Metadata      map[string]string `json:"metadata,omitempty"`
	Payload       *string           `json:"payload,omitempty"`
	PayloadBase64 []byte            `json:"payload_base64,omitempty"`
	// NotKept says why there is no payload.
	NotKept string `json:"not_kept,omitempty"`
}

func (a *app) scheduledShow() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "show TOPIC KEY",
		Short:   "Show a pending message, when it is due, and the next ticks of a recurring one",
		Example: "  millpond scheduled show orders.timeout order-123",
		Args:    cobra.ExactArgs(2),
	}
	cmd.RunE = a.runScheduled(cmd, func(ctx context.Context, client *admin.Client, scope admin.Scope, key string) error {
		peeked, err := client.Peek(ctx, scope, key)
		if err != nil {
			return err
		}
		v := pendingView{entryView: viewEntry(peeked.Entry), Exchange: peeked.Exchange}
		if peeked.NotKept != nil {
			v.NotKept = peeked.NotKept.Error()
		} else {
			content := viewLetter(millpond.DeadLetter{Delivery: peeked.Delivery})
			v.Metadata = content.Metadata
			v.Payload = &content.Payload
			v.PayloadBase64 = content.PayloadBase64
		}
		if v.Repeats != "" {
			v.Ticks = peeked.Ticks(shownTicks)
		}
		report(a, v, func() { a.printPending(v, peeked.Delivery.Body) })
		return nil
	})
	return cmd
}

func (a *app) printPending(v pendingView, payload []byte) {
	when := func(t time.Time) string { return stamp(t) + ", " + wording.Relative(time.Until(t)) }
	rows := [][]string{
		{"topic", v.Topic}, {"exchange", v.Exchange}, {"key", v.Key}, {"uuid", v.UUID}, {"state", v.stateText()}, {"repeats", v.Repeats},
		{"due", when(v.Due)},
	}
	for _, tick := range v.Ticks[min(len(v.Ticks), 1):] {
		rows = append(rows, []string{"then", when(tick)})
	}
	a.out.facts(rows)
	if v.NotKept != "" {
		a.out.say("Could not see the payload: %s", v.NotKept)
		return
	}
	if v.State == schedule.Out.String() {
		a.out.say("The message that is out cannot be read. This is the one that runs next:")
	}
	a.printContent(v.Metadata, payload)
}
