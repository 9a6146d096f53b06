package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/wire"
	"github.com/millpond-go/millpond/internal/wording"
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

func viewLetter(l millpond.DeadLetter) letterView {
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

func (a *app) deadList() *cobra.Command {
	var byReason, byRoutingKey bool
	cmd := &cobra.Command{
		Use:     "list QUEUE",
		Short:   "List dead letters, oldest first, and leave them in place",
		Example: "  millpond dead list orders --newest-first --limit 20\n  millpond dead list orders --by-reason",
		Args:    cobra.ExactArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
	}
	flags := addFilterFlags(cmd)
	cmd.RunE = a.runOnSelected(flags, func(ctx context.Context, q deadQueue) error {
		switch {
		case byRoutingKey:
			groups, err := millpond.CountByRoutingKey(q.list(ctx))
			if err == nil {
				report(a, groups, func() { printTable(a.out, groups, routingKeyRow, "COUNT", "LAST", "ROUTING KEY") })
			}
			return err
		case byReason:
			groups, err := millpond.CountByReason(q.list(ctx))
			if err == nil {
				report(a, groups, func() { printTable(a.out, groups, reasonRow, "COUNT", "LAST", "CAUSE", "REASON") })
			}
			return err
		case a.json:
			return printArray(a.out, q.list(ctx), viewLetter)
		}
		return q.printRows(ctx)
	})
	cmd.Flags().BoolVar(&byReason, "by-reason", false, "count them by reason, commonest first")
	cmd.Flags().BoolVar(&byRoutingKey, "by-routing-key", false, "count them by routing key, commonest first")
	cmd.MarkFlagsMutuallyExclusive("by-reason", "by-routing-key")
	cmd.Flags().BoolVar(&flags.NewestFirst, "newest-first", false, "start with the newest; --limit then takes the newest")
	return cmd
}

// reasonWidth is how much of a reason fits a row.
const reasonWidth = 120

func (q deadQueue) printRows(ctx context.Context) error {
	const row = "%-36s  %-24s  %8v  %-14s  %s"
	header := fmt.Sprintf(row, "UUID", "DIED", "ATTEMPTS", "CAUSE", "REASON")
	return printRows(q.out, q.list(ctx), header, "No dead letters of "+q.name+" match.", func(l millpond.DeadLetter) string {
		return fmt.Sprintf(row, cmp.Or(l.UUID(), "-"), stamp(l.At), l.Attempts, l.Cause, wording.Brief(l.Reason, reasonWidth))
	})
}

func reasonRow(g millpond.ReasonCount) []string {
	if g.Others {
		g.Reason = "(other reasons)"
	}
	return []string{strconv.Itoa(g.Count), stamp(g.Last), g.Cause, wording.Brief(g.Reason, reasonWidth)}
}

func routingKeyRow(g millpond.RoutingKeyCount) []string {
	if g.Others {
		g.RoutingKey = "(other keys)"
	}
	return []string{strconv.Itoa(g.Count), stamp(g.Last), cmp.Or(g.RoutingKey, "(none)")}
}

func (a *app) deadShow() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "show QUEUE [UUID]",
		Short:   "Show a dead letter in full; without a UUID, the oldest that matches",
		Example: "  millpond dead show orders 6f1c0e0a-3a0b-4c55-9d53-0c8e1f6b7a42\n  millpond dead show orders --reason timeout",
		Args:    cobra.RangeArgs(1, 2), ValidArgsFunction: cobra.NoFileCompletions,
	}
	cmd.RunE = a.runOnSelected(addFilterFlags(cmd), func(ctx context.Context, q deadQueue) error {
		if q.filter.Limit > 1 || len(q.filter.UUIDs) > 1 {
			return usagef("show takes one dead letter; list and export take several")
		}
		q.filter.Limit = 1
		for letter, err := range q.list(ctx) {
			if err == nil {
				report(a, viewLetter(letter), func() { a.printLetter(letter) })
			}
			return err
		}
		return q.errNoSuchLetter()
	})
	return cmd
}

func (a *app) printLetter(l millpond.DeadLetter) {
	v := viewLetter(l)
	d := l.Delivery
	a.out.say("Dead letter %s", v.UUID)
	a.out.facts([][]string{
		{"died", stamp(l.At)}, {"cause", l.Cause}, {"attempts", strconv.Itoa(l.Attempts)},
		{"topic", l.Topic}, {"handler", l.Handler}, {"exchange", d.Exchange}, {"routing key", d.RoutingKey},
		{"content type", d.ContentType}, {"message id", d.MessageId}, {"correlation id", d.CorrelationId},
	})
	a.printBlock("Reason", l.Reason)
	a.printContent(v.Metadata, d.Body)
}

// printContent prints a message's metadata and its payload.
func (a *app) printContent(metadata map[string]string, payload []byte) {
	a.out.say("Metadata")
	printTable(a.out, slices.Sorted(maps.Keys(metadata)), func(name string) []string { return []string{name, metadata[name]} })
	a.printBlock(fmt.Sprintf("Payload, %d bytes", len(payload)), string(payload))
}

// printBlock indents text, so that none of its lines passes for one of ours.
func (a *app) printBlock(title, text string) {
	a.out.say("%s", title)
	for line := range strings.Lines(text) {
		a.out.say("  %s", strings.TrimSuffix(line, "\n"))
	}
}
