package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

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
