package tests

import (
	"runtime"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

// weigher is a slow Marshaler that notes the most memory in use.
type weigher struct {
	amqp.DefaultMarshaler
	peak uint64
}

func (w *weigher) Unmarshal(d amqp091.Delivery) (*message.Message, error) {
	if len(d.Body) > 1<<20 {
		time.Sleep(10 * ms)
		w.peak = max(w.peak, liveBytes())
	}
	return w.DefaultMarshaler.Unmarshal(d)
}

func liveBytes() uint64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

// It is not parallel, since it weighs the whole process.
func TestLargeLettersBehindSmallOnesAreListedInConstantMemory(t *testing.T) {
	const large, size = 40, 2 << 20
	w := in(t, brokertest.New(t))
	queue, dead, _ := w.bury(40)
	for range large {
		require.NoError(t, dead.Add(t.Context(), queue, millpond.DeadLetter{Reason: "large", Delivery: amqp091.Delivery{Body: make([]byte, size)}}))
	}
	config := w.queues()
	scale := &weigher{}
	config.Marshaler = scale
	before := liveBytes()
	uuids, err := tryList(t.Context(), w.deadLettersOn(config), queue, millpond.DeadLetterFilter{Reason: "large"})
	require.NoError(t, err)
	assert.Len(t, uuids, large)
	assert.Less(t, scale.peak, before+large*size/3)
	t.Logf("%d MiB more at the peak", (scale.peak-before)>>20)
}
