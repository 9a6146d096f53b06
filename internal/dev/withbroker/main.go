// Command withbroker runs a command with MILLPOND_TEST_URL set. Unless the
// variable is set already, it starts a private broker and stops it afterwards.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/millpond-go/millpond/internal/dev/broker"
)

func main() {
	var options broker.Options
	flag.BoolVar(&options.QuickRelease, "quick-release", false, "try held messages again after 2 s, not 180 s")
	flag.BoolVar(&options.InMemory, "in-memory", false, "keep the data off the disk")
	hosted := flag.Bool("hosted", false, "set limits as tight as those of hosted brokers")
	flag.Parse()
	if *hosted {
		options.Config = broker.HostedLimits
	}
	if err := run(options, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "withbroker:", err)
		os.Exit(1)
	}
}

func run(options broker.Options, command []string) error {
	if len(command) == 0 {
		return errors.New("usage: withbroker [-quick-release] [-in-memory] [-hosted] COMMAND [ARGUMENT...]")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()

	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Env = os.Environ()
	cmd.Stdin = os.Stdin
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 5 * time.Second
	if os.Getenv(broker.EnvURL) == "" {
		fmt.Fprintln(os.Stderr, "Starting a private RabbitMQ on loopback")
		private, err := broker.Start(ctx, options)
		if err != nil {
			return err
		}
		defer private.Stop()
		cmd.Env = append(cmd.Env, private.Environ()...)
	}
	return cmd.Run()
}
