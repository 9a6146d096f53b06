package transport

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/millpond-go/millpond/internal/background"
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
	config  Config
	role    string
	wanted  chan struct{} // cuts the pause before the next dial short
	runner  *background.Group
	started sync.Once
	state   observe.State // owned by the runner

	mu        sync.Mutex
	dialled   bool // set once the first dial has ended
	link      *Link
	connected chan struct{} // closed while there is a link
	nextDial  *dialResult
	failure   error // why the last dial failed
}

// dialResult is the outcome of a dial. Its fields are set once done is closed.
type dialResult struct {
	done chan struct{}
	link *Link
	err  error
}

// NewConn returns a connection that has not dialled yet.
func NewConn(config Config, role string) *Conn {
	config.values = &sync.Map{}
	return &Conn{
		config: config, role: role, runner: background.NewGroup(context.Background()), wanted: make(chan struct{}, 1),
		connected: make(chan struct{}), nextDial: &dialResult{done: make(chan struct{})},
	}
}

// Timeout is the bound on each wait for the broker.
func (c *Conn) Timeout() time.Duration { return c.config.Timeout }

// live returns the link if it is up, and otherwise the dial to wait for.
func (c *Conn) live() (*Link, *dialResult) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.link != nil && !c.link.amqp.IsClosed() {
		return c.link, nil
	}
	return nil, c.nextDial
}

// Link returns the live connection. If there is none it waits for one dial,
// so a caller neither sits out a long backoff nor waits for a broker that is gone.
func (c *Conn) Link(ctx context.Context) (*Link, error) {
	link, next := c.live()
	if link != nil {
		return link, nil
	}
	c.started.Do(func() { c.runner.Go(c.run) })
	select {
	case c.wanted <- struct{}{}:
	default:
	}
	select {
	case <-next.done:
		return next.link, next.err
	case <-c.runner.Context().Done():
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
		link, next := c.live()
		if link != nil {
			return link, nil
		}
		select {
		case <-next.done:
		case <-c.runner.Context().Done():
			return nil, ErrClosed
		case <-ctx.Done():
		}
	}
	return nil, context.Cause(ctx)
}

// Current returns the last link, which may be lost already, or nil. It never dials.
func (c *Conn) Current() *Link {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.link
}

// Connected returns a channel that is closed once the connection is up.
func (c *Conn) Connected() chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.connected
}

// IsConnected tells whether the connection is up.
func (c *Conn) IsConnected() bool {
	link, _ := c.live()
	return link != nil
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
func (c *Conn) Close() { c.runner.Close() }

// rolePublish is the role of a connection that keeps a reserve of channels for publishing.
const rolePublish = "publish"

// Pair is a publishing and a consuming connection. An alarm blocks the first,
// and must not stop the acks on the second that would lift it.
type Pair struct {
	Publish, Consume *Conn
}

// NewPair returns two connections that dial on first use.
func NewPair(config Config) Pair {
	return Pair{Publish: NewConn(config, rolePublish), Consume: NewConn(config, "consume")}
}

// Close closes both connections.
func (p Pair) Close() {
	var both sync.WaitGroup
	both.Go(p.Publish.Close)
	both.Go(p.Consume.Close)
	both.Wait()
}
