package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wording"
)

const barWidth = 40

func (a *app) status() *cobra.Command {
	var watch bool
	interval := 2 * time.Second
	cmd := &cobra.Command{
		Use:   "status [QUEUE...]",
		Short: "Show what is waiting, held, parked, keyed and dead",
		Long: `Show what is waiting, held, parked, keyed and dead.

Without the management API, dead letters are counted only for the queues named.`,
		Example: "  millpond status\n  millpond status --watch\n  millpond status --json | jq .waiting",
		PreRun:  func(*cobra.Command, []string) { a.config.StandIn = true },
		RunE: a.runAdmin(func(ctx context.Context, client *admin.Client, queues []string) error {
			if interval == 0 {
				return usagef("--interval must be above zero")
			}
			for first := true; ; first = false {
				status, err := client.Status(ctx, queues...)
				switch {
				case watch && ctx.Err() != nil:
					return nil //nolint:nilerr // Ctrl-C is how a watch ends.
				case err != nil && first:
					return err
				case err != nil: // A watch outlasts a restart of the broker.
					a.note("%s", err)
				default:
					report(a, status, func() { a.printStatus(status, watch) })
				}
				if err := a.out.flush(); err != nil || !watch {
					return err
				}
				if !transport.Sleep(ctx, interval) {
					return nil
				}
			}
		}),
	}
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "refresh until Ctrl-C")
	cmd.Flags().Var((*duration)(&interval), "interval", "the time between refreshes")
	return cmd
}

func (a *app) printStatus(s admin.Status, watch bool) {
	if watch {
		if isTerminal(os.Stdout) {
			_, _ = a.out.w.WriteString(eraseScreen)
		}
		a.out.say("%s", time.Now().Format(time.DateTime))
	}
	if s.Unused != nil {
		a.out.say("Note: %s. %s", s.Unused.Summary, s.Unused.Advice)
	}
	waiting, held := ladderCharts(s)
	switch {
	case s.Inexact:
		waiting.print(a.out, "Waiting, roughly")
	case s.WaitingUnknown:
		waiting.print(a.out, "Waiting, at least")
	default:
		waiting.print(a.out, "Waiting")
	}
	if s.HeldUnknown {
		a.out.say("Held: unknown")
	} else {
		held.print(a.out, "Held")
	}
	a.out.say("Parked: %d", s.Parked)
	a.printKeys(s)
	var dead chart
	for _, d := range s.DeadLetters {
		if d.BeingRead {
			d.Queue += " (being read)"
		}
		dead.add(d.Queue, d.Count)
	}
	if s.Partial && len(s.DeadLetters) == 0 {
		a.out.say("Dead letters: unknown")
	} else {
		dead.print(a.out, "Dead letters")
	}
	a.out.unseen(s.Unseen)
	if s.Held+s.Parked+s.Overdue > 0 {
		a.out.say("`millpond doctor` says why messages are held, parked or overdue.")
	}
}

func ladderCharts(s admin.Status) (waiting, held chart) {
	for _, r := range s.Rungs {
		waiting.add(r.Rung, r.Waiting)
		held.add("rung "+r.Rung, r.Held)
	}
	for _, l := range s.Lanes {
		if l.DestinationGone {
			l.Destination += " (gone)"
		}
		waiting.add(strings.TrimSpace(l.FixedDelay+" to "+l.Destination), l.Waiting)
		held.add(l.Destination, l.Held)
	}
	for _, q := range s.Queues {
		waiting.add("in queue "+strconv.Quote(q.Queue), q.Waiting)
		held.add("in queue "+strconv.Quote(q.Queue), q.Held)
	}
	for i, due := range s.Due {
		if due.Within > 0 {
			waiting.add("keyed, within "+wording.FormatDuration(due.Within), due.Keyed)
		} else {
			waiting.add("keyed, after "+wording.FormatDuration(s.Due[i-1].Within), due.Keyed)
		}
	}
	for _, in := range s.Inboxes {
		held.add(in.Destination, in.Held)
	}
	return waiting, held
}

// printKeys prints the counts of keys, and nothing on a vhost that uses none.
func (a *app) printKeys(s admin.Status) {
	switch {
	case s.KeysUnknown:
		a.out.say("Keys: unknown")
	case len(s.Inboxes) > 0:
		a.out.say("Keys: %d, with %s and %d overdue", s.Keys, wording.Counted(s.Schedules, "schedule"), s.Overdue)
	}
	var rows [][]string
	for _, in := range s.Inboxes {
		if in.Keys > 0 {
			rows = append(rows, []string{in.Destination, strconv.Itoa(in.Keys), cmp.Or(in.Dispatcher, "no dispatcher")})
		}
	}
	a.out.table(rows)
	if len(s.Topics) > 0 {
		a.out.say("Keyed by topic:")
	}
	printTable(a.out, s.Topics, func(t admin.TopicCount) []string {
		return []string{cmp.Or(t.Topic, "(others)"), fmt.Sprint(t.Waiting, " waiting"), fmt.Sprint(t.Held, " held")}
	})
	if len(s.Lines) > 0 {
		a.out.say("Longest lines:")
	}
	printTable(a.out, s.Lines, func(l admin.Line) []string {
		return []string{l.Topic, l.Key, fmt.Sprint(l.Waiting, " waiting"), fmt.Sprint(l.Out, " out")}
	})
}

// chart is a bar chart for a terminal that leaves out what is empty, and adds up what has one label.
type chart struct {
	labels      []string
	counts      map[string]int
	total, most int
}

func (c *chart) add(label string, n int) {
	if n == 0 {
		return
	}
	if c.counts == nil {
		c.counts = map[string]int{}
	}
	if c.counts[label] == 0 {
		c.labels = append(c.labels, label)
	}
	c.counts[label] += n
	c.total += n
	c.most = max(c.most, c.counts[label])
}

func (c *chart) print(out *output, title string) {
	out.say("%s: %d", title, c.total)
	printTable(out, c.labels, func(label string) []string {
		n := c.counts[label]
		return []string{label, strconv.Itoa(n), strings.Repeat("█", max(n*barWidth/c.most, 1))}
	})
}
