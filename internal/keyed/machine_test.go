package keyed

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/internal/plan"
)

func (w *world) asker() Asker {
	return func(_ context.Context, item Item) (Result, error) { return w.ask(&item), nil }
}

func TestACancelBeforeTheDueTimeWinsThoughNoDispatcherRan(t *testing.T) {
	w := newWorld(t, 1)
	w.post(w.request("a", rule.Latest, "cancelled", time.Second), w.request("b", rule.Latest, "kept", time.Second))
	for range 20 { // So that the cancel is in a later batch.
		w.post(&Item{Op: Count})
	}
	w.post(w.request("a", rule.Cancel, "", 0))
	w.advance(time.Hour)
	w.drain()
	assert.Equal(t, []string{"kept"}, w.payloads())
}

func TestTicksMissedInAnOutageBecomeOne(t *testing.T) {
	w := newWorld(t, 1)
	w.post(w.request("k", "every 1s", "m", 0))
	w.run(2500 * ms)
	w.advance(time.Minute)
	w.run(time.Second)
	var ticks []time.Duration
	for _, r := range w.released {
		ticks = append(ticks, time.UnixMilli(r.due).Sub(epoch))
	}
	assert.Equal(t, []time.Duration{time.Second, 2 * time.Second, 3 * time.Second, 63 * time.Second}, ticks)
}

func TestASeriesThatIsPublishedWithoutPauseStillTicksOnceEachTime(t *testing.T) {
	w := newWorld(t, 1)
	for i := range 1050 {
		w.post(w.request("k", "every 100ms", fmt.Sprint(i), 0))
		w.work()
		w.advance(ms)
	}
	require.Len(t, w.released, 10)
	for i, r := range w.released {
		assert.Equal(t, fmt.Sprint(100*(i+1)), string(r.Body), "the payload that was published as the tick fell due")
	}
}

func TestPublishingASeriesAgainMendsOneWhoseMessageWasPurged(t *testing.T) {
	w := newWorld(t, 1)
	w.post(w.request("k", "every 1s", "lost", 0))
	w.drain()
	w.ladder = nil
	w.run(2 * time.Minute)
	assert.Equal(t, Counts{Keys: 1, Schedules: 1, Overdue: 1}, w.ask(&Item{Op: Count}).Counts)
	w.post(w.request("k", "every 1s", "new", 0))
	w.run(2100 * ms)
	assert.Equal(t, []string{"new", "new", "new"}, w.payloads(), "the missed tick, and two more")
}

func TestTheMessagesOfALostIndexAreDelivered(t *testing.T) {
	for name, damage := range map[string]func(index []indexed) []indexed{
		"deleted":       func([]indexed) []indexed { return nil },
		"first is gone": func(index []indexed) []indexed { return index[1:] },
		"a gap":         func(index []indexed) []indexed { return slices.Delete(index, 1, 2) },
		"corrupt":       func(index []indexed) []indexed { index[len(index)-1].body[20]++; return index },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1)
			w.config.Limits = DefaultLimits
			for _, item := range []*Item{w.request("a", rule.Latest, "once", time.Second), w.request("b", "every 1s", "tick", 0), w.request("b", "every 1s", "tick", 0)} {
				w.post(item)
				w.drain()
			}
			w.crash()
			w.index = damage(w.index)
			w.run(2500 * ms)
			assert.ElementsMatch(t, []string{"once", "tick", "tick"}, w.payloads())
			require.NotEmpty(t, w.faults)
			for _, fault := range w.faults {
				assert.ErrorIs(t, fault, ErrIndexLost)
			}
			assert.True(t, w.ask(&Item{Op: Cancel, Topic: "t", Key: "b"}).Found)
		})
	}
}

func TestTheIndexFollowsTheLiveKeysHoweverLongTheyChurn(t *testing.T) {
	w := newWorld(t, 1)
	w.config.Limits = Limits{ChunkSize: 2000, MergeAfter: 8, MaxAge: time.Hour}
	const keys = 1000
	for i := range 30 * keys {
		w.post(w.request(fmt.Sprint("order-", w.random.IntN(keys)), rule.Latest, "m", time.Minute))
		w.drain()
		w.ladder = nil
		if i%5000 == 0 {
			w.crash()
		}
		size := 0
		for _, c := range w.index {
			size += len(c.body)
		}
		require.Less(t, size, 150*keys)
		require.Less(t, len(w.index), 100)
	}
}

func TestAnIdleIndexIsWrittenAgainBeforeItIsOld(t *testing.T) {
	w := newWorld(t, 1)
	w.post(w.request("k", rule.Latest, "m", time.Minute))
	w.drain()
	newest := w.index[len(w.index)-1].seq
	require.Equal(t, epoch.Add(tiny.MaxAge), w.machine.NextFlush(w.now))
	w.advance(tiny.MaxAge)
	w.drain()
	require.Len(t, w.index, 1)
	assert.Greater(t, w.index[0].seq, newest)
}

