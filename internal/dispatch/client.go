// Package dispatch runs keyed messages on RabbitMQ. A [Client] writes requests
// to inboxes and hears the answers, and stands for election as the dispatcher of
// each inbox that it uses. Package keyed decides what a dispatcher does.
package dispatch

import (
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millpond-go/millpond/internal/backend/ladder"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/observe"
)

// closeGrace is how long Close lets a dispatcher finish its batch. What it
// leaves is done again by its successor.
const closeGrace = time.Second

// Config is what a Client needs. It owns neither Conn nor Ladder.
type Config struct {
	// Conn is the ladder's connection.
	Conn *transport.Conn
	// Ladder is where the messages wait.
	Ladder *ladder.Ladder
	Prefix plan.Prefix
	// WithoutDeclare looks objects up instead of declaring them.
	WithoutDeclare bool
	// WithoutDispatching never stands for election.
	WithoutDispatching bool
	// CloseGrace raises the time that Close allows, for a client that expects no successor.
	CloseGrace time.Duration
	// Logger and Hooks may be left out.
	Logger watermill.LoggerAdapter
	Hooks  observe.Hooks
	// WithEvents says that someone listens to Hooks.Keyed.
	WithEvents bool
}

// Client adds keys to a ladder. It makes no request
// until it is used, and is safe for concurrent use.
type Client struct {
	config  Config
	name    string // of this process, for operators
	answers answers
	offers  chan struct{} // a place for each that is under way
	// indexChannels counts the indexes that have a channel of their own.
	indexChannels atomic.Int32
	// probedOn is the connection on which the exchange for probes is known to exist.
	probedOn atomic.Pointer[transport.Link]

	open       context.Context // ends when Close begins: no new work is taken
	work       context.Context // ends when work in hand must give up
	beginClose context.CancelFunc
	abort      context.CancelCauseFunc
	background sync.WaitGroup

	mu         sync.Mutex
	inboxes    map[plan.Destination]*inbox // by their owner
	named      map[plan.Inbox]*inbox
	candidates int
	// watched is the inboxes that are not known to exist yet.
	watched  map[plan.Inbox]plan.Destination
	watching bool
	newWatch chan struct{}
}

// New returns a client, which the caller closes before its ladder.
func New(config Config) *Client {
	if config.Logger == nil {
		config.Logger = watermill.NopLogger{}
	}
	config.Hooks = observe.Join(config.Hooks)
	host, _ := os.Hostname()
	open, beginClose := context.WithCancel(context.Background())
	work, abort := context.WithCancelCause(context.Background())
	return &Client{
		config: config, name: fmt.Sprintf("%s, process %d", host, os.Getpid()),
		answers: newAnswers(), offers: make(chan struct{}, maxOffers),
		open: open, work: work, beginClose: beginClose, abort: abort,
		inboxes: map[plan.Destination]*inbox{}, named: map[plan.Inbox]*inbox{},
		watched: map[plan.Inbox]plan.Destination{}, newWatch: make(chan struct{}, 1),
	}
}

// Close resigns from every inbox, and waits for the client's goroutines.
func (c *Client) Close() {
	c.mu.Lock()
	c.beginClose()
	c.mu.Unlock()
	impatience := time.AfterFunc(max(closeGrace, c.config.CloseGrace), func() { c.abort(transport.ErrClosed) })
	c.background.Wait()
	impatience.Stop()
	c.abort(transport.ErrClosed)
}

// spawn starts a goroutine that Close waits for, unless that has begun.
func (c *Client) spawn(work func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open.Err() != nil {
		return false
	}
	c.background.Go(work)
	return true
}

// report tells of a failure that no caller waits for.
func (c *Client) report(queue string, err error) {
	c.config.Logger.Error("Fault in dispatching keyed messages", err, watermill.LogFields{"queue": queue})
	c.config.Hooks.Error(observe.Error{Operation: observe.Dispatching, Queue: queue, Err: err})
}

// turn is a lock that is held across requests to the broker, and so must not be awaited for ever.
type turn chan struct{}

func newTurn() turn { return make(turn, 1) }

func (t turn) take(ctx context.Context, timeout time.Duration) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(timeout):
		return fmt.Errorf("%w (%s)", transport.ErrTimeout, timeout)
	}
}

func (t turn) give() { <-t }
