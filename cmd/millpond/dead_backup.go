package main

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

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
			n, err := q.exportToFile(ctx, args[1])
			return q.finish(tally{Action: "export", Count: n}, err)
		})
	})
	return cmd
}

// namesFile is false of an argument that is left out, or "-".
func namesFile(optional []string) bool { return len(optional) == 1 && optional[0] != "-" }

// exportToFile leaves a whole export or none.
func (q deadQueue) exportToFile(ctx context.Context, path string) (int, error) {
	file, err := createBackup(path)
	if err != nil {
		return 0, err
	}
	n, err := millpond.ExportDeadLetters(file, q.list(ctx))
	err = errors.Join(err, file.Sync(), file.Close())
	if err != nil {
		return 0, errors.Join(err, os.Remove(path))
	}
	return n, nil
}

// purgeToFile keeps the file whatever happens, unless nothing was written to it.
func (q deadQueue) purgeToFile(ctx context.Context, path string) (int, error) {
	file, err := createBackup(path)
	if err != nil {
		return 0, err
	}
	n, err := q.store.PurgeWithBackup(ctx, q.name, q.filter, file)
	if err != nil && !file.synced {
		return n, errors.Join(err, file.Close(), os.Remove(path))
	}
	return n, errors.Join(err, file.Close())
}

// backupFile is a new file, which it owns, with a buffer before it.
type backupFile struct {
	*bufio.Writer
	file   *os.File
	synced bool
}

func createBackup(path string) (*backupFile, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	// A new name survives a crash once its folder is synced, where the system can do that.
	if folder, err := os.Open(filepath.Dir(path)); err == nil {
		_ = folder.Sync()
		_ = folder.Close()
	}
	return &backupFile{Writer: bufio.NewWriter(file), file: file}, nil
}

func (b *backupFile) Sync() error {
	err := errors.Join(b.Flush(), b.file.Sync())
	b.synced = b.synced || err == nil
	return err
}

func (b *backupFile) Close() error { return b.file.Close() }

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

// openInput opens an export. PowerShell's redirection saves one as UTF-16, with a byte order mark.
func openInput(ctx context.Context, optional []string) (io.ReadCloser, error) {
	decoder := unicode.BOMOverride(transform.Nop)
	if !namesFile(optional) {
		return io.NopCloser(transform.NewReader(stdin(ctx), decoder)), nil
	}
	file, err := os.Open(optional[0])
	if err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{transform.NewReader(file, decoder), file}, nil
}
