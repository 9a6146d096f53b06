package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/millpond-go/millpond/admin"
)

func (a *app) waiting() *cobra.Command {
	cmd := &cobra.Command{
		Use: "waiting", Short: "Back up and restore all that waits", RunE: showHelp,
		Example: `  millpond waiting export waiting.jsonl
  millpond waiting import waiting.jsonl`,
	}
	cmd.AddCommand(a.waitingExport(), a.waitingImport())
	return cmd
}

func (a *app) waitingExport() *cobra.Command {
	return &cobra.Command{
		Use:   "export [FILE]",
		Short: "Write all that waits as JSON Lines, and leave it waiting",
		Long: `Write all that migrate would move as JSON Lines, and leave it waiting for the same
times. FILE must be new; without it, or with -, the lines go to standard output.
What cannot be read is named, and the exit status is then 3.`,
		Example: "  millpond waiting export backup.jsonl\n  millpond waiting export | gzip > backup.jsonl.gz",
		Args:    cobra.MaximumNArgs(1),
		RunE: a.runAdmin(func(ctx context.Context, client *admin.Client, args []string) error {
			if namesFile(args) {
				written, err := exportWaitingToFile(ctx, client, args[0])
				return a.reportTransferred("Exported", written, err)
			}
			written, err := client.ExportWaiting(ctx, a.out)
			for _, left := range written.Left {
				a.note("%s", describeLeft(left))
			}
			return err
		}),
	}
}

// exportWaitingToFile leaves a file only if it has all that could be read.
func exportWaitingToFile(ctx context.Context, client *admin.Client, path string) (admin.Transferred, error) {
	var written admin.Transferred
	var incomplete error
	err := writeBackup(path, func(file *backupFile) (err error) {
		written, err = client.ExportWaiting(ctx, file)
		if errors.Is(err, admin.ErrIncomplete) {
			incomplete = err
			return nil
		}
		return err
	})
	if err != nil {
		return admin.Transferred{}, err
	}
	return written, incomplete
}

func (a *app) waitingImport() *cobra.Command {
	var params admin.ImportWaitingParams
	cmd := &cobra.Command{
		Use:   "import [FILE]",
		Short: "Schedule what was exported",
		Long: `Schedule what was exported, for the same times. All of it is checked first. What has
fallen due since goes at once. A key that has a message keeps it, but a message with
no key, or under InOrder or Limit, is added each time that it is imported. Without
FILE, or with -, the lines come from standard input.`,
		Example: "  millpond waiting import backup.jsonl --skip-overdue\n  jq 'select(.kind == \"schedule\")' backup.jsonl | millpond waiting import",
		Args:    cobra.MaximumNArgs(1),
		RunE: a.runAdmin(func(ctx context.Context, client *admin.Client, args []string) error {
			input, err := openInput(ctx, args)
			if err != nil {
				return err
			}
			defer input.Close()
			imported, err := client.ImportWaiting(ctx, input, params)
			a.noteMissing("This vhost", imported.Missing)
			return a.reportTransferred(didOrWould(params.DryRun, "Imported", "Would import"), imported, err)
		}),
	}
	cmd.Flags().BoolVar(&params.DryRun, "dry-run", false, "only check and count them")
	cmd.Flags().BoolVar(&params.SkipOverdue, "skip-overdue", false, "leave out what has fallen due since, and start each schedule at its next tick")
	return cmd
}
