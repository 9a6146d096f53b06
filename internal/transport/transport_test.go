package transport

import (
	"context"
	"io"
	"net"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestABadURLIsRefusedWithoutItsPassword(t *testing.T) {
	for _, address := range []string{"amqp://user:se/cret@host/", "amqp://user:1#cret@host/", "http://user:secret@host", "amqp://user:se cret@host"} {
		_, err := ParseURL(address)
		require.Error(t, err, address)
		assert.NotContains(t, err.Error(), "cret")
	}
	uri, err := ParseURL(" amqp://user:se%2Fcret@host/v\n")
	require.NoError(t, err)
	assert.Equal(t, "se/cret", uri.Password)
}

func TestAReturnIsBlamedOnlyOnItsOwnMessage(t *testing.T) {
	message := func(key, uuid, body string) *Message {
		headers := amqp091.Table{amqp.DefaultMessageUUIDHeaderKey: uuid}
		return &Message{Key: key, Publishing: amqp091.Publishing{Headers: headers, Body: []byte(body)}}
	}
	returnOf := func(m *Message) amqp091.Return {
		return amqp091.Return{RoutingKey: m.Key, Headers: m.Headers, Body: m.Body}
	}
	earlier := message("q", "0", "body")
	guilty := message("q", "1", "body")
	before := (&returned{}).append(returnOf(earlier))
	assert.Empty(t, before.later())
	before.append(returnOf(guilty))

	later := before.later()
	assert.True(t, later[guilty.fingerprint()])
	for _, innocent := range []*Message{earlier, message("other", "1", "body"), message("q", "2", "body"), message("q", "1", "other")} {
		assert.False(t, later[innocent.fingerprint()])
	}
}

func TestWritesNeverBlockAndPublishersWaitUntilThereIsRoom(t *testing.T) {
	near, far := net.Pipe()
	s := newSocket(near)
	const writes = 3
	for range writes {
		_, err := s.Write(make([]byte, highWater+1))
		require.NoError(t, err)
		time.Sleep(10 * time.Millisecond)
	}
	room := s.full()
	require.NotNil(t, room)

	_, err := io.CopyN(io.Discard, far, writes*(highWater+1))
	require.NoError(t, err)
	<-room
	require.NoError(t, s.Close())
	<-s.done
	_, err = s.Write([]byte{0})
	assert.ErrorIs(t, err, net.ErrClosed)
}

func TestAWaitEndsWithItsCauseAndNamesAnAlarm(t *testing.T) {
	link := newLink(Config{Timeout: 10 * time.Millisecond}, "", amqp091.URI{}, nil)
	taken := NewLock()
	require.True(t, taken.TryAcquire())
	assert.ErrorIs(t, taken.Acquire(t.Context(), link), ErrTimeout)

	link.block(amqp091.Blocking{Active: true, Reason: "low on memory"})
	assert.ErrorContains(t, taken.Acquire(t.Context(), link), "low on memory")

	link.config.Timeout = time.Hour
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(ErrClosed)
	assert.ErrorIs(t, taken.Acquire(ctx, link), ErrClosed)

	time.AfterFunc(time.Millisecond, link.workers.Stop)
	assert.ErrorIs(t, taken.Acquire(t.Context(), link), ErrNotConnected)
}

func TestEachLinkHasItsOwnValue(t *testing.T) {
	counts := PerLink[int]{New: func() *int { return new(int) }}
	first := &Link{}
	*counts.Of(first) = 1
	assert.Equal(t, 1, *counts.Of(first))
	assert.Zero(t, *counts.Of(&Link{}))
}

func TestVersionsAreComparedAsNumbers(t *testing.T) {
	for version, want := range map[string]bool{"4.3.0": true, "4.10.1": true, "5.0.0-rc.1": true, "4.2.9": false, "3.13.7": false, "": false} {
		link := &Link{amqp: &amqp091.Connection{Properties: amqp091.Table{"version": version}}}
		assert.Equal(t, want, link.AtLeast(4, 3), version)
	}
}
