package main

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/millpond-go/millpond/admin"
)

func (a *app) deadExport() *cobra.Command {
	var selected selection
	cmd := &cobra.Command{
		Use:   "export QUEUE [FILE]",
		Short: "Write dead letters as JSON Lines, and leave them in place",
		Long: `Write dead letters as JSON Lines, and leave them in place. Header types, binary
payloads and AMQP properties are kept. FILE must be new; without it, or with -,
they go to standard output.`,
		Example: "  millpond dead export orders orders.jsonl\n  millpond dead export orders --cause undecodable | jq .payload",
		Args:    cobra.RangeArgs(1, 2),
		RunE: a.runDead(&selected, func(ctx context.Context, q deadQueue, file []string) error {
			if len(file) == 1 && file[0] != "-" {
				n, err := q.exportToFile(ctx, file[0])
				return q.finish("export", n, false, err)
			}
			letters := q.read(ctx)
			if isTerminal(os.Stdout) { // Progress would mix with the lines.
				letters = q.store.List(ctx, q.name, q.filter)
			}
			_, err := admin.ExportDeadLetters(a.out, letters)
			return err
		}),
	}
	selected.add(cmd)
	return cmd
}

// exportToFile leaves a whole export or none, since a purge may rely on it.
func (q deadQueue) exportToFile(ctx context.Context, path string) (int, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return 0, err
	}
	w := bufio.NewWriter(file)
	n, err := admin.ExportDeadLetters(w, q.read(ctx))
	if err = errors.Join(err, w.Flush(), file.Sync(), file.Close()); err != nil {
		return 0, errors.Join(err, os.Remove(path))
	}
	return n, nil
}

func (a *app) deadImport() *cobra.Command {
	params := admin.ImportParams{OnProgress: a.progress.show}
	cmd := &cobra.Command{
		Use:   "import QUEUE [FILE]",
		Short: "Add exported dead letters to those of a queue",
		Long: `Add exported dead letters to those of a queue. Every line is checked before any
is added. Without FILE, or with -, they come from standard input.`,
		Example: "  millpond dead import orders orders.jsonl",
		Args:    cobra.RangeArgs(1, 2),
		RunE: a.runDead(nil, func(ctx context.Context, q deadQueue, file []string) error {
			var input io.Reader
			if len(file) == 1 && file[0] != "-" {
				f, err := os.Open(file[0])
				if err != nil {
					return err
				}
				defer f.Close()
				input = f
			} else {
				input = stdin(ctx)
			}
			n, err := admin.ImportDeadLetters(ctx, q.store, q.name, input, params)
			return q.finish("import", n, params.DryRun, err)
		}),
	}
	cmd.Flags().BoolVar(&params.DryRun, "dry-run", false, "only check and count them")
	return cmd
}
