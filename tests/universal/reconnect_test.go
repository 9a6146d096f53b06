//go:build !race || uninstrumented

// The suite's reconnect test has a data race of its own. So `make test` keeps the
// race detector out of the suite's package, and says so with this file's tag.

package universal

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	suite "github.com/ThreeDotsLabs/watermill/pubsub/tests"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/dev/broker"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

// reconnectMessages is how many the suite's reconnect test publishes.
const reconnectMessages = 10_000

// Every Config and path takes a share of the messages, so that two restarts serve them all.
func TestUniversalReconnect(t *testing.T) {
	t.Parallel()
	env := brokertest.Private(t, broker.Options{QuickRelease: true})
	features := stockFeatures(false)
	features.RestartServiceCommand = restarter(t, env.Broker.Nodes[0])
	suite.TestReconnect(t, suite.TestContext{TestID: suite.NewTestID(), Features: features},
		func(t *testing.T) (message.Publisher, message.Subscriber) {
			var all everyWay
			for kind, configure := range configs {
				for name, p := range paths {
					pub, sub := constructor(env, configure, p)(t, "test")
					all.ways = append(all.ways, way{suffix: "/" + kind + "/" + name, pub: pub, sub: sub})
				}
			}
			l := &lastWord{Publisher: &all, done: make(chan struct{})}
			held, err := message.MessageTransformSubscriberDecorator(l.hold)(&all)
			require.NoError(t, err)
			return l, held
		})
}

// everyWay is one Pub/Sub made of several, which take the calls of Publish in turn.
type everyWay struct {
	ways  []way
	calls atomic.Int64
}

// way has a topic of its own, which ends in suffix.
type way struct {
	suffix string
	pub    message.Publisher
	sub    message.Subscriber
}

func (e *everyWay) Publish(topic string, messages ...*message.Message) error {
	w := e.ways[int(e.calls.Add(1))%len(e.ways)]
	return w.pub.Publish(topic+w.suffix, messages...)
}

func (e *everyWay) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	merged := make(chan *message.Message)
	var passing sync.WaitGroup
	for _, w := range e.ways {
		messages, err := w.sub.Subscribe(ctx, topic+w.suffix)
		if err != nil {
			return nil, err
		}
		passing.Go(func() {
			for msg := range messages {
				select {
				case merged <- msg:
				case <-msg.Context().Done():
				}
			}
		})
	}
	go func() {
		passing.Wait()
		close(merged)
	}()
	return merged, nil
}

func (e *everyWay) Close() error {
	var errs []error
	for _, w := range e.ways {
		errs = append(errs, w.pub.Close(), w.sub.Close())
	}
	return errors.Join(errs...)
}

// restarter returns a command that stops the broker and starts it again.
func restarter(t *testing.T, node *broker.Node) []string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var serving sync.WaitGroup
	serving.Go(func() {
		for range 2 { // The suite asks twice.
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			assert.NoError(t, node.Shutdown(context.Background()))
			assert.NoError(t, node.Start(context.Background()))
			_ = conn.Close()
		}
	})
	t.Cleanup(func() {
		if t.Failed() { // It may never ask.
			_ = listener.Close()
		}
		serving.Wait()
		_ = listener.Close()
	})
	return []string{os.Args[0], restartCommand, listener.Addr().String()}
}

// lastWord holds the last message back until every Publish has returned. The
// suite compares what it has received with what it has published the moment
// that message arrives, which can be before its confirm.
type lastWord struct {
	message.Publisher
	confirmed atomic.Int32
	done      chan struct{}
	seen      map[string]bool
}

func (l *lastWord) Publish(topic string, messages ...*message.Message) error {
	err := l.Publisher.Publish(topic, messages...)
	if err == nil && l.confirmed.Add(1) == reconnectMessages {
		time.AfterFunc(500*time.Millisecond, func() { close(l.done) })
	}
	return err
}

func (l *lastWord) hold(msg *message.Message) {
	if l.seen == nil {
		l.seen = map[string]bool{}
	}
	l.seen[msg.UUID] = true
	if len(l.seen) == reconnectMessages {
		select {
		case <-l.done:
		case <-time.After(brokertest.Patience):
		}
	}
}
