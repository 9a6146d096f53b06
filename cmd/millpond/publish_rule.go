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
	key      string
	every    time.Duration
	cron     string
	zone     string
	endingAt string
}

func (f *ruleFlags) addRule(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.key, "key", "", "replace what is pending under this `key`, by which it can be cancelled")
	flags.Var((*duration)(&f.every), "every", "repeat at this interval; needs --key")
	flags.StringVar(&f.cron, "cron", "", "repeat at the times of this cron `line`; needs --key")
	flags.StringVar(&f.zone, "zone", "", "the time `zone` of --cron, such as Europe/Berlin (default UTC)")
	flags.StringVar(&f.endingAt, "ending-at", "", "repeat only until this `time`, in any form that --at takes")
	cmd.MarkFlagsMutuallyExclusive("every", "cron")
}

func (f *ruleFlags) repeats() bool { return f.every > 0 || f.cron != "" }

// rule is nil for a message with no key.
func (f *ruleFlags) rule() (*schedule.Rule, error) {
	rule := schedule.Latest(f.key)
	switch {
	case f.zone != "" && f.cron == "":
		return nil, usagef("--zone needs --cron")
	case f.endingAt != "" && !f.repeats():
		return nil, usagef("--ending-at needs --every or --cron")
	case f.key == "" && f.repeats():
		return nil, usagef("--every and --cron need a --key, by which the message can be cancelled")
	case f.key == "":
		return nil, nil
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
	return &rule, nil
}
