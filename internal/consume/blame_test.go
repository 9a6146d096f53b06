package consume

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/wire"
)

func anyLimit(random *rand.Rand) Limit {
	return Limit{Returns: []int{1, 2, 3, 5, 19, 100}[random.IntN(6)], Then: PastLimit(random.IntN(3))}
}

// A bystander is lost in every crash that it is held through, unless it is alone.
func TestNoRunOfCrashesAndRestartsEndsABystander(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		limit, ordered := anyLimit(random), random.IntN(2) == 0
		var h history
		for range 500 {
			r := limit.onArrival(h, circumstances{ordered: ordered, windowOfOne: random.IntN(2) == 0, sticky: random.IntN(2) == 0})
			require.NotEqual(t, giveUp, r.action, "%+v under %+v", h, limit)
			if r.action == proceed && random.IntN(2) == 0 {
				h.counted++ // A crash.
			} else if r.action != move { // A restart.
				r = limit.onGiveBack(h, ordered)
				h.counted++
			}
			if r.action == move {
				h = r.next
			}
			require.LessOrEqual(t, h.counted, limit.Returns, "the broker drops it under %+v", limit)
		}
	}
}

func TestAKillerEndsSoonAfterItsLimitAndIsNeverDropped(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for range 2000 {
		limit, ordered := anyLimit(random), random.IntN(2) == 0
		var h history
		crashes := 0
		for h.counted <= limit.Returns {
			r := limit.onArrival(h, circumstances{ordered: ordered, windowOfOne: random.IntN(2) == 0, sticky: random.IntN(2) == 0})
			if r.action == giveUp {
				break
			}
			if r.action == move {
				h = r.next
				continue
			}
			crashes++
			h.counted++
		}
		require.True(t, h.counted <= limit.Returns || limit.Then != Dropped, "dropped under %+v", limit)
		require.Greater(t, crashes, limit.Returns, "under %+v", limit)
		require.LessOrEqual(t, crashes, max(limit.Returns, suspectAfter+1)+leastTriesAlone, "under %+v", limit)
	}
}

func TestAnIsolatedMessageOutlivesReturnsThatNoHandlerCaused(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 5))
	for range 2000 {
		limit := anyLimit(random)
		h := limit.isolated(history{counted: 1, carried: random.IntN(2 * limit.Returns), suspicion: wire.OnProbation})
		for range leastTriesAlone - 1 {
			h.counted++
			require.LessOrEqual(t, h.counted, limit.Returns, "the broker drops it under %+v", limit)
			r := limit.onArrival(h, circumstances{ordered: random.IntN(2) == 0, windowOfOne: random.IntN(2) == 0})
			require.NotEqual(t, giveUp, r.action, "%+v under %+v", h, limit)
			if r.action == move {
				h = r.next
			}
		}
	}
}

func TestAReturnThatWasSeenToBeNoCrashNeverCounts(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	for range 500 {
		limit, ordered := anyLimit(random), random.IntN(2) == 0
		var h history
		for range 300 {
			h.counted++
			require.LessOrEqual(t, h.counted, limit.Returns)
			if r := limit.onArrival(h, circumstances{ordered: ordered, excused: true}); r.action == move {
				h = r.next
			}
			require.Equal(t, history{counted: h.counted, suspicion: wire.Unsuspected}, h)
		}
	}
}

func TestNacksAreImmediateAtFirstAndTakeMinutesToReachADefaultLimit(t *testing.T) {
	for _, limit := range []Limit{{Returns: 19}, {Returns: 100, Then: ToDeadLetters}} {
		for _, inPlace := range []bool{false, true} {
			var h history
			var waits []time.Duration
			var total time.Duration
			for r := limit.onNack(h, inPlace); r.action != giveUp; r = limit.onNack(h, inPlace) {
				waits = append(waits, r.wait)
				total += r.wait
				h.counted++
				if r.action == move {
					h = r.next
				}
			}
			assert.Len(t, waits, limit.Returns)
			assert.Equal(t, []time.Duration{0, 0, 0, 100 * time.Millisecond}, waits[:4])
			assert.InDelta(t, 3.5, total.Minutes(), 1.5)
		}
	}
}

func TestTheWindowIsAboutASecondsWorkWithinItsBounds(t *testing.T) {
	random := rand.New(rand.NewPCG(4, 4))
	for range 1000 {
		concurrency, prefetch := 1<<random.IntN(7), random.IntN(600)
		duration, size := time.Microsecond<<random.IntN(24), 1<<random.IntN(24)
		p := newPace(concurrency, prefetch)
		require.Equal(t, concurrency, p.window())
		for range defaultCeiling {
			p.received(size)
			p.finished(duration)
		}
		window := p.window()
		require.GreaterOrEqual(t, window, concurrency)
		require.LessOrEqual(t, window, p.ceiling)
		require.LessOrEqual(t, time.Duration(window-concurrency)*duration/time.Duration(concurrency), time.Second)
		require.True(t, window == concurrency || window*size <= byteBudget)
		require.True(t, duration > 400*time.Microsecond || size > 16<<10 || window == p.ceiling)
	}
}
