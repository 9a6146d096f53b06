package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/cenkalti/backoff/v5"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/observe"
)

// run dials, serves the link until it is lost, and dials again.
func (c *Conn) run() {
	defer c.report(observe.Closed, nil)
	ctx := c.runner.Context()
	pauses := c.backoff()
	address := 0
	for {
		link, index, err := c.config.dial(ctx, c.role, address)
		c.announce(link, err)
		if err == nil {
			address = c.serve(ctx, link, index)
			pauses.Reset()
		} else if c.state != "" && ctx.Err() == nil {
			c.config.Logger.Error("Cannot reconnect to RabbitMQ", err, watermill.LogFields{"role": c.role})
			c.reportError(err)
		}

		pause := redialPause + rand.N(redialPause)
		if err != nil {
			pause = pauses.NextBackOff()
		}
		later := time.After(pause)
		if !Sleep(ctx, min(pause, redialPause)) {
			return
		}
		select {
		case <-later:
		case <-c.wanted:
		case <-ctx.Done():
			return
		}
	}
}

func (c *Conn) backoff() *backoff.ExponentialBackOff {
	defaults := amqp.DefaultReconnectConfig()
	defaults.BackoffMaxInterval = longestPause
	config := cmp.Or(c.config.Reconnect, defaults)
	return &backoff.ExponentialBackOff{
		InitialInterval:     cmp.Or(config.BackoffInitialInterval, defaults.BackoffInitialInterval),
		RandomizationFactor: config.BackoffRandomizationFactor,
		Multiplier:          cmp.Or(config.BackoffMultiplier, defaults.BackoffMultiplier),
		MaxInterval:         cmp.Or(config.BackoffMaxInterval, max(config.BackoffInitialInterval, longestPause)),
	}
}

// announce gives the outcome of a dial to those who wait for it.
func (c *Conn) announce(link *Link, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.link = link
	if link != nil {
		close(c.connected)
	}
	c.dialled = true
	c.failure = err
	c.nextDial.link = link
	c.nextDial.err = err
	close(c.nextDial.done)
	c.nextDial = &dialResult{done: make(chan struct{})}
}

// serve returns when the link is lost or given up, or the connection closed. It is
// given the index of the link's address, and returns that of the one to try first.
func (c *Conn) serve(ctx context.Context, link *Link, address int) (next int) {
	defer func() {
		c.mu.Lock()
		c.link = nil
		c.connected = make(chan struct{})
		c.mu.Unlock()
		link.close()
	}()
	lost := link.amqp.NotifyClose(make(chan *amqp091.Error, 1))
	blockings := link.amqp.NotifyBlocked(make(chan amqp091.Blocking, 4))
	better := make(chan int, 1)
	if len(c.config.Failover) > 0 {
		link.workers.Go(func() {
			if index, found := c.watchNode(link, address); found {
				better <- index
			}
		})
	}
	c.report(observe.Connected, nil)
	for {
		select {
		case blocking, open := <-blockings:
			if !open {
				blockings = nil
				continue
			}
			link.block(blocking)
			if blocking.Active {
				c.report(observe.Blocked, errors.New(blocking.Reason))
			} else {
				c.report(observe.Connected, nil)
			}
		case reason := <-lost:
			c.report(observe.Disconnected, cmp.Or(reason, amqp091.ErrClosed))
			return address + 1
		case next := <-better:
			c.report(observe.Disconnected, errCutOff)
			return next
		case <-ctx.Done():
			return address
		}
	}
}

func (c *Conn) report(state observe.State, err error) {
	if state == observe.Closed && c.state == "" {
		return
	}
	text := "RabbitMQ connection is " + string(state)
	fields := watermill.LogFields{"role": c.role}
	if err != nil {
		c.config.Logger.Error(text, err, fields)
		c.reportError(fmt.Errorf("the %s connection is %s: %w", c.role, state, err))
	} else {
		c.config.Logger.Info(text, fields)
	}
	if c.config.OnState != nil {
		c.config.OnState(observe.Connection{Role: c.role, Previous: c.state, State: state, Err: err})
	}
	c.state = state
}

func (c *Conn) reportError(err error) {
	if c.config.OnError != nil {
		c.config.OnError(observe.Error{Operation: observe.Connecting, Err: err})
	}
}

// Sleep waits for d, and returns false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
