package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wording"
	"github.com/millpond-go/millpond/schedule"
)

type publishFlags struct {
	programFlags
	ruleFlags
	dueFlags
	uuid     string
	metadata pairs
	force    bool
}

// published is the result of the command.
type published struct {
	UUID    string    `json:"uuid"`
	Topic   string    `json:"topic"`
	Due     time.Time `json:"due,omitzero"`
	Key     string    `json:"key,omitempty"`
	Repeats string    `json:"repeats,omitempty"`
	// OnlyIfFree says that the message was dropped if its key was taken, which nobody is told.
	OnlyIfFree bool `json:"only_if_free,omitempty"`
}

func (a *app) publish() *cobra.Command {
	var f publishFlags
	cmd := &cobra.Command{
		Use:   "publish TOPIC [PAYLOAD]",
		Short: "Send a message: now, later, under a key, or again and again",
		Long: `Send a message. Without PAYLOAD, or with -, it is standard input.

--at takes RFC 3339, "2030-01-31 09:00", "31 Jan 2030 9am", "tomorrow 09:00",
"17:30" or Unix time. Without an offset it is local time.

A message with --key needs a program of its topic to be running when it is due.`,
		Example: `  millpond publish orders.timeout --in 30m --key order-42 '{"order":42}'
  millpond publish reports --at "tomorrow 06:00" --preset pubsub < request.json
  millpond publish reports --key nightly --cron "0 2 * * *" --zone Europe/Berlin '{}'
  millpond publish webhooks --key tenant-7 --in-order '{"event":1}'
  millpond publish orders.placed --exchange events --in 7d -m tenant=acme hello`,
		Args: cobra.RangeArgs(1, 2), ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			// An empty value is a script's unset variable, not a wish to send at once or just once.
			for _, name := range []string{"at", "key", "cron", "zone", "every", "ending-at", "in-flight", "per-second"} {
				if flag := cmd.Flag(name); flag.Changed && strings.TrimSpace(flag.Value.String()) == flag.DefValue {
					return usagef("--%s is empty or zero", name)
				}
			}
			return nil
		},
		RunE: a.runAdmin(func(ctx context.Context, client *admin.Client, args []string) error {
			return a.send(ctx, client, &f, args)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&f.uuid, "uuid", "", "the message's `UUID` (default a random one)")
	flags.VarP(&f.metadata, "metadata", "m", "metadata as `KEY=VALUE`; may be repeated")
	flags.BoolVar(&f.force, "force", false, "publish even if no queue would take the message now")
	f.addDue(cmd)
	f.addRule(cmd)
	f.addDestination(cmd)
	f.addRouting(cmd)
	f.addRounding(cmd)
	return cmd
}

func (a *app) send(ctx context.Context, client *admin.Client, f *publishFlags, args []string) error {
	topic := args[0]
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
	rule, err := f.rule()
	if err != nil {
		return err
	}
	mustArrive := !f.force && !f.discardUnroutable
	if mustArrive {
		if err := a.checkReach(ctx, client, program, topic, due.After(time.Now()) || rule != nil); err != nil {
			return err
		}
	}
	msg, err := a.compose(ctx, f, args[1:])
	if err != nil {
		return err
	}

	config := program.Config
	config.Connection = a.config.Connection
	// A work queue that is missing is then declared. An exchange can only drop an undelayed message.
	mayDeclareQueue := f.force && f.kind() == "queue"
	config.Publish.Mandatory = !f.discardUnroutable && !mayDeclareQueue
	// A publisher's dispatcher is cut off soon after Close, and a successor then repeats its last releases.
	options := append(a.options(), millpond.WithoutDispatching())
	publisher, err := millpond.NewPublisher(config, nil, append(options, program.Options...)...)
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
	if rule != nil {
		schedule.Message(msg, *rule)
	}
	if err := publisher.Publish(topic, msg); err != nil {
		return err
	}
	done := published{UUID: msg.UUID, Topic: topic, Due: due.UTC(), Key: f.key, OnlyIfFree: f.first}
	if rule != nil {
		a.awaitDispatcher(ctx, client, f, &done)
	}
	report(a, done, func() { a.out.say("%s", done) })
	return nil
}

// awaitDispatcher looks the key up. If no program runs, that makes this process the dispatcher,
// which puts the message on the ladder. It also learns the first tick of a recurring one.
func (a *app) awaitDispatcher(ctx context.Context, client *admin.Client, f *publishFlags, done *published) {
	scope := admin.Scope{Topic: done.Topic, Exchange: cmp.Or(f.exchange, done.Topic)}
	if f.kind() == "queue" {
		scope.Exchange = admin.DefaultExchange
	}
	entry, err := client.Lookup(ctx, scope, done.Key)
	if err != nil && !errors.Is(err, schedule.ErrNotFound) {
		a.note("The message is stored, and waits for a dispatcher: %s", err)
	}
	if f.repeats() {
		done.Due = entry.Due.UTC()
		done.Repeats = entry.Repeats
	}
}

func (p published) String() string {
	text := "Published " + p.UUID + " to " + p.Topic
	if p.Key != "" {
		text += " under the key " + p.Key
	}
	if p.OnlyIfFree {
		text += " unless that was taken"
	}
	if !p.Due.IsZero() {
		text += ", due " + p.Due.Local().Format("Mon 2 Jan 2006 15:04:05 -07:00")
	}
	if p.Repeats != "" {
		text += ", " + p.Repeats
	}
	return text
}

// checkReach keeps a mistyped topic from becoming a new queue, or a message that is held for ever.
func (a *app) checkReach(ctx context.Context, client *admin.Client, program admin.Program, topic string, delayed bool) error {
	reach, err := client.Reach(ctx, program, topic)
	if err != nil {
		return err
	}
	destination := wording.Destination(plan.Destination{Exchange: reach.Exchange, Key: reach.RoutingKey})
	if reach.Unroutable {
		err := fmt.Errorf("%w, so nothing was published: nothing is there for %s%s", millpond.ErrUnroutable, destination, didYouMean(reach.Nearest))
		if delayed || reach.Exchange == "" {
			return fmt.Errorf("%w\n--force keeps it for a subscriber that is yet to start", err)
		}
		return err
	}
	if reach.Unknown != nil && delayed {
		a.note("Could not see whether a queue will take messages for %s: %s", destination, reach.Unknown)
	}
	return nil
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
