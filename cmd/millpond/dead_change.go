package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/wording"
)

// tally is how many dead letters a command dealt with.
type tally struct {
	Queue string `json:"queue"`
	// Action is a verb, such as "purge".
	Action string `json:"action"`
	Count  int    `json:"count"`
	DryRun bool   `json:"dry_run"`
}

// finish says what was done, also when an error cut it short.
func (q deadQueue) finish(done tally, err error) error {
	if err == nil && done.Count == 0 && len(q.filter.UUIDs) > 0 {
		return q.errNoSuchLetter()
	}
	if err == nil || done.Count > 0 {
		done.Queue = q.name
		past := strings.ToUpper(done.Action[:1]) + strings.TrimSuffix(done.Action[1:], "e") + "ed"
		report(q.app, done, func() {
			q.out.say("%s %s", didOrWould(done.DryRun, past, "Would "+done.Action), q.describe(done.Count))
		})
	}
	return err
}

func (q deadQueue) describe(n int) string { return wording.Counted(n, "dead letter") + " of " + q.name }

func (q deadQueue) errNoSuchLetter() error {
	return fmt.Errorf("queue %q has no such dead letter", q.name)
}

// runChange is the action of a command that changes the letters that it selects, and says how many.
// It adds the flags that those commands share.
func (a *app) runChange(cmd *cobra.Command, change func(context.Context, deadQueue) (int, error)) runFunc {
	flags := addFilterFlags(cmd)
	flags.mustChoose = true
	cmd.Flags().BoolVar(&flags.all, "all", false, "every dead letter of the queue")
	done := tally{Action: cmd.Name()}
	cmd.Flags().BoolVar(&done.DryRun, "dry-run", false, "only count them")
	return a.runOnSelected(flags, func(ctx context.Context, q deadQueue) (err error) {
		if !done.DryRun {
			done.Count, err = change(ctx, q)
			return q.finish(done, err)
		}
		for _, err := range q.list(ctx) {
			if err != nil {
				return err
			}
			done.Count++
		}
		return q.finish(done, nil)
	})
}

func (a *app) deadRequeue() *cobra.Command {
	var spread, pace time.Duration
	cmd := &cobra.Command{
		Use:   "requeue QUEUE [UUID...]",
		Short: "Move dead letters back to their queue, with a fresh budget of attempts",
		Example: `  millpond dead requeue orders --all
  millpond dead requeue orders 6f1c0e0a-3a0b-4c55-9d53-0c8e1f6b7a42
  millpond dead requeue orders --routing-key 'tenant.7.#'
  millpond dead requeue orders --reason "connection refused" --pace 10m`,
		Args: cobra.MinimumNArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
	}
	cmd.RunE = a.runChange(cmd, func(ctx context.Context, q deadQueue) (int, error) {
		n, err := q.store.Requeue(ctx, q.name, millpond.RequeueParams{Filter: q.filter, Spread: spread, Pace: pace})
		if errors.Is(err, millpond.ErrRejected) {
			err = fmt.Errorf("%w\nThe rest are still dead letters. Try again once the queue has room", err)
		}
		return n, err
	})
	cmd.Flags().Var((*duration)(&pace), "pace", "move them over this period; Ctrl-C leaves the rest as dead letters")
	cmd.Flags().Var((*duration)(&spread), "spread", "hand them all to the broker now, to arrive over this period; this cannot be stopped")
	cmd.MarkFlagsMutuallyExclusive("pace", "spread")
	return cmd
}

func (a *app) deadPurge() *cobra.Command {
	var (
		backup string
		yes    bool
	)
	cmd := &cobra.Command{
		Use:   "purge QUEUE [UUID...]",
		Short: "Delete dead letters; asks first",
		Example: `  millpond dead purge orders --older-than 30d --backup old.jsonl
  millpond dead purge orders --all --yes`,
		Args: cobra.MinimumNArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("backup") && (backup == "" || backup == "-") {
				return usagef("--backup needs the name of a new file")
			}
			return nil
		},
	}
	cmd.RunE = a.runChange(cmd, func(ctx context.Context, q deadQueue) (n int, err error) {
		if !yes {
			ids, err := q.askToPurge(ctx, backup)
			if len(ids) == 0 || err != nil {
				return 0, err
			}
			// Others may have come to match while the question was open.
			q.filter = millpond.DeadLetterFilter{IDs: ids, Limit: len(ids)}
		}
		if backup == "" {
			return q.store.Purge(ctx, q.name, q.filter)
		}
		err = writeBackup(backup, func(file *backupFile) (err error) {
			n, err = q.store.PurgeWithBackup(ctx, q.name, q.filter, file)
			return err
		})
		return n, err
	})
	cmd.Flags().StringVar(&backup, "backup", "", "delete only what has been exported to this new `file`, and synced")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}

// askToPurge returns the IDs of the letters that it has asked about. It does not ask about none.
func (q deadQueue) askToPurge(ctx context.Context, backup string) (ids []string, err error) {
	var uuids []string
	for letter, err := range q.list(ctx) {
		if err != nil {
			return nil, err
		}
		ids = append(ids, letter.ID())
		uuids = append(uuids, cmp.Or(letter.UUID(), "one with no UUID"))
	}
	if len(ids) == 0 {
		return nil, nil
	}
	ending := " for good?"
	if backup != "" {
		ending = ", with a copy in " + backup + "?"
	}
	return ids, q.confirm(ctx, fmt.Sprintf("Delete %s (%s)%s", q.describe(len(ids)), wording.Some(uuids), ending))
}
