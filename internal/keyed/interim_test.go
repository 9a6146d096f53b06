package keyed

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/keyed/rule"
)

// scattered is n requests that are due 100 ms apart, from 5 s on.
func (w *world) scattered(n int) (items []*Item) {
	for i := range n {
		items = append(items, w.request(fmt.Sprint("k", i), rule.Latest, fmt.Sprint(i), 5*time.Second+time.Duration(i)*100*ms))
	}
	return items
}

func TestScatteredMessagesShareACarrierAndEachIsStillOnTime(t *testing.T) {
	w := newWorld(t, 1)
	w.post(w.scattered(100)...)
	w.drain()
	assert.Len(t, w.ladder, 1)

	w.run(15 * time.Second)
	require.Len(t, w.released, 100)
	for _, r := range w.released {
		assert.Equal(t, r.due, r.at.UnixMilli())
	}
}

func TestFewOrLargeMessagesWaitOnlyOnce(t *testing.T) {
	for name, load := range map[string]struct{ n, size int }{"few": {leastSaved - 1, 10}, "large": {100, bytesPerSaved}} {
		w := newWorld(t, 1)
		items := w.scattered(load.n)
		for i := range items {
			items[i].Message += strings.Repeat("x", load.size)
		}
		w.post(items...)
		w.drain()
		assert.Len(t, w.ladder, load.n, name)
	}
}

func TestACancelBehindAnInterimCarrierWinsHoweverLateBothAreRead(t *testing.T) {
	w := newWorld(t, 1)
	w.post(w.scattered(10)...)
	w.drain()
	// With no note of its arrival, only its type says that it came before the due time.
	interim := w.ladder[0].Publishing
	w.ladder = nil
	w.arrive(interim)
	w.post(w.request("k0", rule.Cancel, "", 0))
	w.advance(time.Hour)
	w.drain()
	assert.Equal(t, strings.Fields("1 2 3 4 5 6 7 8 9"), w.payloads())
}

func TestCrashesAmongInterimCarriersChangeNothing(t *testing.T) {
	for seed := range uint64(4) {
		w := newWorld(t, seed)
		w.crashAt = func() bool { return w.random.IntN(200) == 0 }
		m := newModel(w)
		m.traffic = traffic{keys: 90, mostInCall: 100, unit: 10 * ms}
		interims := 0
		w.onArrival = func(b Bundle) {
			m.see(b)
			if b.Interim {
				interims++
			}
		}
		m.play(15, seed%2 == 0)
		assert.Positive(t, interims, "seed %d", seed)
	}
}
