package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/wire"
)

// letterView is a dead letter for readers. Export has the form that loses nothing.
type letterView struct {
	UUID          string            `json:"uuid"`
	At            time.Time         `json:"at,omitzero"`
	Cause         string            `json:"cause"`
	Reason        string            `json:"reason"`
	Attempts      int               `json:"attempts"`
	Topic         string            `json:"topic"`
	Handler       string            `json:"handler"`
	Exchange      string            `json:"exchange"`
	RoutingKey    string            `json:"routing_key"`
	Metadata      map[string]string `json:"metadata"`
	Payload       string            `json:"payload"`
	PayloadBase64 []byte            `json:"payload_base64,omitempty"`
}

func view(l millpond.DeadLetter) letterView {
	v := letterView{
		UUID: l.UUID(), At: l.At.UTC(), Cause: l.Cause, Reason: l.Reason, Attempts: l.Attempts, Topic: l.Topic, Handler: l.Handler,
		Exchange: l.Delivery.Exchange, RoutingKey: l.Delivery.RoutingKey, Metadata: map[string]string{},
	}
	for name, value := range l.Delivery.Headers {
		v.Metadata[name] = wire.Text(value)
	}
	if utf8.Valid(l.Delivery.Body) {
		v.Payload = string(l.Delivery.Body)
	} else {
		v.PayloadBase64 = l.Delivery.Body
	}
	return v
}

func stamp(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.Local().Format(time.DateTime)
}

func (a *app) deadList() *cobra.Command {
	var (
		selected selection
		byReason bool
	)
	cmd := &cobra.Command{
		Use:     "list QUEUE",
		Short:   "List dead letters, oldest first, and leave them in place",
		Example: "  millpond dead list orders --newer-than 1h\n  millpond dead list orders --by-reason",
		Args:    cobra.ExactArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.runDead(&selected, func(ctx context.Context, q deadQueue, _ []string) error {
			if byReason {
				return q.listReasons(ctx)
			}
			const row = "%-36s  %-19s  %8v  %-14s  %s"
			n, err := q.printEach(ctx, func(l millpond.DeadLetter, first bool) error {
				if first {
					a.out.say(row, "UUID", "DIED", "ATTEMPTS", "CAUSE", "REASON")
				}
				return a.out.linef(row, cmp.Or(l.UUID(), "-"), stamp(l.At), l.Attempts, l.Cause, brief(l.Reason))
			})
			if n == 0 && err == nil && !a.json {
				a.out.say("No dead letters of %s match.", q.name)
			}
			return err
		}),
	}
	selected.add(cmd)
	cmd.Flags().BoolVar(&byReason, "by-reason", false, "count them by reason, commonest first")
	return cmd
}

// printEach writes letters as they come: for people, or as one JSON array.
func (q deadQueue) printEach(ctx context.Context, asText func(l millpond.DeadLetter, first bool) error) (n int, err error) {
	for letter, err := range q.store.List(ctx, q.name, q.filter) {
		switch {
		case err != nil:
		case q.json:
			err = q.printItem(letter, n == 0)
		default:
			err = asText(letter, n == 0)
		}
		if err != nil {
			return n, err
		}
		n++
	}
	switch {
	case q.json && n == 0:
		q.out.say("[]")
	case q.json:
		_, err = q.out.Write([]byte("\n]\n"))
	}
	return n, err
}

func (q deadQueue) printItem(letter millpond.DeadLetter, first bool) error {
	item, err := json.Marshal(view(letter))
	if err != nil {
		return err
	}
	before := ",\n"
	if first {
		before = "[\n"
	}
	_, err = q.out.Write(append([]byte(before), item...))
	return err
}

func (q deadQueue) listReasons(ctx context.Context) error {
	groups, err := admin.CountByReason(q.read(ctx))
	if err != nil {
		return err
	}
	report(q.app, groups, func() {
		rows := [][]string{{"COUNT", "LAST", "CAUSE", "REASON"}}
		for _, g := range groups {
			rows = append(rows, []string{strconv.Itoa(g.Count), stamp(g.Last), g.Cause, brief(g.Reason)})
		}
		q.out.table(rows)
	})
	return nil
}

func (a *app) deadShow() *cobra.Command {
	return &cobra.Command{
		Use:     "show QUEUE [UUID]",
		Short:   "Show a dead letter in full; without a UUID, the oldest",
		Example: "  millpond dead show orders 6f1c0e0a-3a0b-4c55-9d53-0c8e1f6b7a42",
		Args:    cobra.RangeArgs(1, 2), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.runDead(nil, func(ctx context.Context, q deadQueue, uuids []string) error {
			q.filter = millpond.DeadLetterFilter{UUIDs: uuids, Limit: 1}
			var found *millpond.DeadLetter
			for letter, err := range q.read(ctx) {
				if err != nil {
					return err
				}
				found = &letter
			}
			if found == nil {
				return fmt.Errorf("queue %q has no such dead letter", q.name)
			}
			report(a, view(*found), func() { a.printLetter(*found) })
			return nil
		}),
	}
}

func (a *app) printLetter(l millpond.DeadLetter) {
	v, d := view(l), l.Delivery
	a.out.say("Dead letter %s", v.UUID)
	a.out.table(slices.DeleteFunc([][]string{
		{"died", stamp(l.At)}, {"cause", l.Cause}, {"attempts", strconv.Itoa(l.Attempts)},
		{"topic", l.Topic}, {"handler", l.Handler}, {"exchange", d.Exchange}, {"routing key", d.RoutingKey},
		{"content type", d.ContentType}, {"message id", d.MessageId}, {"correlation id", d.CorrelationId},
	}, func(row []string) bool { return row[1] == "" }))
	a.printBlock("Reason", l.Reason)
	a.out.say("Metadata")
	var rows [][]string
	for _, name := range slices.Sorted(maps.Keys(v.Metadata)) {
		rows = append(rows, []string{name, v.Metadata[name]})
	}
	a.out.table(rows)
	a.printBlock(fmt.Sprintf("Payload, %d bytes", len(d.Body)), string(d.Body))
}

// printBlock indents text, so that none of its lines passes for one of ours.
func (a *app) printBlock(title, text string) {
	a.out.say("%s", title)
	for line := range strings.Lines(text) {
		a.out.say("  %s", strings.TrimSuffix(line, "\n"))
	}
}
