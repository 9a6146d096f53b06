package tests

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/keyed"
	sched "github.com/millpond-go/millpond/schedule"
)

// These tests step in at exact points of a move or an export, by what it is about to send.

// watchedConn shows each write to a function first, which may refuse it.
type watchedConn struct {
	net.Conn
	allows func(written []byte) bool
}

func (c watchedConn) Write(p []byte) (int, error) {
	if !c.allows(p) {
		return 0, errBoom
	}
	return c.Conn.Write(p)
}

func (s site) watched(allows func(written []byte) bool) site {
	dial := func(network, address string) (net.Conn, error) {
		conn, err := net.Dial(network, address)
		return watchedConn{conn, allows}, err
	}
	return siteVia(s.t, s.Env, amqp.ConnectionConfig{AmqpURI: s.URL, AmqpConfig: &amqp091.Config{Dial: dial}})
}

// killMove runs a move that ends once the target has a page of keys, and before the source has removed them.
func (s site) killMove(target site) {
	s.t.Helper()
	var (
		killed atomic.Bool
		source site
	)
	source = s.watched(func(written []byte) bool {
		if bytes.Contains(written, []byte(string(keyed.Remove)+"\x06orders")) && !killed.Swap(true) {
			go source.admin.Close()
		}
		return !killed.Load()
	})
	_, err := source.admin.Migrate(s.t.Context(), target.admin, admin.MigrateParams{})
	require.Error(s.t, err)
	require.True(s.t, killed.Load(), err)
}

func TestNothingCancelledAfterAKilledMoveIsRevived(t *testing.T) {
	blue, green := blueAndGreen(t, "orders")
	onBlue, onGreen := blue.pub(blue.queues()), green.pub(green.queues())
	require.NoError(t, onBlue.Publish("orders",
		ruled("a", 2*day, sched.Latest("kept")), ruled("b", 2*day, sched.Latest("on blue")), ruled("c", 2*day, sched.Latest("on green"))))
	want := blue.entries()["kept"]
	blue.killMove(green)
	require.Len(t, green.entries(), 3)
	require.True(t, cancelKey(t, onBlue, "orders", "on blue"))
	require.True(t, cancelKey(t, onGreen, "orders", "on green"))

	blue.moveTo(green)
	assert.Equal(t, map[string]sched.Entry{"kept": want}, green.entries())
	assert.Empty(t, blue.entries())
}

func TestALineRunsOnceAndInOrderAfterAKilledMove(t *testing.T) {
	blue, green := blueAndGreen(t, "orders")
	line, order := stalledLine("k", 5)
	blue.store(blue.queues(), "orders", line)
	blue.killMove(green)

	// Another dispatcher takes over on the source, and starts nothing of the line either.
	onBlue := subscribe(t, blue.sub(blue.queues()), "orders")
	_, err := blue.pub(blue.queues()).Move(t.Context(), "orders", "k", time.Now())
	require.ErrorIs(t, err, sched.ErrNotKept)
	onGreen := subscribe(t, green.sub(green.queues()), "orders")
	green.fire("k")

	blue.moveTo(green)
	assert.Equal(t, order, ackedUUIDs(t, onGreen, len(order)))
	none(t, onGreen)
	assert.Empty(t, onBlue)
	assert.Empty(t, blue.entries())
}

func TestALineThatIsCancelledOnItsWayNeverStarts(t *testing.T) {
	blue, green := blueAndGreen(t, "orders")
	pub := blue.pub(blue.queues())
	onGreen := subscribe(t, green.sub(green.queues()), "orders")
	blue.deleteQueue("orders")
	require.NoError(t, pub.Publish("orders", ruled("due", 10*ms, sched.InOrder("k"))))
	blue.Eventually("it is held", func() bool { return blue.entries()["k"].State == sched.Held })

	var cancelled atomic.Bool
	target := green.watched(func(written []byte) bool {
		if bytes.Contains(written, []byte("payload of due")) && !cancelled.Load() {
			found, err := pub.Cancel(t.Context(), "orders", "k")
			cancelled.Store(found && err == nil)
		}
		return true
	})
	blue.Eventually("a run finds it between two tries", func() bool {
		_, err := blue.admin.Migrate(t.Context(), target.admin, admin.MigrateParams{})
		return err == nil
	})
	require.True(t, cancelled.Load())
	assert.Empty(t, green.entries())
	none(t, onGreen)
}

func TestAnExportHasAMessageThatPassesItsDispatcherMeanwhile(t *testing.T) {
	blue, _ := blueAndGreen(t)
	require.NoError(t, blue.sub(millpond.NewTopicConfig(blue.URL, "events", "g")).SubscribeInitialize("#"))
	pub := blue.pub(millpond.NewTopicConfig(blue.URL, "events", ""), millpond.WithMaxDestinations(1))
	require.NoError(t, pub.Publish("with a lane", delayed("plain", 2*day)))
	require.NoError(t, pub.Publish("beyond the budget", delayed("passing", 2*day)))
	const rung = "millpond.v1.rung.1d"
	blue.AwaitReady(rung, 1)
	ch := blue.Channel()
	carrier, _, err := ch.Get(rung, true)
	require.NoError(t, err)
	blue.store(millpond.NewTopicConfig(blue.URL, "events", ""), "with a lane", []*message.Message{delayed("short", 23*time.Hour)}, millpond.WithoutNativeDelay())

	// The carrier comes back to its rung only when the export has gone on to a shorter one.
	comeBack := sync.OnceFunc(func() {
		blue.rawPublish("", rung, amqp091.Publishing{Type: carrier.Type, Headers: carrier.Headers, Body: carrier.Body})
	})
	source := blue.watched(func(written []byte) bool {
		if bytes.Contains(written, []byte("payload of short")) {
			comeBack()
		}
		return true
	})
	assert.Contains(t, source.waiting(), "passing")
}
