package main

import (
	"cmp"
	"strings"
	"time"
	_ "time/tzdata" // --zone works on a machine that has no zone files.

	"github.com/spf13/cobra"

	"github.com/millpond-go/millpond/schedule"
)

// ruleFlags is the flags that give a message a key.
type ruleFlags struct {
	key string

	first, inOrder, untilDone bool
	limits                    schedule.Limits

	every                time.Duration
	cron, zone, endingAt string
}

func (f *ruleFlags) addRule(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.key, "key", "", "the message's `key`; with no other rule it replaces what is pending under it")
	flags.BoolVar(&f.first, "first", false, "drop this message if the key is taken")
	flags.BoolVar(&f.untilDone, "until-done", false, "keep the key taken until the message is handled; with --first, a unique job")
	flags.BoolVar(&f.inOrder, "in-order", false, "run the key's messages one at a time, in order")
	flags.IntVar(&f.limits.InFlight, "in-flight", 0, "run at most `N` of the key's messages at once")
	flags.Float64Var(&f.limits.PerSecond, "per-second", 0, "start at most `N` of the key's messages in a second")
	flags.Var((*duration)(&f.every), "every", "repeat at this interval")
	flags.StringVar(&f.cron, "cron", "", "repeat at the times of this cron `line`")
	flags.StringVar(&f.zone, "zone", "", "the time `zone` of --cron, such as Europe/Berlin (default UTC)")
	flags.StringVar(&f.endingAt, "ending-at", "", "repeat only until this `time`, in any form that --at takes")
	for _, limit := range []string{"in-flight", "per-second"} {
		cmd.MarkFlagsMutuallyExclusive("every", "cron", "first", "in-order", limit)
		cmd.MarkFlagsMutuallyExclusive("until-done", "in-order", limit)
	}
}

func (f *ruleFlags) repeats() bool { return f.every > 0 || f.cron != "" }

// rule returns the rule that the flags describe, or nil for a message with no key.
func (f *ruleFlags) rule() (*schedule.Rule, error) {
	rule := schedule.Latest(f.key)
	switch {
	case f.zone != "" && f.cron == "":
		return nil, usagef("--zone needs --cron")
	case f.endingAt != "" && !f.repeats():
		return nil, usagef("--ending-at needs --every or --cron")
	case *f == ruleFlags{}:
		return nil, nil
	case f.key == "":
		return nil, usagef("--every, --cron and the other rules need a --key, by which the message can be cancelled")
	case f.first:
		rule = schedule.First(f.key)
	case f.inOrder:
		rule = schedule.InOrder(f.key)
	case f.limits != schedule.Limits{}:
		rule = schedule.Limit(f.key, f.limits)
	case f.every > 0:
		rule = schedule.Every(f.key, f.every)
	case f.cron != "":
		zone, err := time.LoadLocation(cmp.Or(strings.TrimSpace(f.zone), "UTC"))
		if err != nil {
			return nil, usagef("--zone: %w; use a name such as Europe/Berlin", err)
		}
		rule = schedule.Cron(f.key, f.cron, zone)
	}
	if f.endingAt != "" {
		end, err := futureTime("--ending-at", f.endingAt, time.Now())
		if err != nil {
			return nil, err
		}
		rule = rule.EndingAt(end)
	}
	if f.untilDone {
		rule = rule.UntilDone()
	}
	return &rule, nil
}
