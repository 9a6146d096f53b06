// Command millpond shows what is waiting, scheduled and dead on a RabbitMQ
// broker that millpond uses, puts it right, and serves the dashboard. It is a
// thin layer over the packages millpond, admin and dashboard.
//
// Each command is a method of app that returns a cobra.Command. Its action prints
// through report, which chooses JSON or text, and returns an error, from which run
// takes the exit status.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/wording"
	"github.com/millpond-go/millpond/schedule"
)

const (
	exitFailed      = 1
	exitUsage       = 2
	exitAttention   = 3
	exitUnreachable = 4
	exitInterrupted = 130
)

var errUnhealthy = errors.New("the doctor found something that needs attention")

func main() { os.Exit(run()) }

func run() int {
	// Behind `| head` a listing must live to put its messages back in order.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second Ctrl-C ends the process at once.

	a := newApp()
	cmd, err := a.command().ExecuteContextC(millpond.ReportProgress(ctx, a.progress.show))
	a.progress.clear()
	err = cmp.Or(err, a.out.flush())
	if err == nil || errors.Is(err, syscall.EPIPE) {
		return 0
	}
	code := exitFailed
	text := wording.ErrorText(err)
	switch {
	case ctx.Err() != nil:
		code = exitInterrupted
		text = "interrupted: " + text
	case !a.started || errors.As(err, new(usageError)) || errors.Is(err, schedule.ErrInvalidRule):
		code = exitUsage
		text += "\nSee `" + cmd.CommandPath() + " --help`."
	case errors.Is(err, errUnhealthy), errors.Is(err, admin.ErrNotEmpty), errors.Is(err, admin.ErrIncomplete):
		code = exitAttention
	case errors.Is(err, millpond.ErrNotConnected):
		code = exitUnreachable
	}
	text = strings.ReplaceAll(text, "\t", "  ") // Cobra indents its suggestions.
	fmt.Fprintln(os.Stderr, "millpond:", wording.SafeLines(text))
	return code
}
