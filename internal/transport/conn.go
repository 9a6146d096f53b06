// Package transport owns connections, channels, confirms and reconnects. It
// knows nothing of delays.
package transport

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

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
// goroutine, started then and ended by Close, does all the dialling. It owns the
// current Link.
type Conn struct {
	config Config
	role   string
	ctx    context.Context // ends on Close, and stops the runner
	stop   context.CancelFunc
	wanted chan struct{} // cuts the pause before the next dial short
	runner sync.WaitGroup
	state  observe.State // owned by the runner

	mu        sync.Mutex
	started   bool
	dialled   bool // set once the first dial has ended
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
	ctx, stop := context.WithCancel(context.Background())
	config.values = &sync.Map{}
	return &Conn{
		config: config, role: role, ctx: ctx, stop: stop, wanted: make(chan struct{}, 1),
		connected: make(chan struct{}), attempt: &attempt{done: make(chan struct{})},
	}
}

// Timeout is the bound on each wait for the broker.
func (c *Conn) Timeout() time.Duration { return c.config.Timeout }

// Link returns the live connection. If there is none it waits for one dial,
// so a caller neither sits out a long backoff nor waits for a broker that is gone.
func (c *Conn) Link(ctx context.Context) (*Link, error) {
	c.mu.Lock()
	link := c.link
	next := c.attempt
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
		link := c.link
		next := c.attempt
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

// Ready says why the connection cannot be used now. One that has not
// finished its first dial counts as ready.
func (c *Conn) Ready() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.dialled {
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
