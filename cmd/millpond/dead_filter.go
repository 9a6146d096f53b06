package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/millpond-go/millpond"
)

// filterFlags is the flags that select dead letters.
type filterFlags struct {
	millpond.DeadLetterFilter
	flags *pflag.FlagSet
	// mustChoose is for a command that changes things, where "everything" must be said.
	mustChoose bool
	all        bool
}

func addFilterFlags(cmd *cobra.Command) *filterFlags {
	flags := pflag.NewFlagSet("filter", pflag.ContinueOnError)
	f := &filterFlags{flags: flags}
	flags.StringArrayVar(&f.UUIDs, "uuid", nil, "only the message with this `UUID`; may be repeated")
	flags.StringVar(&f.Reason, "reason", "", "only those whose reason contains this `text`, in any case")
	flags.StringVar(&f.ReasonLike, "reason-like", "", "only those whose reason is this `text` but for ids, numbers and names")
	flags.StringVar(&f.Cause, "cause", "", "only those with this `cause`: "+strings.Join(millpond.Causes(), ", "))
	flags.StringVar(&f.RoutingKey, "routing-key", "", "only those with this routing `key`, in which * is one word and # any number")
	flags.StringVar(&f.Handler, "handler", "", "only those that failed in the handler of this `name`")
	flags.VarP((*pairs)(&f.Metadata), "metadata", "m", "only those with the metadata `KEY=VALUE`; may be repeated")
	flags.StringVar(&f.Payload, "payload", "", "only those whose payload contains this `text`, in any case")
	flags.Var((*duration)(&f.OlderThan), "older-than", "only those that died longer ago than this")
	flags.Var((*duration)(&f.NewerThan), "newer-than", "only those that died within this time")
	flags.IntVar(&f.Limit, "limit", 0, "only the oldest `N` that match")
	cmd.Flags().AddFlagSet(flags)
	_ = cmd.RegisterFlagCompletionFunc("cause", cobra.FixedCompletions(millpond.Causes(), cobra.ShellCompDirectiveNoFileComp))
	return f
}

// filter checks the flags, and adds the UUIDs that were given as arguments.
func (f *filterFlags) filter(uuids []string) (millpond.DeadLetterFilter, error) {
	filter := f.DeadLetterFilter
	filter.UUIDs = slices.Concat(filter.UUIDs, uuids)
	filter.Cause = strings.ToLower(filter.Cause)

	filtered := len(uuids) > 0
	var emptyFlag string
	f.flags.VisitAll(func(flag *pflag.Flag) {
		filtered = filtered || flag.Changed
		if flag.Changed && !isList(flag.Value) && flag.Value.String() == flag.DefValue {
			emptyFlag = flag.Name
		}
	})
	switch {
	case emptyFlag != "": // The zero filter selects everything, which a script's unset variable must not.
		return filter, usagef("--%s is empty or zero, and would select everything", emptyFlag)
	case slices.Contains(f.UUIDs, ""):
		return filter, usagef("--uuid is empty")
	case slices.Contains(uuids, ""):
		return filter, usagef("a UUID is empty")
	case filter.Limit < 0:
		return filter, usagef("--limit is negative")
	case filter.Cause != "" && !slices.Contains(millpond.Causes(), filter.Cause):
		return filter, usagef("--cause is %q: use one of %s", f.Cause, strings.Join(millpond.Causes(), ", "))
	case f.mustChoose && !f.all && !filtered:
		return filter, usagef("say which dead letters: their UUIDs, --all, or a filter such as --reason")
	}
	return filter, nil
}
