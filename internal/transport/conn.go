// Package transport owns connections, channels, confirms and reconnects. It
// knows nothing of delays.
package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/cenkalti/backoff/v5"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/observe"
)

const (
	// redialPause is the least time between two dials, however many callers wait.
	redialPause = 100 * time.Millisecond
	// longestPause, with its jitter, has a client back within 5 s of its broker.
	// watermill-amqp's default is a minute.
	longestPause = 2 * time.Second
)

// Conn is a connection that is made on first use and then kept up. One
// goroutine, started then and ended by Close, does all the dialling.
type Conn struct {
	config Config
	role   string
	ctx    context.Context
	stop   context.CancelFunc
	wanted chan struct{} // cuts the pause before the next dial short
	runner sync.WaitGroup
	state  observe.State // owned by the runner

	mu        sync.Mutex
	started   bool
	link      *Link
	connected chan struct{} // closed while there is a link
	attempt   *attempt
	failure   error // why the last dial failed
}

// attempt is the outcome of the next dial.
type attempt struct {
	done chan struct{}
	link *Link
	err  error
}

// NewConn returns a connection that has not dialled yet.
func NewConn(config Config, role string) *Conn {
	c := &Conn{
		config: config, role: role, wanted: make(chan struct{}, 1),
		connected: make(chan struct{}), attempt: &attempt{done: make(chan struct{})},
	}
	c.ctx, c.stop = context.WithCancel(context.Background())
	return c
}

// Timeout is the bound on each wait for the broker.
func (c *Conn) Timeout() time.Duration { return c.config.Timeout }

// Link returns the live connection. If there is none it waits for one dial,
// so a caller neither sits out a long backoff nor waits for a broker that is gone.
func (c *Conn) Link(ctx context.Context) (*Link, error) {
	c.mu.Lock()
	link, next := c.link, c.attempt
	if !c.started && c.ctx.Err() == nil {
		c.started = true
		c.runner.Go(c.run)
	}
	c.mu.Unlock()
	if link != nil && !link.amqp.IsClosed() {
		return link, nil
	}
	select {
	case c.wanted <- struct{}{}:
	default:
	}
	select {
	case <-next.done:
		return next.link, next.err
	case <-c.ctx.Done():
		return nil, ErrClosed
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-time.After(c.config.Timeout + time.Second):
		return nil, fmt.Errorf("%w: %w", ErrNotConnected, ErrTimeout)
	}
}

// Await waits for a live connection, for as long as reconnecting takes.
func (c *Conn) Await(ctx context.Context) (*Link, error) {
	for ctx.Err() == nil {
		c.mu.Lock()
		link, next := c.link, c.attempt
		c.mu.Unlock()
		if link != nil && !link.amqp.IsClosed() {
			return link, nil
		}
		select {
		case <-next.done:
		case <-c.ctx.Done():
			return nil, ErrClosed
		case <-ctx.Done():
		}
	}
	return nil, context.Cause(ctx)
}

// Connected returns a channel that is closed once the connection is up.
func (c *Conn) Connected() chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.connected
}

// IsConnected tells whether the connection is up.
func (c *Conn) IsConnected() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.link != nil && !c.link.amqp.IsClosed()
}

// Ready says why the connection cannot be used now. One that has not been
// needed yet is ready.
func (c *Conn) Ready() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.started {
		return nil
	}
	if c.link == nil || c.link.amqp.IsClosed() {
		return cmp.Or(c.failure, ErrNotConnected)
	}
	if alarm := c.link.alarm.Load(); alarm != nil {
		return fmt.Errorf("%w: %s", ErrBlocked, alarm.reason)
	}
	return nil
}

// Spare runs use on a connection of its own, for requests to which the broker
// may answer by closing the whole connection.
func (c *Conn) Spare(ctx context.Context, use func(*Link) error) error {
	link, _, err := c.config.dial(ctx, "probe", 0)
	if err != nil {
		return err
	}
	defer link.close()
	return use(link)
}

// Close ends the connection in bounded time, and every goroutine of it.
func (c *Conn) Close() {
	c.mu.Lock()
	c.stop()
	c.mu.Unlock()
	c.runner.Wait()
}

func (c *Conn) run() {
	defer c.report(observe.Closed, nil)
	pauses, address := c.backoff(), 0
	for {
		link, index, err := c.config.dial(c.ctx, c.role, address)
		c.settle(link, err)
		if err == nil {
			c.serve(link)
			pauses.Reset()
			address = index + 1
		} else if c.state != "" && c.ctx.Err() == nil {
			c.config.Logger.Error("Cannot reconnect to RabbitMQ", err, watermill.LogFields{"role": c.role})
			c.reportError(err)
		}

		pause := redialPause + rand.N(redialPause)
		if err != nil {
			pause = pauses.NextBackOff()
		}
		later := time.After(pause)
		if !Sleep(c.ctx, min(pause, redialPause)) {
			return
		}
		select {
		case <-later:
		case <-c.wanted:
		case <-c.ctx.Done():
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

func (c *Conn) settle(link *Link, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.link = link; link != nil {
		close(c.connected)
	}
	c.failure = err
	c.attempt.link = link
	c.attempt.err = err
	close(c.attempt.done)
	c.attempt = &attempt{done: make(chan struct{})}
}

// serve returns when the link is lost or the connection closed.
func (c *Conn) serve(link *Link) {
	defer func() {
		c.mu.Lock()
		c.link, c.connected = nil, make(chan struct{})
		c.mu.Unlock()
		link.close()
	}()
	lost := link.amqp.NotifyClose(make(chan *amqp091.Error, 1))
	blockings := link.amqp.NotifyBlocked(make(chan amqp091.Blocking, 4))
	c.report(observe.Connected, nil)
	for {
		select {
		case blocking, open := <-blockings:
			if !open {
				blockings = nil
			} else if link.block(blocking); blocking.Active {
				c.report(observe.Blocked, errors.New(blocking.Reason))
			} else {
				c.report(observe.Connected, nil)
			}
		case reason := <-lost:
			c.report(observe.Disconnected, cmp.Or(reason, amqp091.ErrClosed))
			return
		case <-c.ctx.Done():
			return
		}
	}
}

func (c *Conn) report(state observe.State, err error) {
	if state == observe.Closed && c.state == "" {
		return
	}
	text, fields := "RabbitMQ connection is "+string(state), watermill.LogFields{"role": c.role}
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
