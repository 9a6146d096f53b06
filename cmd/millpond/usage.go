package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// usageError is a command line that makes no sense. Nothing was done.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// makeStrict makes a command, and all below it, refuse what cobra would pass over.
func makeStrict(cmd *cobra.Command) {
	for _, flags := range []*pflag.FlagSet{cmd.Flags(), cmd.PersistentFlags()} {
		flags.VisitAll(func(flag *pflag.Flag) {
			if !isList(flag.Value) {
				flag.Value = &singleValue{Value: flag.Value}
			}
		})
	}
	if !cmd.HasSubCommands() {
		return
	}
	cmd.SuggestionsMinimumDistance = 2
	if cmd.HasParent() { // Cobra does this by itself for the root alone.
		cmd.Args = unknownCommand
		cmd.SetFlagErrorFunc(explainFlagError)
	}
	for _, sub := range cmd.Commands() {
		makeStrict(sub)
	}
}

func isList(value pflag.Value) bool {
	switch value.(type) {
	case pflag.SliceValue, *pairs:
		return true
	}
	return false
}

// singleValue is a flag that would otherwise keep only the last of several values.
type singleValue struct {
	pflag.Value
	given *string
}

func (v *singleValue) Set(text string) error {
	if v.given != nil && *v.given != text {
		return errors.New("the flag was given already, with another value, and takes only one")
	}
	v.given = &text
	return v.Value.Set(text)
}

// pairs is a flag that takes KEY=VALUE, and may be repeated for other keys.
type pairs map[string]string

func (p *pairs) Type() string { return "pairs" }

func (p *pairs) String() string {
	if len(*p) == 0 {
		return ""
	}
	return fmt.Sprint(map[string]string(*p))
}

func (p *pairs) Set(pair string) error {
	key, value, found := strings.Cut(pair, "=")
	if !found || key == "" {
		return errors.New("it is not KEY=VALUE")
	}
	if earlier, given := (*p)[key]; given && earlier != value {
		return fmt.Errorf("the key %q was given already, with another value, and takes only one", key)
	}
	if *p == nil {
		*p = pairs{}
	}
	(*p)[key] = value
	return nil
}

func unknownCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var hint string
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		hint = "\n\nDid you mean this?\n\t" + strings.Join(near, "\n\t") + "\n"
	}
	return fmt.Errorf("unknown command %q for %q%s", args[0], cmd.CommandPath(), hint)
}

// explainFlagError puts an unknown flag down to a mistyped subcommand before it.
func explainFlagError(cmd *cobra.Command, err error) error {
	if args := cmd.Flags().Args(); cmd.HasSubCommands() && len(args) > 0 {
		return unknownCommand(cmd, args)
	}
	return err
}

// showHelp is the action of a command that only groups others.
func showHelp(cmd *cobra.Command, _ []string) error { return cmd.Help() }
