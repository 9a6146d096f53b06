package transport

import (
	"cmp"
	"hash/fnv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

const (
	// sharedChannels spreads exchanges over channels, so that a refusal on one
	// exchange seldom makes callers of another send again.
	sharedChannels = 64
	// privateChannels bounds the calls that have a channel to themselves.
	privateChannels = 128
)

// channelKind is what a publishing channel is for.
type channelKind uint8

const (
	confirming channelKind = iota
	transacting
	// offering has confirms too. It outlives a rejection, so no Send may use it.
	offering
)

// channel is a long-lived publishing channel, with confirms or transactions. It
// owns the goroutine that watches it, which ends when the channel closes.
type channel struct {
	amqp   *amqp091.Channel
	kind   channelKind
	opened time.Time
	// rejected is set once the broker has nacked a message on this channel.
	rejected atomic.Bool
	// lastReturn is the end of the list of returned messages. It is never nil.
	lastReturn atomic.Pointer[returned]
	synced     chan struct{} // yields whenever the watcher has no return in hand
	done       chan struct{} // closed once the channel is, and reason is set
	reason     error
}

func (l *Link) openChannel(w *waiter, kind channelKind) (*channel, error) {
	ch, err := l.Open(w.ctx, func(ch *amqp091.Channel) error {
		if kind == transacting {
			return ch.Tx()
		}
		return ch.Confirm(false)
	})
	if err != nil {
		return nil, err
	}
	c := &channel{amqp: ch, kind: kind, opened: time.Now(), synced: make(chan struct{}), done: make(chan struct{})}
	c.lastReturn.Store(&returned{})
	returns := ch.NotifyReturn(make(chan amqp091.Return))
	closed := ch.NotifyClose(make(chan *amqp091.Error, 1))
	if !l.workers.Go(func() { c.watch(returns, closed) }) {
		return nil, ErrNotConnected
	}
	return c, nil
}

func (c *channel) watch(returns <-chan amqp091.Return, closed <-chan *amqp091.Error) {
	defer close(c.done)
	defer close(c.synced)
	for {
		select {
		case r, open := <-returns:
			if !open {
				c.reason = cmp.Or(<-closed, amqp091.ErrClosed)
				return
			}
			c.lastReturn.Store(c.lastReturn.Load().append(r))
		case c.synced <- struct{}{}:
		}
	}
}

// awaitReturns returns once the list covers every message confirmed so far:
// amqp091 hands a return to watch before it reads the confirm that follows.
func (c *channel) awaitReturns() { <-c.synced }

// usable retires a channel that was rejected. A full quorum queue marks the
// channel, and never clears the mark if its limit is then removed.
func (c *channel) usable() bool {
	return c != nil && !c.amqp.IsClosed() && (!c.rejected.Load() || time.Since(c.opened) < time.Second)
}

// publishChannels owns the publishing channels of a link.
type publishChannels struct {
	shared   [sharedChannels]sharedChannel
	borrowed *Lock // held for each private channel in use

	mu   sync.Mutex
	idle map[channelKind][]*channel // private ones
}

type sharedChannel struct {
	current atomic.Pointer[channel]
	opening *Lock // held while current is replaced
}

func newPublishChannels() *publishChannels {
	p := &publishChannels{borrowed: NewSharedLock(privateChannels), idle: map[channelKind][]*channel{}}
	for i := range p.shared {
		p.shared[i].opening = NewLock()
	}
	return p
}

func (l *Link) sharedChannel(w *waiter, exchange string) (*channel, error) {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(exchange))
	shared := &l.publishing.shared[hash.Sum32()%sharedChannels]
	if c := shared.current.Load(); c.usable() {
		return c, nil
	}
	if err := shared.opening.Acquire(w.ctx, l); err != nil {
		return nil, err
	}
	defer shared.opening.Release()
	old := shared.current.Load()
	if old.usable() {
		return old, nil
	}
	c, err := l.openChannel(w, confirming)
	shared.current.Store(c)
	if old != nil {
		l.workers.Go(func() { // Other calls may still await confirms on it.
			select {
			case <-time.After(l.config.Timeout):
				_ = old.amqp.Close()
			case <-old.done:
			}
		})
	}
	return c, err
}

// borrow returns a channel that no one else uses until giveBack.
func (l *Link) borrow(w *waiter, kind channelKind) (*channel, error) {
	if err := l.publishing.borrowed.Acquire(w.ctx, l); err != nil {
		return nil, err
	}
	if c := l.publishing.popIdle(kind); c != nil {
		return c, nil
	}
	c, err := l.openChannel(w, kind)
	if err != nil {
		l.publishing.borrowed.Release()
	}
	return c, err
}

func (p *publishChannels) popIdle(kind channelKind) *channel {
	p.mu.Lock()
	defer p.mu.Unlock()
	for n := len(p.idle[kind]); n > 0; n-- {
		last := p.idle[kind][n-1]
		p.idle[kind] = p.idle[kind][:n-1]
		if !last.amqp.IsClosed() {
			return last
		}
	}
	return nil
}

// giveBack closes a channel that is not clean, since late answers may be on their way.
func (l *Link) giveBack(c *channel, clean bool) {
	if !clean {
		closing := l.workers.Go(func() {
			_ = c.amqp.Close()
			l.publishing.borrowed.Release()
		})
		if closing {
			return
		}
	}
	l.publishing.mu.Lock()
	l.publishing.idle[c.kind] = append(l.publishing.idle[c.kind], c)
	l.publishing.mu.Unlock()
	l.publishing.borrowed.Release()
}
