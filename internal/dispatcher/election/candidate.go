package election

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/cenkalti/backoff/v5"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/dispatcher"
	"github.com/millpond-go/millpond/internal/interval"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/machine"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/observe"
)

const (
	// A candidate that has failed stands again after a pause between these.
	shortestPause = 50 * time.Millisecond
	longestPause  = 3 * time.Second
	// deniedPause is for one that lacks a permission.
	deniedPause = 5 * time.Minute
	// probeEvery spaces out a candidate's probes: empty messages that it sends to the inbox. A
	// candidate learns that it is elected only from a delivery, so a probe starts the term on a quiet
	// inbox. Probes also show that the inbox can still be reached.
	probeEvery = 20 * time.Second
)

// candidate stands for one inbox, again and again, until its client closes.
type candidate struct {
	all    *Candidates
	name   plan.Inbox
	sample plan.Destination
	inbox  Inbox
	limits *dispatcher.Limits
	// permittedOn is the connection on which it has checked its permissions.
	permittedOn *transport.Link
	// duty is what it last told the Dispatcher hook.
	duty observe.Duty
	// tried ends once the candidate has asked for a channel, or failed before that. noChannel holds
	// the error while the broker has no channel for it. AwaitChannel reads both.
	tried     context.Context
	markTried context.CancelFunc
	noChannel atomic.Pointer[error]
}

// noteChannel is told the outcome of asking for a channel.
func (c *candidate) noteChannel(err error) {
	if errors.Is(err, transport.ErrNoChannel) {
		c.noChannel.Store(&err)
	} else {
		c.noChannel.Store(nil)
	}
	c.markTried()
}

// run stands again after each term or failure, with a backoff, until the client closes.
func (c *candidate) run() {
	pauses := &backoff.ExponentialBackOff{InitialInterval: shortestPause, RandomizationFactor: 0.5, Multiplier: 2, MaxInterval: longestPause}
	untilClose := c.all.workers.Context()
	config := c.all.config
	conn := config.Ladder.Conn()
	for {
		began := time.Now()
		link, err := conn.Link(untilClose)
		if err == nil {
			err = c.stand(link)
		}
		c.markTried()
		if untilClose.Err() != nil || errors.Is(err, transport.ErrClosed) {
			return
		}
		if errors.Is(err, dispatcher.ErrResigned) {
			continue // The broker now prefers every other candidate.
		}
		c.inbox.Forget()
		if time.Since(began) > longestPause {
			pauses.Reset()
		}
		pause := pauses.NextBackOff()
		switch {
		case link == nil:
			_, _ = conn.Await(untilClose) // The connection reports its own failures.
		case transport.Code(err) == amqp091.AccessRefused:
			config.Logger.Info("This client will not dispatch keyed messages", watermill.LogFields{"queue": c.name.Name(), "reason": err.Error()})
			pause = deniedPause
		case !errors.Is(err, transport.ErrNotConnected):
			config.Report(c.name.Name(), err)
		}
		if !transport.Sleep(untilClose, pause) {
			return
		}
	}
}

// stand consumes the inbox, and serves a term if the broker delivers to it.
func (c *candidate) stand(link *transport.Link) error {
	untilClose := c.all.workers.Context()
	if err := c.inbox.Provide(untilClose, link); err != nil {
		return err
	}
	var helpers sync.WaitGroup
	defer helpers.Wait()
	ctx, end := context.WithCancelCause(c.all.terms)
	defer end(nil)
	b := &broker{candidate: c, link: link, ctx: ctx, end: end}
	ch, err := b.openChannel()
	c.noteChannel(err)
	if err != nil {
		return err
	}
	defer ch.Close()
	if err := c.checkPermission(link); err != nil {
		return err
	}
	requests, err := b.consume(ch, b.inboxOptions())
	if err != nil {
		return err
	}
	b.inbox = requests
	helpers.Go(func() { end(c.probe(ctx, link)) })

	select {
	case first, delivered := <-requests.Consumer.Deliveries:
		if !delivered {
			<-ctx.Done() // The reason follows in a moment.
			return context.Cause(ctx)
		}
		buffer := newBuffer(&c.all.buffered, link.PauseReading)
		b.inbox.deliveries = buffer.out
		helpers.Go(func() { end(buffer.run(ctx, requests.Consumer.Deliveries)) })
		helpers.Go(func() { c.all.rescueFrom(ctx, link, c.name) })
		return c.serve(b, first)
	case <-untilClose.Done():
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// serve starts to consume the index, and runs a term.
func (c *candidate) serve(b *broker, first amqp091.Delivery) (err error) {
	// On a channel that they share, the inbox's acks cost more.
	ch := b.inbox.Channel
	if b.link.ChannelsArePlenty() {
		if ch, err = b.openChannel(); err != nil {
			return err
		}
		defer ch.Close()
	}
	b.index, err = b.consume(ch, transport.ConsumeOptions{Queue: c.name.Index(), Prefetch: allMessages})
	if err != nil {
		return err
	}
	config := c.all.config
	config.Logger.Info("Dispatching keyed messages", watermill.LogFields{"queue": c.name.Name()})
	return dispatcher.Serve(b.ctx, b, dispatcher.Config{
		Inbox: c.name, Limits: c.limits, Timeout: b.link.Timeout(),
		Stop: c.all.workers.Context().Done(), StopGrace: config.timeToClose() / 4, // The rest is for its offers and its last batch.
		Machine: machine.Config{RoundWait: config.Ladder.Round, Random: rand.Uint64, Memory: c.all.memory, Name: c.all.name, WithEvents: config.WithEvents},
		Report:  config.Report, OnEvent: config.Hooks.Keyed, OnDuty: c.reportDuty, GiveBack: b.giveBack(),
	}, first)
}

// reportDuty calls the Dispatcher hook if anything has changed.
func (c *candidate) reportDuty(duty observe.Duty) {
	if duty != c.duty {
		c.all.config.Hooks.Dispatcher(observe.Dispatcher{Inbox: c.name.Name(), Duty: duty, Previous: c.duty})
		c.duty = duty
	}
}

// probe sends probes until one fails, or ctx ends.
func (c *candidate) probe(ctx context.Context, link *transport.Link) error {
	for {
		found, err := c.inbox.Probe(ctx, link)
		if err != nil {
			return err
		}
		if !found {
			return fmt.Errorf("the binding of queue %s is %w", plan.Quote(c.name.Name()), transport.ErrMissing)
		}
		if !transport.Sleep(ctx, interval.Of(c.name.Prefix, probeEvery/2+rand.N(probeEvery))) {
			return nil
		}
	}
}

// checkPermission keeps a client that may not publish to the user's exchange
// from being elected. The broker checks a publish that is then rolled back.
func (c *candidate) checkPermission(link *transport.Link) error {
	if c.permittedOn == link || c.sample == (plan.Destination{}) {
		return nil
	}
	exchange, key := c.name.Prefix.Address(c.sample)
	err := link.Do(c.all.workers.Context(), func(ch *amqp091.Channel) error {
		if err := ch.Tx(); err != nil {
			return err
		}
		if err := ch.Publish(exchange, key, false, false, keyed.Probe()); err != nil {
			return err
		}
		return ch.TxRollback()
	})
	// The permission is checked before the exchange is looked for.
	if err != nil && transport.Code(err) != amqp091.NotFound {
		return declare.Advise("publish to exchange "+plan.Quote(exchange), err)
	}
	c.permittedOn = link
	return nil
}
