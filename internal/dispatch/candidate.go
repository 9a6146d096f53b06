package dispatch

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/cenkalti/backoff/v5"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

const (
	// A candidate that has failed stands again after a pause between these.
	shortestPause = 50 * time.Millisecond
	longestPause  = 3 * time.Second
	// deniedPause is for one that lacks a permission.
	deniedPause = 5 * time.Minute
	// probeEvery spaces out a candidate's probes. The broker does not say who is
	// elected, so they wake the successor of a quiet inbox, which then holds the
	// index. They also show that the inbox can still be reached.
	probeEvery = 20 * time.Second
	// maxCandidates leaves room for publishing, in RabbitMQ's 2,047 channels a connection.
	maxCandidates = 1500
)

// candidate stands for one inbox, again and again, until its client closes.
type candidate struct {
	*inbox
	limits keyed.Limits
	// permittedOn is the connection on which it has checked its permissions.
	permittedOn *transport.Link
}

// stand starts the inbox's candidate, unless it has one or the client does not dispatch.
func (in *inbox) stand() error {
	c := in.client
	c.mu.Lock()
	defer c.mu.Unlock()
	if in.standing || c.config.WithoutDispatching || c.open.Err() != nil {
		return nil
	}
	if c.candidates >= maxCandidates {
		return fmt.Errorf("%w: one client can dispatch for %d exchanges or queues: use fewer, with ids in routing keys, or use WithoutDispatching",
			plan.ErrTooManyDestinations, maxCandidates)
	}
	in.standing = true
	c.candidates++
	c.background.Go((&candidate{inbox: in, limits: keyed.DefaultLimits}).run)
	return nil
}

// standOrReport is stand for a caller that cannot fail.
func (in *inbox) standOrReport() {
	if err := in.stand(); err != nil {
		in.client.report(in.Name(), err)
	}
}

func (c *candidate) run() {
	pauses := &backoff.ExponentialBackOff{InitialInterval: shortestPause, RandomizationFactor: 0.5, Multiplier: 2, MaxInterval: longestPause}
	open := c.client.open
	for {
		began := time.Now()
		link, err := c.client.config.Conn.Link(open)
		if err == nil {
			err = c.campaign(link)
		}
		if open.Err() != nil || errors.Is(err, transport.ErrClosed) {
			return
		}
		c.forget()
		if time.Since(began) > longestPause {
			pauses.Reset()
		}
		pause := pauses.NextBackOff()
		switch {
		case link == nil:
			_, _ = c.client.config.Conn.Await(open) // The connection reports its own failures.
		case transport.Code(err) == amqp091.AccessRefused:
			c.client.config.Logger.Info("This client will not dispatch keyed messages", watermill.LogFields{"queue": c.Name(), "reason": err.Error()})
			pause = deniedPause
		case !errors.Is(err, transport.ErrNotConnected):
			c.client.report(c.Name(), err)
		}
		if !transport.Sleep(open, pause) {
			return
		}
	}
}

// campaign consumes the inbox, and serves a term if the broker delivers to it.
func (c *candidate) campaign(link *transport.Link) error {
	open := c.client.open
	if err := c.provide(open, link); err != nil {
		return err
	}
	if err := c.checkPermission(link); err != nil {
		return err
	}
	ctx, end := context.WithCancelCause(c.client.work)
	defer end(nil)
	requests, err := openSource(open, link, nil, c.Name(), keyed.Prefetch, end)
	if err != nil {
		return err
	}
	defer requests.close()

	probes := time.NewTimer(0)
	defer probes.Stop()
	for {
		select {
		case <-open.Done():
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-probes.C:
			if err := c.sendProbe(open, link, probes); err != nil {
				return err
			}
		case first, delivered := <-requests.deliveries:
			if !delivered {
				<-ctx.Done()
				return context.Cause(ctx)
			}
			t := &term{
				candidate: c, link: link, ctx: ctx, end: end, requests: requests, probes: probes, began: time.Now(),
				senderIdle: make(chan struct{}, 1), toSend: make(chan batch, 1), toCommit: make(chan batch),
			}
			return t.serve(first)
		}
	}
}

// sendProbe also sets the timer for the next one.
func (c *candidate) sendProbe(ctx context.Context, link *transport.Link, next *time.Timer) error {
	next.Reset(probeEvery/2 + rand.N(probeEvery))
	found, err := c.client.probe(ctx, link, []plan.Inbox{c.Inbox})
	if err == nil && len(found) == 0 {
		return fmt.Errorf("the binding of queue %s is %w", plan.Quote(c.Name()), transport.ErrMissing)
	}
	return err
}

// checkPermission keeps a client that may not publish to the user's exchange
// from being elected. The broker checks a publish that is then rolled back.
func (c *candidate) checkPermission(link *transport.Link) error {
	if c.permittedOn == link || c.sample == (plan.Destination{}) {
		return nil
	}
	exchange, key := c.Prefix.Address(c.sample)
	err := link.Do(c.client.open, func(ch *amqp091.Channel) error {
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
