package election

import (
	"bytes"
	"context"
	"sync/atomic"
	"testing"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func noPause(work func()) { work() }

func TestABacklogOfLargeMessagesTakesBoundedMemoryAndKeepsItsOrder(t *testing.T) {
	const messages, large = 60, 1 << 20
	body := func(i int) []byte { return bytes.Repeat([]byte{byte(i)}, 1+i%2*large) }
	var inMemory atomic.Int64
	b := newBuffer(&inMemory, noPause)
	in := make(chan amqp091.Delivery)
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- b.run(ctx, in) }()
	for i := range messages {
		in <- amqp091.Delivery{Body: body(i)}
	}
	for i := range messages - 5 {
		require.Less(t, inMemory.Load(), int64(maxBuffered+3*large))
		require.True(t, bytes.Equal(body(i), (<-b.out).Body), "message %d", i)
	}
	cancel()
	assert.NoError(t, <-ended)
	assert.Zero(t, inMemory.Load())
}

func TestALongBacklogTakesNoMoreDiskThanTheMessagesThatWait(t *testing.T) {
	const prefetch, large = 8, 1 << 20
	var inMemory atomic.Int64
	inMemory.Store(2 * maxBuffered) // Other inboxes have it all.
	b := newBuffer(&inMemory, noPause)
	defer b.close()
	files := map[*bodyFile]bool{}
	for i := range 4 * maxFileSize / large {
		b.add(amqp091.Delivery{Body: bytes.Repeat([]byte{byte(i)}, large)})
		if i < prefetch {
			continue
		}
		require.NoError(t, b.load(&b.waiting[0]))
		require.EqualValues(t, i-prefetch, b.waiting[0].Body[0])
		b.waiting = b.waiting[1:]

		files[b.file] = true
		var onDisk int64
		for file := range files {
			if info, err := file.Stat(); err == nil { // It fails once the file is closed.
				onDisk += info.Size()
			}
		}
		require.Positive(t, onDisk)
		require.LessOrEqual(t, onDisk, int64(maxFileSize+prefetch*large))
	}
}

func TestTheBrokerIsPausedOnlyWhileABodyIsWritten(t *testing.T) {
	const large = 1 << 20
	var (
		inMemory atomic.Int64
		b        *buffer
		written  []int64
	)
	inMemory.Store(2 * maxBuffered)
	b = newBuffer(&inMemory, func(work func()) {
		work()
		written = append(written, b.file.size)
	})
	defer b.close()
	// The first is about to be taken, and the third is small.
	for _, size := range []int{large, large, smallBody, large} {
		b.add(amqp091.Delivery{Body: make([]byte, size)})
	}
	assert.Equal(t, []int64{large, 2 * large}, written)
}
