// Package inboxes is the callers' side of keyed messages on RabbitMQ. A [Client]
// writes requests to inboxes and hears the answers. It also stands for election
// as the dispatcher of each inbox that it uses, through package election.
//
// The requests of one call keep their order, and a call returns only once the
// broker has confirmed them. So a request that is made after another has
// returned stands behind it in the inbox, whichever process makes it.
package inboxes

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millpond-go/millpond/internal/background"
	"github.com/millpond-go/millpond/internal/dispatcher/election"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/observe"
)

// closeGrace is how long Close lets requests that are being sent go on.
const closeGrace = time.Second

// Config is what a Client needs. It owns neither the ladder nor its connection.
type Config struct {
	election.Config
	// WithoutDispatching never stands for election.
	WithoutDispatching bool
}

// Client is one program's way to the inboxes of a prefix. It makes no request until it is
// used, and is safe for concurrent use. It owns its candidates, and the goroutines
// that send bundles, hear answers and watch for inboxes.
type Client struct {
	config     Config
	conn       *transport.Conn
	prefix     plan.Prefix
	candidates *election.Candidates
	answers    answers
	watcher    watcher
	// probedOn is the connection on which the exchange for probes is known to exist.
	probedOn atomic.Pointer[transport.Link]

	// workers' context ends when Close begins, and sending a little later.
	workers     *background.Group
	sending     context.Context
	stopSending context.CancelCauseFunc

	mu sync.Mutex
	// byOwner caches byName, since working a name out takes a hash.
	byOwner map[plan.Destination]*inbox
	byName  map[plan.Inbox]*inbox
}

// New returns a client, which the caller closes before its ladder.
func New(config Config) *Client {
	if config.Logger == nil {
		config.Logger = watermill.NopLogger{}
	}
	config.Hooks = observe.Join(config.Hooks)
	sending, stopSending := context.WithCancelCause(context.Background())
	c := &Client{
		config: config, conn: config.Ladder.Conn(), prefix: config.Ladder.Prefix,
		answers: answers{opening: transport.NewLock(), expected: map[uint64]*pendingBundle{}},
		watcher: watcher{added: make(chan struct{}, 1), watched: map[plan.Inbox]plan.Destination{}},
		workers: background.NewGroup(context.Background()), sending: sending, stopSending: stopSending,
		byOwner: map[plan.Destination]*inbox{}, byName: map[plan.Inbox]*inbox{},
	}
	c.candidates = election.New(config.Config, c.answers.deliver)
	return c
}

// Close resigns from every inbox, and waits for the client's goroutines.
func (c *Client) Close() {
	c.workers.Stop()
	cutOff := time.AfterFunc(closeGrace, func() { c.stopSending(transport.ErrClosed) })
	c.candidates.Close()
	c.workers.Close()
	cutOff.Stop()
	c.stopSending(transport.ErrClosed)
}

// inboxOf returns the client's one inbox for a destination.
func (c *Client) inboxOf(to plan.Destination) *inbox {
	c.mu.Lock()
	in := c.byOwner[to.Owner()]
	c.mu.Unlock()
	if in != nil {
		return in
	}
	in = c.inboxNamed(c.prefix.InboxOf(to), to)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.byOwner[to.Owner()] = in
	return in
}

func (c *Client) inboxNamed(name plan.Inbox, sample plan.Destination) *inbox {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byName[name] == nil {
		c.byName[name] = &inbox{Inbox: name, client: c, sample: sample, providing: transport.NewLock()}
	}
	return c.byName[name]
}
