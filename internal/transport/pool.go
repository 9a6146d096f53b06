package transport

import (
	"context"
	"hash/fnv"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// sharedChannels spreads exchanges over channels, so that a refusal on one
	// exchange seldom makes callers of another send again.
	sharedChannels = 64
	// privateChannels bounds the calls that have a publishing channel to themselves.
	privateChannels = 128
	// idleRequestChannels is how many channels stay open between requests.
	idleRequestChannels = 4
)

// pool owns the channels of a link that outlive a call. A shared one carries many
// calls' messages at once. Any other has one user at a time, and is idle in between.
type pool struct {
	shared   []sharedChannel
	borrowed *Lock // held for each private publishing channel in use

	mu   sync.Mutex
	idle map[channelKind][]*channel
}

// sharedChannel is the place of the channel for some exchanges.
type sharedChannel struct {
	current atomic.Pointer[channel]
	opening *Lock // held while current is replaced
}

func newPool(b budget) *pool {
	p := &pool{shared: make([]sharedChannel, b.shared), borrowed: NewSharedLock(b.private), idle: map[channelKind][]*channel{}}
	for i := range p.shared {
		p.shared[i].opening = NewLock()
	}
	return p
}

// takeIdle returns nil if there is no such channel.
func (p *pool) takeIdle(kind channelKind) *channel {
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

func (p *pool) takeAllIdle() (all []*channel) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, channels := range p.idle {
		all = append(all, channels...)
	}
	clear(p.idle)
	return all
}

// putIdle returns false if the pool has enough. The caller then closes the channel.
func (p *pool) putIdle(c *channel) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.kind == requesting && len(p.idle[requesting]) >= idleRequestChannels {
		return false
	}
	p.idle[c.kind] = append(p.idle[c.kind], c)
	return true
}

// sharedChannel returns the channel for an exchange, which it opens or replaces if need be.
func (l *Link) sharedChannel(ctx context.Context, exchange string) (*channel, error) {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(exchange))
	shared := &l.pool.shared[hash.Sum32()%uint32(len(l.pool.shared))]
	if c := shared.current.Load(); c.usable() {
		return c, nil
	}
	if err := shared.opening.Acquire(ctx, l); err != nil {
		return nil, err
	}
	defer shared.opening.Release()
	old := shared.current.Load()
	if old.usable() {
		return old, nil
	}
	if old != nil {
		l.workers.Go(func() { l.retire(old) })
	}
	c, err := l.openChannel(ctx, confirming)
	shared.current.Store(c)
	return c, err
}

// retire closes a shared channel once no call awaits confirms on it. The first
// pause is for a call that has just found it usable.
func (l *Link) retire(c *channel) {
	for Sleep(l.workers.Context(), time.Second) {
		if c.sharers.Load() == 0 {
			_ = c.amqp.Close()
			return
		}
	}
}

// borrow returns a publishing channel that no one else uses until giveBack.
func (l *Link) borrow(ctx context.Context, kind channelKind) (*channel, error) {
	if err := l.pool.borrowed.Acquire(ctx, l); err != nil {
		return nil, err
	}
	if c := l.pool.takeIdle(kind); c != nil {
		return c, nil
	}
	c, err := l.openChannel(ctx, kind)
	if err != nil {
		l.pool.borrowed.Release()
	}
	return c, err
}

// giveBack closes a channel that is not clean, since late answers may be on their way.
func (l *Link) giveBack(c *channel, clean bool) {
	closeIt := func() {
		_ = c.amqp.Close()
		l.pool.borrowed.Release()
	}
	if clean && l.pool.putIdle(c) || !l.workers.Go(closeIt) {
		l.pool.borrowed.Release()
	}
}
