package tests

import (
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	sched "github.com/millpond-go/millpond/schedule"
)

// So many different waits in one call share an interim carrier for their first second.
func TestScatteredKeysOutliveTheirDispatcherAndNoneIsEarly(t *testing.T) {
	onBrokers(t, func(t *testing.T, w *world) {
		const orders = 24
		topic := w.Name("t")
		wait := func(i int) time.Duration { return 1500*ms + time.Duration(i)*100*ms }
		require.NoError(t, w.sub(w.queues()).SubscribeInitialize(topic))
		first := w.pub(w.queues())
		start := time.Now() // A delay counts from when it is stamped.
		var batch []*message.Message
		for i := range orders {
			batch = append(batch, ruled(strconv.Itoa(i), wait(i), sched.Latest(strconv.Itoa(i))))
		}
		require.NoError(t, first.Publish(topic, batch...))
		wanted := map[string]bool{}
		for i := range orders {
			if i%2 == 0 || !cancelKey(t, first, topic, strconv.Itoa(i)) {
				wanted[strconv.Itoa(i)] = true
			}
		}
		require.NoError(t, first.Close())

		messages := subscribe(t, w.sub(w.queues()), topic)
		arrived := map[string]bool{}
		for len(arrived) < len(wanted) {
			uuid := acked(t, messages).UUID
			i, err := strconv.Atoi(uuid)
			require.NoError(t, err)
			assert.GreaterOrEqual(t, time.Since(start), wait(i), "order %d is early", i)
			arrived[uuid] = true
		}
		assert.Equal(t, wanted, arrived)
	})
}
