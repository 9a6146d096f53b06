// Package example holds what makes each example a command.
package example

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// Main calls run with the broker's URL and a context that ends on Ctrl-C. It
// never reads MILLPOND_URL, which may be production.
func Main(run func(ctx context.Context, url string) error) {
	err := errors.New("set MILLPOND_TEST_URL to a RabbitMQ that is safe to play on; examples/README.md shows how to start one")
	if url := os.Getenv("MILLPOND_TEST_URL"); url != "" {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		err = run(ctx, url)
		stop()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// Since is the time since t, cut down to what is worth printing.
func Since(t time.Time) time.Duration { return time.Since(t).Truncate(10 * time.Millisecond) }
