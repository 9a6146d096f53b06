package wire

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/plan"
)

func TestACopyFitsAnyFrameAndOpensAsItWas(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		frame := []int{4096, 8192, DefaultFrame}[random.IntN(3)]
		headers := amqp091.Table{}
		largest := 1 << random.IntN(17)
		for size := 0; size < frame-random.IntN(frame/8); {
			text := strings.Repeat("x", random.IntN(largest))
			headers[strconv.Itoa(size)] = []Field{text, []byte(text), amqp091.Table{"n": int64(size), "t": text}}[random.IntN(3)]
			size += len(text) + 30
		}
		original := amqp091.Delivery{Headers: headers, Body: []byte("body")}
		copied := Fit(Copy(original, Record{Mode: plan.ToQueue, Queue: "q", Failures: 2}), frame)
		require.NoError(t, Check(copied, roomForCopy(frame)))

		opened, r := Open(Deliver(copied, "", "q"), "q")
		require.Equal(t, 2, r.Failures)
		require.Equal(t, "body", string(opened.Body))
		require.Equal(t, headers, opened.Headers)
	}
}

// Messages wait in this form, so the literals must never change.
func TestAMovedAndFoldedCopyOfFormatVersion2Opens(t *testing.T) {
	d, r := Open(amqp091.Delivery{Body: []byte("\x01\x05largeS\x03xyzbody"), Headers: amqp091.Table{
		"x-millpond-mode": "queue", "x-millpond-queue": "q", "x-millpond-key": "k",
		"x-millpond-returns": "7", "x-millpond-suspicion": "2", "x-millpond-folded": "12",
	}}, "q")
	require.Equal(t, Record{Mode: plan.ToQueue, Queue: "q", Key: "k", Moved: true, Returns: 7, Suspicion: Isolated}, r)
	require.Equal(t, amqp091.Delivery{RoutingKey: "k", Redelivered: true, Body: []byte("body"), Headers: amqp091.Table{"large": "xyz"}}, d)
}
