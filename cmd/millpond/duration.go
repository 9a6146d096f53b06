package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/millpond-go/millpond/internal/wording"
)

// duration is a flag that takes days, weeks and units in words too.
type duration time.Duration

func (d *duration) Type() string { return "duration" }

func (d *duration) String() string {
	if *d == 0 {
		return "0"
	}
	return wording.FormatDuration(time.Duration(*d))
}

func (d *duration) Set(text string) error {
	parsed, err := wording.ParseDuration(text)
	*d = duration(parsed)
	return err
}

// dueFlags say when a message is due.
type dueFlags struct {
	in time.Duration
	at string
}

func (f *dueFlags) addDue(cmd *cobra.Command) {
	cmd.Flags().Var((*duration)(&f.in), "in", "deliver this long from now, such as 90s, 1h30m or 7d")
	cmd.Flags().StringVar(&f.at, "at", "", "deliver at this `time`")
	cmd.MarkFlagsMutuallyExclusive("in", "at")
}

func (f *dueFlags) due(now time.Time) (time.Time, error) {
	if f.at == "" {
		return now.Add(f.in), nil
	}
	return futureTime("--at", f.at, now)
}

// futureTime reads the value of a flag that takes a time.
func futureTime(flag, text string, now time.Time) (time.Time, error) {
	t, err := wording.ParseTime(text, now)
	switch {
	case err != nil:
		return t, usagef("%s: %w", flag, err)
	case t.Before(now):
		return t, usagef("%s: %s is in the past", flag, t.Format(time.RFC3339))
	}
	return t, nil
}
