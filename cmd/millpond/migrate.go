package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/wording"
)

func (a *app) migrate() *cobra.Command {
	var (
		params admin.MigrateParams
		// target has the flags that describe the other broker.
		target app
	)
	cmd := &cobra.Command{
		Use:   "migrate --to URL",
		Short: "Move all that waits to another broker or vhost",
		Long: `Move all that waits to another broker or vhost, and keep every due time: delays,
retries, held and parked messages, keys, schedules and dead letters. Messages that
are in your own queues already stay there.

Programs may go on running. If this or a broker is killed, run it again: nothing is
early or lost, though some messages may come twice. What cannot be taken out is
named, and the exit status is then 3.`,
		Example: `  export MILLPOND_URL=amqp://user:password@blue.example/vhost
  export MILLPOND_TO_URL=amqp://user:password@green.example/vhost
  millpond migrate --dry-run
  millpond migrate`,
		Args: cobra.NoArgs,
		RunE: a.runAdmin(func(ctx context.Context, source *admin.Client, _ []string) error {
			to, err := a.targetClient(&target)
			if err != nil {
				return usageError{err}
			}
			defer to.Close()
			params.OnMissing = func(missing []admin.Object) { a.noteMissing("The target", missing) }
			moved, err := source.Migrate(ctx, to, params)
			switch {
			case errors.Is(err, admin.ErrSameBroker):
				return usageError{err}
			case errors.Is(err, admin.ErrTargetLacks):
				err = fmt.Errorf("%w\n--force moves anyway, and the target holds those messages until their queues exist", err)
			}
			return a.reportTransferred(didOrWould(params.DryRun, "Moved", "Would move"), moved, err)
		}),
		PreRun: func(*cobra.Command, []string) { a.config.StandIn = true },
	}
	flags := cmd.Flags()
	flags.StringVar(&target.config.Connection.AmqpURI, "to", "", "the target's AMQP `URL` (default $MILLPOND_TO_URL, which keeps its password off the command line)")
	flags.StringVar(&target.caCert, "to-ca-cert", "", "the same `file` as --ca-cert, for the target")
	flags.StringVar(&target.cert, "to-cert", "", "the same `file` as --cert, for the target")
	flags.StringVar(&target.certKey, "to-cert-key", "", "the same `file` as --cert-key, for the target")
	flags.BoolVar(&params.DryRun, "dry-run", false, "check the target, and count what would be moved")
	flags.BoolVar(&params.Force, "force", false, "move even if the target lacks some of your exchanges or queues")
	return cmd
}

func (a *app) targetClient(target *app) (*admin.Client, error) {
	c := &target.config
	c.Connection.AmqpURI = cmp.Or(c.Connection.AmqpURI, os.Getenv("MILLPOND_TO_URL"))
	if c.Connection.AmqpURI == "" {
		return nil, errors.New("name the target with --to, or in MILLPOND_TO_URL")
	}
	c.Prefix = a.config.Prefix
	c.Timeout = a.config.Timeout
	if err := target.configure(); err != nil {
		return nil, fmt.Errorf("the target: %w", err)
	}
	c.ManagementURL = "" // The environment's is the source's, and the target needs none.
	return admin.NewClient(*c)
}

func (a *app) noteMissing(where string, missing []admin.Object) {
	for _, o := range missing {
		a.note("%s lacks %s.", where, o)
	}
}

// reportTransferred prints the counts, unless the command failed before it did anything, and returns err.
func (a *app) reportTransferred(verb string, t admin.Transferred, err error) error {
	total := t.Delays + t.Retries + t.Held + t.Parked + t.Keys + t.Schedules + t.DeadLetters
	if err != nil && total+len(t.Left) == 0 && !errors.Is(err, admin.ErrTargetLacks) {
		return err
	}
	report(a, t, func() {
		a.out.say("%s %s.", verb, wording.Counted(total, "message"))
		var rows [][]string
		for _, row := range []struct {
			kind  string
			count int
		}{
			{"Delays", t.Delays}, {"Retries", t.Retries}, {"Held", t.Held}, {"Parked", t.Parked},
			{"Keys", t.Keys}, {"Schedules", t.Schedules}, {"Dead letters", t.DeadLetters},
		} {
			if row.count > 0 {
				rows = append(rows, []string{row.kind, strconv.Itoa(row.count)})
			}
		}
		a.out.table(rows)
		if t.Superseded > 0 {
			a.out.say("Dropped %s whose key has another message already.", wording.Counted(t.Superseded, "message"))
		}
		if t.SkippedOverdue > 0 {
			a.out.say("Skipped %s.", wording.Counted(t.SkippedOverdue, "overdue message"))
		}
		for _, left := range t.Left {
			a.out.say("%s", describeLeft(left))
		}
	})
	return err
}

func describeLeft(left admin.Left) string {
	text := "Not taken"
	if left.Count > 0 {
		text += fmt.Sprintf(" (%d)", left.Count)
	}
	text += ": " + left.What + "."
	if !left.Until.IsZero() {
		text += " The source will have delivered them by " + stamp(left.Until) + "."
	}
	return text
}
