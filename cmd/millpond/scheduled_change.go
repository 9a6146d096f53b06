package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/wording"
	"github.com/millpond-go/millpond/schedule"
)

// keyChange is the result of a command on one key. Only that command's field is set.
type keyChange struct {
	Topic     string    `json:"topic"`
	Key       string    `json:"key"`
	Cancelled *bool     `json:"cancelled,omitempty"`
	Moved     *bool     `json:"moved,omitempty"`
	Released  *bool     `json:"released,omitempty"`
	Due       time.Time `json:"due,omitzero"`
}

// reportChange takes the result of a call. It prints text if the key was found, and otherwise fails.
func (a *app) reportChange(change keyChange, found bool, err error, text string) error {
	if err != nil {
		return err
	}
	report(a, change, func() {
		if found {
			a.out.say("%s", text)
		}
	})
	if !found {
		return fmt.Errorf("key %q of %q: %w; it may have been released already", change.Key, change.Topic, schedule.ErrNotFound)
	}
	return nil
}

func (a *app) scheduledMove() *cobra.Command {
	var when dueFlags
	cmd := &cobra.Command{
		Use:   "move TOPIC KEY",
		Short: "Change when a pending message is due; fails if none is",
		Long: `Change when a pending message is due, and keep its payload. It fails if none is
pending. A recurring message skips the ticks before that time.`,
		Example: `  millpond scheduled move orders.timeout order-123 --in 2h
  millpond scheduled move reports nightly --at "2030-01-31 09:00"`,
		Args: cobra.ExactArgs(2),
	}
	when.addDue(cmd)
	cmd.RunE = a.runScheduled(cmd, func(ctx context.Context, client *admin.Client, scope admin.Scope, key string) error {
		if when == (dueFlags{}) {
			return usagef("give the new time with --in or --at; `scheduled run` releases it now")
		}
		due, err := when.due(time.Now())
		if err != nil {
			return err
		}
		moved, err := client.Move(ctx, scope, key, due)
		change := keyChange{Topic: scope.Topic, Key: key, Moved: &moved}
		if moved {
			change.Due = due.UTC()
		}
		return a.reportChange(change, moved, err, fmt.Sprintf("Moved %s of %s: it is not delivered before %s", key, scope.Topic, stamp(due)))
	})
	return cmd
}

func (a *app) scheduledRun() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "run TOPIC KEY",
		Short:   "Release a pending message now; a recurring one runs once more",
		Example: "  millpond scheduled run reports nightly",
		Args:    cobra.ExactArgs(2),
	}
	cmd.RunE = a.runScheduled(cmd, func(ctx context.Context, client *admin.Client, scope admin.Scope, key string) error {
		released, err := client.Fire(ctx, scope, key)
		return a.reportChange(keyChange{Topic: scope.Topic, Key: key, Released: &released}, released, err, "Released "+key+" of "+scope.Topic)
	})
	return cmd
}

func (a *app) scheduledCancel() *cobra.Command {
	var (
		keyPrefix string
		yes       bool
	)
	cmd := &cobra.Command{
		Use:   "cancel TOPIC {KEY | --prefix KEY-PREFIX}",
		Short: "Cancel what is pending under a key, or under all keys with a prefix",
		Long: `Cancel what is pending under a key. It fails if nothing is. The messages that wait
their turn are dropped too. One that is running goes on, and is not retried.

With no KEY, --prefix is the start of the keys to cancel, and the command asks
first. To give millpond's own prefix as well, use --key-prefix for the keys.`,
		Example: "  millpond scheduled cancel orders.timeout order-123\n  millpond scheduled cancel reminders --prefix tenant-7/",
		Args:    cobra.RangeArgs(1, 2),
		PreRunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 && !cmd.Flags().Changed("key-prefix") {
				keyPrefix = a.config.Prefix
				a.config.Prefix = ""
			}
			if (len(args) == 2) == (keyPrefix != "") {
				return usagef("give either a KEY, or a --prefix that is not empty")
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&keyPrefix, "key-prefix", "", "cancel every key with this `start`")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask before cancelling by a prefix")
	cmd.RunE = a.runScheduled(cmd, func(ctx context.Context, client *admin.Client, scope admin.Scope, key string) error {
		if keyPrefix != "" {
			return a.cancelAll(ctx, client, scope, keyPrefix, yes)
		}
		cancelled, err := client.Cancel(ctx, scope, key)
		return a.reportChange(keyChange{Topic: scope.Topic, Key: key, Cancelled: &cancelled}, cancelled, err, "Cancelled "+key+" of "+scope.Topic)
	})
	return cmd
}

// cancelledKeys is the result of a cancel by a prefix.
type cancelledKeys struct {
	Topic     string `json:"topic"`
	KeyPrefix string `json:"key_prefix"`
	Count     int    `json:"count"`
}

func (a *app) cancelAll(ctx context.Context, client *admin.Client, scope admin.Scope, keyPrefix string, yes bool) (err error) {
	describe := func(n int) string {
		return fmt.Sprintf("%s of %s with the prefix %q", wording.Counted(n, "key"), scope.Topic, keyPrefix)
	}
	agreed := yes
	if !agreed {
		found, err := client.Search(ctx, admin.SearchParams{Scope: scope, KeyPrefix: keyPrefix, Limit: 1})
		switch {
		case err != nil:
			return err
		case found.Total > 0:
			if err := a.confirm(ctx, "Cancel "+describe(found.Total)+"?"); err != nil {
				return err
			}
			agreed = true
		case len(found.Unseen) > 0:
			return &admin.UnseenError{Unseen: found.Unseen}
		}
	}
	done := cancelledKeys{Topic: scope.Topic, KeyPrefix: keyPrefix}
	if agreed {
		done.Count, err = client.CancelAll(ctx, scope, keyPrefix)
	}
	if err == nil || done.Count > 0 || errors.As(err, new(*admin.UnseenError)) {
		report(a, done, func() { a.out.say("Cancelled %s", describe(done.Count)) })
	}
	return err
}