func TestPagesComeInOrderOfKeyWithinOneTopicAndPrefix(t *testing.T) {
	w := newWorld(t, 1)
	var want []string
	for _, topic := range []string{"s", "t", "u"} {
		for i := range 1500 {
			item := w.request(fmt.Sprint("é", i*7919%1500), rule.Latest, "m", time.Minute)
			item.Topic = topic
			w.post(item)
			if topic == "t" && item.Key[len("é")] == '1' {
				want = append(want, item.Key)
			}
		}
	}
	slices.Sort(want)
	var got []string
	for e, err := range w.asker().Pending(t.Context(), "t", "é1") {
		require.NoError(t, err)
		got = append(got, e.Key)
	}
	assert.Equal(t, want, got)

	got = nil
	for e, err := range w.asker().All(t.Context(), "é1") {
		require.NoError(t, err)
		got = append(got, e.Key)
	}
	assert.Equal(t, slices.Concat(want, want, want), got)
}

func TestMessagesThatAreDueTogetherShareACarrierOfBoundedSize(t *testing.T) {
	w := newWorld(t, 1)
	var items []*Item
	for i := range 3000 {
		items = append(items, w.request(fmt.Sprint(i), rule.Latest, "m", time.Second+time.Duration(1+i%10)*ms))
	}
	w.post(items...)
	w.drain()
	assert.Equal(t, 3, len(w.ladder)) //nolint:testifylint // Len would print every byte.
	for _, carrier := range w.ladder {
		assert.Less(t, len(carrier.Body), BundleSize)
		assert.Equal(t, epoch.Add(1010*ms), carrier.until)
	}
}

func TestAKeyTakesUnder200Bytes(t *testing.T) {
	const keys = 50_000
	w := newWorld(t, 1)
	m := Restore(Config{Waiter: steps(time.Hour), Random: w.random.Uint64}, nil, epoch).Machine
	before := heapBytes()
	for i := range keys {
		uuid := fmt.Sprintf("%036d", i)
		m.Step(epoch, []Input{{Bundle: Bundle{ID: uint64(i), Items: []*Item{w.request("order-"+uuid, rule.Latest, uuid, time.Minute)}}}})
	}
	assert.Less(t, (heapBytes()-before)/keys, 200)
	runtime.KeepAlive(m)
}

func TestAFullQueueIsTriedWithFewMessagesAndHoldsUpNoOther(t *testing.T) {
	w := newWorld(t, 1)
	w.drain()
	other := plan.Destination{Mode: plan.Hold, Key: "other"}
	room, rejected, taken := 0, 0, map[plan.Destination]int{}
	publish := func(round []Release) (verdicts []Verdict, _ error) { //nolint:unparam // Release sets the signature.
		for _, r := range round {
			if r.To == orders && taken[orders] >= room {
				rejected++
				verdicts = append(verdicts, Full)
			} else {
				taken[r.To]++
				verdicts = append(verdicts, Taken)
			}
		}
		return verdicts, nil
	}
	offer := func(toOrders int) (held int, wait time.Duration) {
		releases := append(slices.Repeat([]Release{{To: orders}}, toOrders), Release{To: other})
		carriers, err := w.machine.Release(w.now, releases, publish)
		require.NoError(t, err)
		for _, c := range carriers {
			held += len(c.Items)
			wait = max(wait, c.Wait)
		}
		w.advance(wait)
		return held, wait
	}
	offer(1)
	for range 20 {
		held, wait := offer(100)
		assert.Equal(t, 100, held)
		assert.LessOrEqual(t, wait, longestPause)
	}
	assert.Equal(t, 21, rejected, "one for each try")
	assert.Equal(t, 21, taken[other])

	room = 70
	held, wait := offer(100)
	assert.Equal(t, 30, held)
	assert.Equal(t, shortestPause, wait, "it is draining")
}

func TestASuccessorDoesNotReleaseWhatCameEarlyAndWasThenCancelled(t *testing.T) {
	w := newWorld(t, 1)
	first := Restore(w.config, nil, epoch)
	scheduled := first.Machine.Step(epoch, []Input{{Bundle: Bundle{ID: 1, Items: []*Item{w.request("k", rule.Latest, "m", time.Second)}}}})
	early := Input{Bundle: scheduled.Carriers[0].Bundle}
	_, doubt := first.Machine.Apply(epoch, []Input{early})
	assert.True(t, doubt)
	index := [][]byte{first.Opening.Body, scheduled.Chunk.Body, first.Machine.Touch(epoch).Chunk.Body}

	// The cancel is answered at once, and then its chunk and both acks are lost.
	cancel := Input{Bundle: Bundle{ID: 2, ReplyTo: "caller", Items: []*Item{w.request("k", rule.Cancel, "", 0)}}}
	answers, doubt := first.Machine.Apply(epoch, []Input{cancel})
	require.False(t, doubt)
	require.True(t, answers[0].Results[0].Found)

	later := epoch.Add(time.Minute)
	assert.Empty(t, Restore(w.config, index, later).Machine.Step(later, []Input{early, cancel}).Releases)
}
