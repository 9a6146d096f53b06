package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millpond-go/millpond/internal/wording"
)

// duration is a flag.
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

// durations is a flag that takes a list, and may be repeated.
type durations []time.Duration

func (d *durations) Type() string   { return "durations" }
func (d *durations) String() string { return strings.Trim(fmt.Sprint([]time.Duration(*d)), "[]") }

func (d *durations) Set(list string) error {
	var errs []error
	for text := range strings.SplitSeq(list, ",") {
		parsed, err := wording.ParseDuration(text)
		*d = append(*d, parsed)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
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
