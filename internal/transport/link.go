package transport

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/background"
)

const (
	// maxCalls bounds the requests under way, and so what piles up behind a
	// broker that does not answer.
	maxCalls = 64
	// closeGrace is how long the broker gets to agree to a close.
	closeGrace = 2 * time.Second
	// largestFrame stands in where the broker sets no limit. It is RabbitMQ's default.
	largestFrame = 128 << 10
)

// Link is one live AMQP connection. It is never reused once lost, so what is
// known about a link, such as what was declared on it, can be keyed by it.
// It owns its socket, its channels, its extra connections and the side connection of Renew.
type Link struct {
	config  Config
	address string
	uri     amqp091.URI
	sasl    []amqp091.Authentication
	amqp    *amqp091.Connection
	socket  *socket
	alarm   atomic.Pointer[alarm]
	calls   *Lock // held by each request under way
	pool    *pool
	renewer *renewer
	values  sync.Map // by *PerLink

	budget           budget
	consumerChannels atomic.Int32 // those that are open, or being opened
	extra            extraLinks

	// These tell watchNode how the node is doing. lastConfirm is in Unix nanoseconds.
	lastConfirm atomic.Int64
	stalled     chan struct{}
	mayNotProbe atomic.Bool

	// workers is stopped when the link is lost or closed. All of them end with the connection.
	workers *background.Group
}

// alarm is the broker blocking publishers, for want of memory or disk.
type alarm struct {
	reason string
	lifted chan struct{}
}

func newLink(config Config, address string, uri amqp091.URI, sasl []amqp091.Authentication) *Link {
	return &Link{
		config: config, address: address, uri: uri, sasl: sasl,
		calls: NewSharedLock(maxCalls), extra: extraLinks{lock: NewLock()}, stalled: make(chan struct{}, 1),
		renewer: &renewer{lock: NewLock()}, workers: background.NewGroup(context.Background()),
	}
}

// PerLink holds one value for each link, which goes when the link does.
type PerLink[T any] struct {
	// New makes the value. If it is nil, the value starts as a zero T.
	New func() *T
}

// Of returns the link's value.
func (p *PerLink[T]) Of(link *Link) *T { return p.in(&link.values) }

// Reset discards the link's value, so that Of makes a new one. An owner that ends
// before the link does calls it to free the memory. The link may be nil.
func (p *PerLink[T]) Reset(link *Link) {
	if link != nil {
		link.values.Delete(p)
	}
}

// PerConn holds one value for all the links that a Conn makes in turn.
type PerConn[T any] PerLink[T]

// Of returns the value of the link's Conn.
func (p *PerConn[T]) Of(link *Link) *T { return (*PerLink[T])(p).in(link.config.values) }

func (p *PerLink[T]) in(values *sync.Map) *T {
	if value, found := values.Load(p); found {
		return value.(*T)
	}
	fresh := new(T)
	if p.New != nil {
		fresh = p.New()
	}
	value, _ := values.LoadOrStore(p, fresh)
	return value.(*T)
}

// Timeout is the bound on each wait for the broker.
func (l *Link) Timeout() time.Duration { return l.config.Timeout }

// Frame is how many bytes a message's headers and properties may take.
func (l *Link) Frame() int { return cmp.Or(max(l.amqp.Config.FrameSize, 0), largestFrame) }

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

// explain marks an error that comes of a lost connection.
func (l *Link) explain(err error) error {
	if err != nil && l.amqp.IsClosed() {
		return fmt.Errorf("%w: %w", ErrNotConnected, err)
	}
	return err
}

// wait returns when done is closed. Each wait has the full timeout, so a long
// operation fails when the broker stops making progress, and not because it is long.
func (l *Link) wait(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	default:
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(l.Timeout()):
		return l.timeoutError()
	}
}

// timeoutError is for a wait that took the whole timeout. It names an alarm, the usual cause.
func (l *Link) timeoutError() error {
	if alarm := l.alarm.Load(); alarm != nil {
		return fmt.Errorf("%w (%s): it blocks publishers during an alarm: %s", ErrTimeout, l.Timeout(), alarm.reason)
	}
	return fmt.Errorf("%w (%s)", ErrTimeout, l.Timeout())
}

// block notes the start or the end of an alarm.
func (l *Link) block(blocking amqp091.Blocking) {
	var next *alarm
	if blocking.Active {
		next = &alarm{reason: blocking.Reason, lifted: make(chan struct{})}
	}
	last := l.alarm.Swap(next)
	if last != nil {
		close(last.lifted)
	}
}

// close ends the connection in bounded time, and waits for its goroutines.
func (l *Link) close() {
	l.workers.Stop()
	l.renewer.disconnectIfIdle(l)
	if l.alarm.Load() == nil { // A blocked connection would not read the request.
		closeWithin(closeGrace, l.socket, func() { _ = l.amqp.Close() })
	}
	_ = l.socket.Close()
	<-l.socket.done
	l.block(amqp091.Blocking{})
	l.workers.Close()
}
