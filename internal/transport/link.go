package transport

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/wire"
)

const (
	// maxCalls bounds the requests under way, and so what piles up behind a
	// broker that does not answer.
	maxCalls = 64
	// closeGrace is how long the broker gets to agree to a close.
	closeGrace = 2 * time.Second
)

// Link is one live AMQP connection. It is never reused once lost, so what is
// known about a link, such as what was declared on it, can be keyed by it.
type Link struct {
	config Config
	uri    amqp091.URI
	sasl   []amqp091.Authentication
	amqp   *amqp091.Connection
	socket *socket
	alarm  atomic.Pointer[alarm]
	calls  chan struct{}
	pipes  pipes

	mu      sync.Mutex
	closed  bool
	workers sync.WaitGroup // all end when the connection does
}

type alarm struct {
	reason string
	lifted chan struct{}
}

func newLink(config Config, uri amqp091.URI, sasl []amqp091.Authentication) *Link {
	l := &Link{config: config, uri: uri, sasl: sasl, calls: make(chan struct{}, maxCalls)}
	l.pipes.init()
	return l
}

// Frame is how many bytes a message's headers and properties may take.
func (l *Link) Frame() int { return cmp.Or(max(l.amqp.Config.FrameSize, 0), wire.DefaultFrame) }

// Version is the broker's version, or "" if it does not say.
func (l *Link) Version() string {
	version, _ := l.amqp.Properties["version"].(string)
	return version
}

// AtLeast tells whether the broker's version is major.minor or later.
func (l *Link) AtLeast(major, minor int) bool {
	var hasMajor, hasMinor int
	_, _ = fmt.Sscanf(l.Version(), "%d.%d", &hasMajor, &hasMinor) // What cannot be read counts as 0.
	return hasMajor > major || hasMajor == major && hasMinor >= minor
}

// Major is the first number of the broker's version.
func (l *Link) Major() int {
	first, _, _ := strings.Cut(l.Version(), ".")
	major, _ := strconv.Atoi(first)
	return major
}

// Depth is how many messages a queue has for its consumers.
func (l *Link) Depth(ctx context.Context, queue string) (int, error) {
	var found amqp091.Queue
	err := l.Do(ctx, func(ch *amqp091.Channel) (err error) {
		found, err = ch.QueueDeclarePassive(queue, true, false, false, false, nil)
		return err
	})
	switch {
	case Code(err) == amqp091.NotFound:
		return 0, fmt.Errorf("queue %q is %w: %w", queue, ErrMissing, err)
	case err != nil:
		return 0, err
	}
	return found.Messages, nil
}

// Do runs use on a channel of its own, which a refusal cannot take from
// anyone else. If Do fails, use may still be running.
func (l *Link) Do(ctx context.Context, use func(*amqp091.Channel) error) error {
	return l.Call(ctx, func() error {
		ch, err := l.amqp.Channel()
		if err != nil {
			return err
		}
		closed := ch.NotifyClose(make(chan *amqp091.Error, 1))
		err = use(ch)
		_ = ch.Close()
		if reason := <-closed; reason != nil && Code(err) == 0 {
			return reason // The answer to a no-wait request.
		}
		return err
	})
}

// Open returns a channel that setup has prepared. The caller ends it with Finish.
func (l *Link) Open(ctx context.Context, setup func(*amqp091.Channel) error) (*amqp091.Channel, error) {
	var (
		ch      *amqp091.Channel
		decided atomic.Bool // by whichever comes first: the channel, or the caller giving up
	)
	err := l.Call(ctx, func() (err error) {
		if ch, err = l.amqp.Channel(); err != nil {
			return err
		}
		if err = setup(ch); err != nil || decided.Swap(true) {
			_ = ch.Close()
		}
		return err
	})
	if err != nil && !decided.Swap(true) {
		return nil, err
	}
	return ch, nil
}

// Finish runs last and closes the channel, waiting a short while at most.
func (l *Link) Finish(ch *amqp091.Channel, last func()) {
	done := make(chan struct{})
	if l.spawn(func() {
		defer close(done)
		last()
		_ = ch.Close()
	}) {
		select {
		case <-done:
		case <-time.After(closeGrace):
		}
	}
}

// Call bounds a request to the broker, which amqp091 would await for ever.
// If Call fails, request may still be running.
func (l *Link) Call(ctx context.Context, request func() error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	w := l.newWaiter(ctx)
	defer w.stop()
	if err := w.acquire(l.calls); err != nil {
		return err
	}
	var result error
	done := make(chan struct{})
	if !l.spawn(func() {
		defer close(done)
		result = request()
		<-l.calls
	}) {
		return ErrNotConnected
	}
	if err := w.wait(done); err != nil {
		return err
	}
	return l.explain(result)
}

// explain marks an error that comes of a lost connection.
func (l *Link) explain(err error) error {
	if err != nil && l.amqp.IsClosed() {
		return fmt.Errorf("%w: %w", ErrNotConnected, err)
	}
	return err
}

func (l *Link) spawn(work func()) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed {
		l.workers.Go(work)
	}
	return !l.closed
}

func (l *Link) block(blocking amqp091.Blocking) {
	var next *alarm
	if blocking.Active {
		next = &alarm{reason: blocking.Reason, lifted: make(chan struct{})}
	}
	if last := l.alarm.Swap(next); last != nil {
		close(last.lifted)
	}
}

func (l *Link) close() {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	if l.alarm.Load() == nil { // A blocked connection would not read the request.
		impatience := time.AfterFunc(closeGrace, func() { _ = l.socket.Close() })
		_ = l.amqp.Close()
		impatience.Stop()
	}
	_ = l.socket.Close()
	<-l.socket.done
	l.block(amqp091.Blocking{})
	l.workers.Wait()
}
