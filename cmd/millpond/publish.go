package main

import (
	"cmp"
	"context"
	"io"
	"maps"
	"os"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/spf13/cobra"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
)

type publishFlags struct {
	programFlags
	in             time.Duration
	at, uuid       string
	metadata       pairs
	withoutDeclare bool
}

type published struct {
	UUID  string    `json:"uuid"`
	Topic string    `json:"topic"`
	Due   time.Time `json:"due"`
}

func (a *app) publish() *cobra.Command {
	var f publishFlags
	cmd := &cobra.Command{
		Use:   "publish TOPIC [PAYLOAD]",
		Short: "Send a message, now or later",
		Long: `Send a message, now or later. Without PAYLOAD, or with -, it is standard input.

--at takes RFC 3339, "2030-01-31 09:00", "31 Jan 2030 9am", "tomorrow 09:00",
"17:30" or Unix time. Without an offset it is local time.`,
		Example: `  millpond publish orders.timeout --in 30m '{"order":42}'
  millpond publish reports --at "tomorrow 06:00" --preset pubsub < request.json
  millpond publish orders.placed --exchange events --in 7d -m tenant=acme hello`,
		Args: cobra.RangeArgs(1, 2), ValidArgsFunction: cobra.NoFileCompletions,
	}
	cmd.RunE = a.run(func(ctx context.Context, args []string) error {
		// An empty --at is a script's unset variable, not a wish to send at once.
		if cmd.Flags().Changed("at") && strings.TrimSpace(f.at) == "" {
			return usagef("--at is empty")
		}
		return a.send(ctx, &f, args)
	})
	flags := cmd.Flags()
	flags.Var((*duration)(&f.in), "in", "deliver after this long, such as 90s, 1h30m or 7d")
	flags.StringVar(&f.at, "at", "", "deliver at this `time`")
	flags.StringVar(&f.uuid, "uuid", "", "the message's `UUID` (default a random one)")
	flags.VarP(&f.metadata, "metadata", "m", "metadata as `KEY=VALUE`; may be repeated")
	flags.BoolVar(&f.withoutDeclare, "without-declare", false, "declare nothing, for a user who may not")
	f.addDestination(cmd)
	f.addRouting(cmd)
	f.addRounding(cmd)
	cmd.MarkFlagsMutuallyExclusive("in", "at")
	return cmd
}

func (a *app) send(ctx context.Context, f *publishFlags, args []string) error {
	program, err := f.program()
	if err != nil {
		return err
	}
	due, err := f.due(time.Now())
	if err != nil {
		return err
	}
	if _, err := admin.Explain(a.config, program, max(time.Until(due), 0)); err != nil {
		return usageError{err}
	}
	msg, err := a.compose(ctx, f, args[1:])
	if err != nil {
		return err
	}

	config, options := program.Config, append(a.options(), f.options()...)
	config.Connection, config.Publish.Mandatory = a.config.Connection, !f.DiscardUnroutable
	if f.withoutDeclare {
		options = append(options, millpond.WithoutDeclare())
	}
	publisher, err := millpond.NewPublisher(config, nil, options...)
	if err != nil {
		return err
	}
	defer publisher.Close()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if f.at == "" {
		due = time.Now().Add(f.in) // Standard input may have taken a while.
	}
	if wait := time.Until(due); wait > 0 {
		delay.Message(msg, delay.For(cmp.Or(f.in, wait)))
	}
	if err := publisher.Publish(args[0], msg); err != nil {
		return err
	}
	report(a, published{UUID: msg.UUID, Topic: args[0], Due: due.UTC()}, func() {
		a.out.say("Published %s to %s, due %s", msg.UUID, args[0], due.Format("Mon 2 Jan 2006 15:04:05 -07:00"))
	})
	return nil
}

func (f *publishFlags) due(now time.Time) (time.Time, error) {
	if f.at == "" {
		return now.Add(f.in), nil
	}
	due, err := parseTime(f.at, now)
	switch {
	case err != nil:
		return due, usagef("--at: %w", err)
	case due.Before(now):
		return due, usagef("--at: %s is in the past; leave --at out to send at once", due.Format(time.RFC3339))
	}
	return due, nil
}

func (a *app) compose(ctx context.Context, f *publishFlags, payload []string) (msg *message.Message, err error) {
	msg = message.NewMessage(cmp.Or(f.uuid, watermill.NewUUID()), nil)
	maps.Copy(msg.Metadata, f.metadata)
	if len(payload) == 1 && payload[0] != "-" {
		msg.Payload = []byte(payload[0])
		return msg, nil
	}
	if isTerminal(os.Stdin) {
		a.note("Type the payload, then Ctrl-D.")
	}
	msg.Payload, err = io.ReadAll(stdin(ctx))
	return msg, err
}
