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
	// sharedPipes spreads exchanges over channels, so that a refusal on one
	// exchange seldom makes callers of another send again.
	sharedPipes = 64
	// privatePipes bounds the calls that have a channel to themselves.
	privatePipes = 128
)

// pipe is a long-lived publishing channel, with confirms or transactions.
type pipe struct {
	ch     *amqp091.Channel
	tx     bool
	opened time.Time
	// rejected is set once the broker has nacked a message on this channel.
	rejected atomic.Bool
	// last is the latest returned message. Each return is a new pointer.
	last   atomic.Pointer[address]
	synced chan struct{}
	done   chan struct{} // closed once the channel is, and reason is set
	reason error
}

type address struct{ exchange, key string }

// lastReturn covers every message confirmed so far: amqp091 hands a return to
// watch before it reads the confirm that follows.
func (p *pipe) lastReturn() *address {
	<-p.synced
	return p.last.Load()
}

type pipes struct {
	shared [sharedPipes]struct {
		pipe    atomic.Pointer[pipe]
		opening chan struct{}
	}
	borrowed chan struct{}

	mu   sync.Mutex
	idle map[bool][]*pipe // by tx
}

func (p *pipes) init() {
	for i := range p.shared {
		p.shared[i].opening = make(chan struct{}, 1)
	}
	p.borrowed, p.idle = make(chan struct{}, privatePipes), map[bool][]*pipe{}
}

func (l *Link) openPipe(w *waiter, tx bool) (*pipe, error) {
	ch, err := l.Open(w.ctx, func(ch *amqp091.Channel) error {
		if tx {
			return ch.Tx()
		}
		return ch.Confirm(false)
	})
	if err != nil {
		return nil, err
	}
	p := &pipe{ch: ch, tx: tx, opened: time.Now(), synced: make(chan struct{}), done: make(chan struct{})}
	returned := ch.NotifyReturn(make(chan amqp091.Return))
	closed := ch.NotifyClose(make(chan *amqp091.Error, 1))
	if !l.spawn(func() { p.watch(returned, closed) }) {
		return nil, ErrNotConnected
	}
	return p, nil
}

func (p *pipe) watch(returned <-chan amqp091.Return, closed <-chan *amqp091.Error) {
	defer close(p.done)
	defer close(p.synced)
	for {
		select {
		case r, open := <-returned:
			if !open {
				p.reason = cmp.Or(<-closed, amqp091.ErrClosed)
				return
			}
			p.last.Store(&address{r.Exchange, r.RoutingKey})
		case p.synced <- struct{}{}:
		}
	}
}

func (l *Link) sharedPipe(w *waiter, exchange string) (*pipe, error) {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(exchange))
	slot := &l.pipes.shared[hash.Sum32()%sharedPipes]
	if p := slot.pipe.Load(); p.usable() {
		return p, nil
	}
	if err := w.acquire(slot.opening); err != nil {
		return nil, err
	}
	defer func() { <-slot.opening }()
	old := slot.pipe.Load()
	if old.usable() {
		return old, nil
	}
	p, err := l.openPipe(w, false)
	if slot.pipe.Store(p); old != nil {
		l.spawn(func() { // Other calls may still await confirms on it.
			select {
			case <-time.After(l.config.Timeout):
				_ = old.ch.Close()
			case <-old.done:
			}
		})
	}
	return p, err
}

// usable retires a channel that was rejected. A full quorum queue marks the
// channel, and never clears the mark if its limit is then removed.
func (p *pipe) usable() bool {
	return p != nil && !p.ch.IsClosed() && (!p.rejected.Load() || time.Since(p.opened) < time.Second)
}

// borrow returns a pipe that no one else uses until giveBack.
func (l *Link) borrow(w *waiter, tx bool) (*pipe, error) {
	if err := w.acquire(l.pipes.borrowed); err != nil {
		return nil, err
	}
	if p := l.pipes.popIdle(tx); p != nil {
		return p, nil
	}
	p, err := l.openPipe(w, tx)
	if err != nil {
		<-l.pipes.borrowed
	}
	return p, err
}

func (p *pipes) popIdle(tx bool) *pipe {
	p.mu.Lock()
	defer p.mu.Unlock()
	for n := len(p.idle[tx]); n > 0; n-- {
		last := p.idle[tx][n-1]
		if p.idle[tx] = p.idle[tx][:n-1]; !last.ch.IsClosed() {
			return last
		}
	}
	return nil
}

// giveBack closes a pipe that is not clean, since late answers may be on their way.
func (l *Link) giveBack(p *pipe, clean bool) {
	if !clean && l.spawn(func() { _ = p.ch.Close(); <-l.pipes.borrowed }) {
		return
	}
	l.pipes.mu.Lock()
	l.pipes.idle[p.tx] = append(l.pipes.idle[p.tx], p)
	l.pipes.mu.Unlock()
	<-l.pipes.borrowed
}
