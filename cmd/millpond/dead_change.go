package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/transport"
)

// tally is how many dead letters a command dealt with.
type tally struct {
	Queue  string `json:"queue"`
	Action string `json:"action"`
	Count  int    `json:"count"`
	DryRun bool   `json:"dry_run"`
}

// finish says what was done, also when an error cut it short. verb is such as "purge".
func (q deadQueue) finish(verb string, n int, dryRun bool, err error) error {
	if err == nil || n > 0 {
		report(q.app, tally{Queue: q.name, Action: verb, Count: n, DryRun: dryRun}, func() {
			past := strings.ToUpper(verb[:1]) + strings.TrimSuffix(verb[1:], "e") + "ed"
			q.out.say("%s %s", didOrWould(dryRun, past, "Would "+verb), q.describe(n))
		})
	}
	return err
}

func (q deadQueue) describe(n int) string {
	if n == 1 {
		return "1 dead letter of " + q.name
	}
	return fmt.Sprintf("%d dead letters of %s", n, q.name)
}

func (a *app) deadRequeue() *cobra.Command {
	var (
		selected selection
		params   millpond.RequeueParams
		dryRun   bool
	)
	cmd := &cobra.Command{
		Use:   "requeue QUEUE",
		Short: "Move dead letters back to their queue, with a fresh budget of attempts",
		Example: `  millpond dead requeue orders --all
  millpond dead requeue orders --reason "connection refused" --spread 10m`,
		Args: cobra.ExactArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.runDead(&selected, func(ctx context.Context, q deadQueue, _ []string) error {
			if dryRun {
				n, err := q.count(ctx)
				return q.finish("requeue", n, dryRun, err)
			}
			params.Filter = q.filter
			params.OnProgress = func(n int) { a.progress.show(admin.Progress{Step: "requeuing", Done: n}) }
			n, err := q.store.Requeue(ctx, q.name, params)
			return q.finish("requeue", n, dryRun, err)
		}),
	}
	selected.require(cmd)
	cmd.Flags().Var((*duration)(&params.Spread), "spread", "let them arrive over this period, not all at once")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only count them")
	return cmd
}

func (a *app) deadPurge() *cobra.Command {
	var (
		selected    selection
		dryRun, yes bool
	)
	cmd := &cobra.Command{
		Use:     "purge QUEUE",
		Short:   "Delete dead letters for good; asks first",
		Example: "  millpond dead purge orders --older-than 30d\n  millpond dead purge orders --all --yes",
		Args:    cobra.ExactArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.runDead(&selected, func(ctx context.Context, q deadQueue, _ []string) error {
			if dryRun || !yes {
				n, err := q.count(ctx)
				if dryRun || n == 0 {
					return q.finish("purge", n, dryRun, err)
				}
				if err := a.confirm(ctx, "Delete "+q.describe(n)+" for good?"); err != nil {
					return err
				}
				q.filter.Limit = n // Any that have died since were not agreed to.
			}
			n, err := q.purge(ctx)
			return q.finish("purge", n, dryRun, err)
		}),
	}
	selected.require(cmd)
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only count them")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}

// purge shows its progress by how many letters it has yet to read.
func (q deadQueue) purge(ctx context.Context) (n int, err error) {
	running, done := context.WithCancel(context.Background())
	go func() {
		defer done()
		n, err = q.store.Purge(ctx, q.name, q.filter)
	}()
	for q.progress.terminal != nil && transport.Sleep(running, progressEvery) {
		if left, err := q.store.Count(running, q.name); err == nil {
			q.progress.show(admin.Progress{Step: "purging, left to read", Done: left})
		}
	}
	<-running.Done()
	return n, err
}

func (a *app) confirm(ctx context.Context, question string) error {
	a.progress.clear()
	fmt.Fprint(os.Stderr, safe(question), " [y/N] ")
	answer, err := bufio.NewReader(stdin(ctx)).ReadString('\n')
	if err != nil || !isTerminal(os.Stdin) {
		fmt.Fprintln(os.Stderr)
	}
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer == "y" || answer == "yes" {
		return context.Cause(ctx)
	}
	return errors.New("nothing was deleted; answer y, or pass --yes")
}
