package keyed

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/keyed/rule"
)

// model is a plain map that sees each message once, as it enters the inbox.
type model struct {
	w       *world
	pending map[string]*promise
	// byPayload has every message that was published, and cancels each bundle's right answers.
	byPayload map[string]*promise
	cancels   map[uint64][]bool
	traffic   traffic
}

// traffic shapes the calls of a play.
type traffic struct {
	keys, mostInCall int
	// A delay is a multiple of unit, and below 450 of them.
	unit time.Duration
}

// promise is a message, or a series with all of its payloads.
type promise struct {
	Item
	// ended is when it was cancelled, replaced or dropped, or 0.
	ended    int64
	released bool
}

func newModel(w *world) *model {
	m := &model{w: w, pending: map[string]*promise{}, byPayload: map[string]*promise{}, cancels: map[uint64][]bool{}}
	m.traffic = traffic{keys: 12, mostInCall: 3, unit: ms}
	w.onArrival = m.see
	return m
}

func (m *model) see(b Bundle) {
	now := m.w.now.UnixMilli()
	for _, item := range b.Items {
		old := m.pending[item.Key]
		switch {
		case b.Index != 0:
			if old != nil && old.Op != Repeat && old.ID == item.ID && item.Due <= now {
				old.released = true
				delete(m.pending, item.Key)
			}
		case item.Op == Cancel:
			m.cancels[b.ID] = append(m.cancels[b.ID], old != nil)
			m.end(item.Key)
		case item.Op.HasResult():
		case item.Op == First && old != nil:
			m.byPayload[item.UUID] = &promise{Item: *item, ended: now}
		case item.Op == Repeat && old != nil && old.Rule == item.Rule:
			m.byPayload[item.UUID] = old
		default:
			m.end(item.Key)
			m.pending[item.Key] = &promise{Item: *item}
			m.byPayload[item.UUID] = m.pending[item.Key]
		}
	}
}

func (m *model) end(key string) {
	if old := m.pending[key]; old != nil {
		old.ended = m.w.now.UnixMilli()
		delete(m.pending, key)
	}
}

// play makes random calls. With outages the dispatcher often lags or is away.
func (m *model) play(calls int, outages bool) {
	w := m.w
	rules := []string{rule.Latest, rule.Latest, rule.Latest, rule.First, rule.First, rule.Cancel, rule.Cancel, "every 100ms", "every 100ms", "every 170ms"}
	for call := range calls {
		var items []*Item
		for i := range 1 + w.random.IntN(m.traffic.mostInCall) {
			delay := time.Duration(w.random.IntN(4)*w.random.IntN(150)) * m.traffic.unit
			items = append(items, w.request(fmt.Sprint("k", w.random.IntN(m.traffic.keys)), rules[w.random.IntN(len(rules))], fmt.Sprintf("m%d.%d", call, i), delay))
		}
		w.post(items...)
		pause := time.Duration(w.random.IntN(60)) * ms
		switch die := w.random.IntN(10); {
		case !outages:
			w.run(pause)
		case die == 0:
			w.advance(20 * pause)
		case die == 1:
			m.checkKeys()
		default:
			w.advance(pause)
			for range w.random.IntN(4) {
				w.work()
			}
		}
	}
	m.checkKeys()
	w.run(1000 * m.traffic.unit)
	for _, key := range slices.Sorted(maps.Keys(m.pending)) {
		require.Equal(w.t, Repeat, m.pending[key].Op, "key %s was never released", key)
		w.post(w.request(key, rule.Cancel, "", 0))
	}
	w.run(1000 * m.traffic.unit)
	m.checkKeys()
	require.Empty(w.t, w.ladder)
	require.Empty(w.t, w.faults)
	m.checkAnswers()
	m.checkReleases(outages)
}

