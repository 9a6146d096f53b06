package main

import (
	"bufio"
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/millpond-go/millpond"
)

func (a *app) deadExport() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export QUEUE [FILE]",
		Short: "Write dead letters as JSON Lines, and leave them in place",
		Long: `Write dead letters as JSON Lines, and leave them in place. Header types, binary
payloads and AMQP properties are kept. FILE must be new; without it, or with -,
they go to standard output.`,
		Example: "  millpond dead export orders orders.jsonl\n  millpond dead export orders --cause undecodable | jq .payload",
		Args:    cobra.RangeArgs(1, 2),
	}
	flags := addFilterFlags(cmd)
	cmd.RunE = a.run(func(ctx context.Context, args []string) error {
		filter, err := flags.filter(nil)
		if err != nil {
			return err
		}
		return a.withDeadQueue(ctx, args[0], filter, func(q deadQueue) error {
			if !namesFile(args[1:]) {
				_, err := millpond.ExportDeadLetters(a.out, q.list(ctx))
				return err
			}
			done := tally{Action: "export"}
			err := writeBackup(args[1], func(file *backupFile) (err error) {
				done.Count, err = millpond.ExportDeadLetters(file, q.list(ctx))
				return err
			})
			if err != nil {
				return err
			}
			return q.finish(done, nil)
		})
	})
	return cmd
}

// backupFile is a new file with a buffer before it.
type backupFile struct {
	*bufio.Writer
	file   *os.File
	synced bool
}

func (b *backupFile) Sync() error {
	err := errors.Join(b.Flush(), b.file.Sync())
	b.synced = b.synced || err == nil
	return err
}

// writeBackup lends write a new file, and syncs it. After a failure it removes the file,
// so that a part cannot pass for the whole, unless write has synced it and may rely on it.
func writeBackup(path string, write func(*backupFile) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	// A new name survives a crash once its folder is synced, where the system can do that.
	if folder, err := os.Open(filepath.Dir(path)); err == nil {
		_ = folder.Sync()
		_ = folder.Close()
	}
	backup := &backupFile{Writer: bufio.NewWriter(file), file: file}
	err = write(backup)
	if err == nil {
		err = backup.Sync()
	}
	err = errors.Join(err, file.Close())
	if !backup.synced {
		return errors.Join(err, os.Remove(path))
	}
	return err
}

func (a *app) deadImport() *cobra.Command {
	var params millpond.ImportParams
	cmd := &cobra.Command{
		Use:   "import QUEUE [FILE]",
		Short: "Add exported dead letters to those of a queue",
		Long: `Add exported dead letters to those of a queue. All are checked before any is
added. Without FILE, or with -, they come from standard input.`,
		Example: "  millpond dead import orders orders.jsonl\n  jq 'select(.attempts > 3)' orders.jsonl | millpond dead import orders",
		Args:    cobra.RangeArgs(1, 2),
		RunE: a.run(func(ctx context.Context, args []string) error {
			input, err := openInput(ctx, args[1:])
			if err != nil {
				return err
			}
			defer input.Close()
			return a.withDeadQueue(ctx, args[0], millpond.DeadLetterFilter{}, func(q deadQueue) error {
				n, err := q.store.Import(ctx, q.name, input, params)
				return q.finish(tally{Action: "import", Count: n, DryRun: params.DryRun}, err)
			})
		}),
	}
	cmd.Flags().BoolVar(&params.DryRun, "dry-run", false, "only check and count them")
	return cmd
}
