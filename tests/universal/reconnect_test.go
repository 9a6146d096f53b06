//go:build !race

// The suite's reconnect test has a data race of its own, so `make test` runs
// this file in a pass without the race detector.

package universal

import (
	"context"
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

func TestUniversalReconnect(t *testing.T) {
	env := brokertest.Private(t, broker.Options{QuickRelease: true})
	for kind, configure := range configs {
		for name, p := range paths {
			t.Run(kind+"/"+name, func(t *testing.T) {
				features := stockFeatures(kind == "pubsub")
				features.RestartServiceCommand = restarter(t, env.Broker.Nodes[0])
				suite.TestReconnect(t, suite.TestContext{TestID: suite.NewTestID(), Features: features},
					func(t *testing.T) (message.Publisher, message.Subscriber) {
						pub, sub := constructor(env, configure, p)(t, "test")
						l := &lastWord{Publisher: pub, done: make(chan struct{})}
						held, err := message.MessageTransformSubscriberDecorator(l.hold)(sub)
						require.NoError(t, err)
						return l, held
					})
			})
		}
	}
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
		time.AfterFunc(brokertest.Patience, func() { _ = listener.Close() })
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