func (m *model) checkKeys() {
	var keys []string
	for _, e := range m.w.ask(&Item{Op: Page, Topic: "t", Limit: 100}).Entries {
		keys = append(keys, e.Key)
		require.Contains(m.w.t, m.pending, e.Key)
		want := m.pending[e.Key]
		require.Equal(m.w.t, want.Rule, e.Repeats)
		if want.Op != Repeat {
			require.Equal(m.w.t, want.UUID, e.UUID)
			require.Equal(m.w.t, want.Due, e.Due.UnixMilli())
		}
	}
	require.Equal(m.w.t, slices.Sorted(maps.Keys(m.pending)), keys)
}

func (m *model) checkAnswers() {
	unanswered := maps.Clone(m.cancels)
	for _, answer := range m.w.answers {
		for i, want := range m.cancels[answer.Bundle] {
			require.Equal(m.w.t, want, answer.Results[i].Found, "the answer to a cancel")
		}
		delete(unanswered, answer.Bundle)
	}
	require.Empty(m.w.t, unanswered)
}

func (m *model) checkReleases(outages bool) {
	t := m.w.t
	dues := map[*promise][]int64{}
	firstCopies := map[string]int64{}
	for _, r := range m.w.released {
		p := m.byPayload[string(r.Body)]
		require.GreaterOrEqual(t, r.at.UnixMilli(), r.due, "early")
		require.False(t, p.ended != 0 && p.ended < r.due, "%s was cancelled in time", r.Body)
		dues[p] = append(dues[p], r.due)
		if p.Op == Repeat {
			require.Equal(t, TickUUID("t", p.Key, r.due), r.MessageId)
			firstCopies[r.MessageId] = cmp.Or(firstCopies[r.MessageId], r.at.UnixMilli())
		}
	}
	for payload, p := range m.byPayload {
		if p.Op != Repeat {
			require.Equal(t, p.released, len(dues[p]) > 0, "was %s delivered", payload)
			continue
		}
		every, _ := time.ParseDuration(p.Rule[len("every "):])
		for _, due := range dues[p] {
			require.GreaterOrEqual(t, due, p.Due)
			require.Zero(t, (due-p.Due)%every.Milliseconds(), "%s is off its beat", payload)
		}
		latest := p.Due
		for _, due := range slices.Compact(slices.Sorted(slices.Values(dues[p]))) {
			require.LessOrEqual(t, due, latest, "no late tick stands for those that %s skipped", payload)
			latest = firstCopies[TickUUID("t", p.Key, due)] + every.Milliseconds()
		}
		// A tick takes up to 60 ms to come round, and so may lose to a later cancel.
		for due := p.Due; !outages && due < p.ended-60; due += every.Milliseconds() {
			require.Contains(t, dues[p], due, "%s missed a tick", payload)
		}
	}
}

func TestWithNoCrashEachMessageAndTickComesOnce(t *testing.T) {
	for seed := range uint64(40) {
		w := newWorld(t, seed)
		newModel(w).play(150, seed%2 == 0)
		seen := map[string]bool{}
		for _, r := range w.released {
			id := fmt.Sprint(r.MessageId, r.due)
			require.False(t, seen[id] && r.MessageId == string(r.Body), "seed %d: %s came twice", seed, r.Body)
			seen[id] = true
		}
	}
}

func TestACrashAfterAnyStepOfABatchOrACompactionChangesNothing(t *testing.T) {
	for seed := range uint64(2) {
		for crashes, at := 1, 0; crashes > 0; at++ {
			w := newWorld(t, seed)
			w.config.Limits.MaxAge = 300 * ms
			effects := 0
			crashes = 0
			w.crashAt = func() bool {
				effects++
				if effects == at+1 {
					crashes++
				}
				return effects == at+1
			}
			newModel(w).play(15, seed == 0)
			require.True(t, crashes > 0 || at > 100, "the run is too short to prove anything")
		}
	}
}

func TestManyCrashesChangeNothing(t *testing.T) {
	for seed := range uint64(120) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := newWorld(t, seed)
			if seed%3 == 0 {
				w.config.Waiter = steps(200 * ms) // Longer waits come back early.
			}
			w.crashAt = func() bool { return w.random.IntN(25) == 0 }
			newModel(w).play(100, seed%2 == 0)
		})
	}
}
