package dispatcher

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/machine"
	"github.com/millpond-go/millpond/internal/keyed/rule"
)

// play is random requests, and what else happens meanwhile. Requests are made at even
// milliseconds and fall due at odd ones, so no request meets a due time exactly.
type play struct {
	*world
	calls, keys, mostInCall int
	// A delay is a multiple of unit, and below 450 of them.
	unit time.Duration
	// kinds are the rules and the operations to choose from.
	kinds []string
	// outages has the dispatcher away at times, and sickness the destination refuse.
	outages, sickness bool

	log    []request
	caught []caught
}

// request is an item, and where its result is.
type request struct {
	keyed.Item
	at     int64
	bundle uint64
	place  int
}

var seeds = flag.Int("seeds", 12, "how many random plays each property test has, at the least")

var (
	singles   = []string{rule.Latest, rule.Latest, rule.First}
	allKinds  = slices.Concat(singles, singles, []string{"C", "C", "m", "m", "f", "x", "every 100ms", "every 100ms", "every 170ms"})
	refusals  = []keyed.HoldCause{"", "", keyed.NoQueue, keyed.Rejected}
	settleFor = 70 * time.Second
)

func newPlay(w *world, calls int) *play {
	w.limits.Limits = tiny
	return &play{world: w, calls: calls, keys: 12, mostInCall: 3, unit: 2 * ms, kinds: allKinds}
}

func (p *play) item(name string) keyed.Item {
	key := fmt.Sprint("k", p.intN(p.keys))
	delay := time.Duration(p.intN(4)*p.intN(150)) * p.unit
	if delay > 0 {
		delay += ms
	}
	switch kind := p.kinds[p.intN(len(p.kinds))]; kind {
	case "m":
		return &keyed.Call{Op: keyed.Move, Topic: "t", Key: key, Time: p.now().Add(delay).UnixMilli() | 1}
	case "C", "f", "x":
		return call(keyed.Op(kind[0]), key)
	default:
		if strings.HasPrefix(kind, "every") {
			delay += ms - delay%(2*ms)
		}
		msg := p.message(key, kind, name, delay)
		if msg.Made != p.now().UnixMilli() {
			// A schedule whose delay equals its interval is dated 2 ms back, and so could meet a due time.
			return p.message(key, kind, name, delay+2*ms)
		}
		return msg
	}
}

// send posts all bundles at once, so that no carrier comes between them.
func (p *play) send(items []keyed.Item) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, run := range keyed.Split(items, keyed.BundleSize) {
		bundle := p.addBundle(run)
		place := 0
		for _, item := range run {
			p.log = append(p.log, request{Item: item, at: p.now().UnixMilli(), bundle: bundle, place: place})
			if item.HasResult() {
				place++
			}
		}
	}
}

// perform makes the calls, and lets everything settle.
func (p *play) perform() {
	p.elect()
	for n := range p.calls {
		var items []keyed.Item
		for i := range 1 + p.intN(p.mostInCall) {
			items = append(items, p.item(fmt.Sprintf("m%d.%d", n, i)))
		}
		p.send(items)
		p.disturb()
		time.Sleep(time.Duration(1+p.intN(30)) * 2 * ms)
		// Resigning takes an odd time.
		time.Sleep(2*ms - time.Since(p.start)%(2*ms))
	}
	if p.stop == nil {
		p.elect()
	}
	p.refuse("")
	p.run(500 * p.unit)
	// Schedules never end by themselves.
	var ends []keyed.Item
	for key := range p.keys {
		ends = append(ends, p.message(fmt.Sprint("k", key), rule.Latest, fmt.Sprint("last", key), ms))
	}
	p.send(ends)
	p.locked(func() { p.crashes = func() bool { return false } })
	p.run(settleFor)
}

func (p *play) disturb() {
	if p.sickness && p.intN(8) == 0 {
		p.refuse(refusals[p.intN(len(refusals))])
	}
	switch die := p.intN(20); {
	case !p.outages:
	case p.stop == nil && die < 5:
		p.elect()
	case p.stop != nil && die == 0:
		p.kill()
	case p.stop != nil && die == 1:
		p.resign()
	}
}

// promise is what the calls and their answers say of a message, or of a schedule with all of its payloads.
type promise struct {
	due  int64
	rule string
	// ended is when it was cancelled, replaced or dropped, or 0.
	ended int64
	// ticksEnd is when the cancel of a schedule was answered.
	ticksEnd time.Time
	// irregular is set on a schedule that was moved or fired.
	irregular bool
}

// judge follows the log with a plain map, and checks every answer that the times decide.
func (p *play) judge() (byPayload map[string]*promise) {
	byPayload = map[string]*promise{}
	pending := map[string]*promise{}
	for _, r := range p.log {
		switch item := r.Item.(type) {
		case *keyed.Message:
			old := pending[item.Key]
			taken := old != nil && (old.rule != "" || old.due >= r.at)
			byPayload[item.UUID] = &promise{due: item.Due, rule: item.Rule}
			switch {
			case taken && item.Op == keyed.First:
				byPayload[item.UUID].ended = r.at
				continue
			case taken && item.Op == keyed.Repeat && old.rule == item.Rule:
				byPayload[item.UUID] = old
			case taken:
				old.ended = r.at
			}
			pending[item.Key] = byPayload[item.UUID]
		case *keyed.Call:
			p.judgeCall(r, item, pending)
		}
	}
	return byPayload
}

func (p *play) judgeCall(r request, c *keyed.Call, pending map[string]*promise) {
	answers := p.answers[r.bundle]
	require.NotEmpty(p.t, answers, "a call had no answer")
	result := answers[0].Results[r.place]
	for _, again := range answers[1:] {
		require.Equal(p.t, result, again.Results[r.place], "a successor answered %c otherwise", c.Op)
	}
	if c.Op == keyed.CancelAll {
		p.judgeCancelAll(r, c.Key, result.Cancelled, pending)
		return
	}
	old := pending[c.Key]
	if result.Refusal == keyed.NotKept {
		require.NotNil(p.t, old)
		require.NotEqual(p.t, machine.DefaultCopyBytes, p.copyBytes, "a copy was lost")
		return
	}
	// A call may still catch a message that is overdue.
	if old == nil || old.rule != "" || old.due >= r.at {
		require.Equal(p.t, old != nil, result.Found, "the answer to %c on %s", c.Op, c.Key)
	}
	switch {
	case !result.Found:
	case c.Op == keyed.Cancel:
		old.ended = r.at
		old.ticksEnd = answers[0].at
		delete(pending, c.Key)
	case old.rule != "":
		old.irregular = true
	case c.Op == keyed.Move:
		old.due = c.Time
	default:
		old.due = min(old.due, r.at)
		delete(pending, c.Key)
	}
}

func (p *play) judgeCancelAll(r request, prefix string, cancelled int, pending map[string]*promise) {
	certain := 0
	var overdue []*promise
	for key, old := range pending {
		switch {
		case !strings.HasPrefix(key, prefix):
		case old.rule != "" || old.due >= r.at:
			certain++
			old.ended = r.at
			delete(pending, key)
		default:
			overdue = append(overdue, old)
		}
	}
	require.GreaterOrEqual(p.t, cancelled, certain)
	require.LessOrEqual(p.t, cancelled, certain+len(overdue))
	// The count does not say which of those were caught. No more may be missing than it allows.
	p.caught = append(p.caught, caught{among: overdue, count: cancelled - certain, at: r.at})
}

// caught is messages that were overdue at a CancelAll, and how many of them it counted.
type caught struct {
	among []*promise
	count int
	at    int64
}

// check compares the releases with the promises. Without crashes nothing may come twice.
func (p *play) check(crashed bool) {
	p.resign()
	byPayload := p.judge()
	dues := map[*promise][]int64{}
	for _, r := range p.released {
		promised := byPayload[r.payload()]
		require.GreaterOrEqual(p.t, r.at.UnixMilli(), r.Due, "%s was early", r.payload())
		if promised.rule == "" {
			require.Zero(p.t, promised.ended, "%s was cancelled, replaced or dropped", r.payload())
			require.GreaterOrEqual(p.t, r.at.UnixMilli(), promised.due, "%s was early", r.payload())
		} else if !promised.irregular {
			require.Equal(p.t, keyed.TickUUID("t", r.Key, r.Due), r.MessageId)
			require.True(p.t, promised.ticksEnd.IsZero() || !r.at.After(promised.ticksEnd), "%s ticked after its cancel", r.payload())
			require.Less(p.t, r.Due, promised.ended, "%s ticked after its end", r.payload())
		}
		if !crashed && !promised.irregular {
			require.NotContains(p.t, dues[promised], r.Due, "%s came twice", r.payload())
		}
		dues[promised] = append(dues[promised], r.Due)
	}
	for _, c := range p.caught {
		for _, promised := range c.among {
			if c.count > 0 && len(dues[promised]) == 0 && promised.ended == 0 {
				promised.ended = c.at
				c.count--
			}
		}
		require.Zero(p.t, c.count, "CancelAll counted a message that was delivered")
	}
	for _, payload := range slices.Sorted(maps.Keys(byPayload)) {
		if promised := byPayload[payload]; promised.rule != "" {
			p.checkTicks(payload, promised, dues[promised], crashed)
		} else if promised.ended == 0 {
			require.NotEmpty(p.t, dues[promised], "%s was lost", payload)
		}
	}
	require.Empty(p.t, p.ladder)
	require.Empty(p.t, p.deadLetters)
	for _, fault := range p.faults {
		require.ErrorIs(p.t, fault, machine.ErrHeld)
	}
	p.elect()
	require.Equal(p.t, &keyed.Summary{Index: p.summary().Index}, p.summary(), "something is left in the index")
	p.run(time.Minute)
	require.Empty(p.t, p.copies, "a payload was not erased")
}

func (p *play) checkTicks(payload string, promised *promise, dues []int64, crashed bool) {
	if promised.irregular {
		return
	}
	series, _ := rule.ParseSeries(promised.rule)
	every := rule.Interval(series).Milliseconds()
	for _, due := range dues {
		require.GreaterOrEqual(p.t, due, promised.due)
		require.Zero(p.t, (due-promised.due)%every, "%s is off its beat", payload)
	}
	// A tick takes a while to come round, and so may lose to a later cancel.
	for due := promised.due; !crashed && !p.outages && !p.sickness && due < promised.ended-60; due += every {
		require.Contains(p.t, dues, due, "%s missed a tick", payload)
	}
}

func TestWithNoCrashEachMessageAndTickComesOnce(t *testing.T) {
	t.Parallel()
	for seed := range uint64(*seeds) {
		inWorld(t, seed, func(w *world) {
			p := newPlay(w, 100)
			p.latency = 2 * ms
			p.sickness = seed%2 == 0
			p.perform()
			p.check(false)
		})
	}
}

func TestManyCrashesAndOutagesChangeNothing(t *testing.T) {
	t.Parallel()
	for seed := range uint64(3 * *seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			inWorld(t, seed, func(w *world) {
				p := newPlay(w, 80)
				p.latency = time.Duration(seed%3) * 2 * ms
				p.outages = seed%2 == 0
				p.sickness = seed%4 < 2
				if seed%5 == 0 {
					p.copyBytes = 1000
					p.noMemory = seed%20 == 0
				}
				p.crashes = func() bool { return w.random.IntN(150) == 0 }
				p.perform()
				p.check(true)
			})
		})
	}
}

func TestACrashAtAnyPointOfABatchOrACompactionChangesNothing(t *testing.T) {
	t.Parallel()
	for at, crashed := 0, true; crashed; at++ {
		inWorld(t, 1, func(w *world) {
			p := newPlay(w, 8)
			p.limits.MaxAge = 300 * ms
			p.keys = 3
			p.unit = 0
			chances := 0
			p.crashes = func() bool {
				chances++
				return chances == at+1
			}
			p.perform()
			p.check(true)
			crashed = chances > at
			require.True(t, crashed || at > 100, "the run is too short to prove anything")
		})
	}
}

func TestCrashesAmongInterimCarriersChangeNothing(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		inWorld(t, seed, func(w *world) {
			p := newPlay(w, 8)
			p.limits.PartSize = 64 << 10
			p.keys = 90
			p.mostInCall = 100
			p.unit = 20 * ms
			p.kinds = slices.Concat(singles, []string{"C"})
			p.outages = seed%2 == 0
			p.crashes = func() bool { return w.random.IntN(400) == 0 }
			p.perform()
			p.check(true)
		})
	}
}

func TestADispatcherThatIsAwayForAnyTimeDeliversWhatAPunctualOneDoes(t *testing.T) {
	t.Parallel()
	for seed := range uint64(*seeds) {
		const calls = 60
		deliveries := func(awayFrom, awayUntil int) (payloads []string) {
			inWorld(t, seed, func(w *world) {
				p := newPlay(w, calls)
				p.kinds = singles
				p.keys = 4
				w.elect()
				for n := range calls {
					if n == awayFrom {
						w.kill()
					}
					w.post(p.item(fmt.Sprint(n)))
					w.run(time.Duration(1+w.intN(100)) * 2 * ms)
					if n == awayUntil {
						w.elect()
					}
				}
				w.run(time.Minute)
				payloads = slices.Compact(slices.Sorted(slices.Values(w.payloads())))
			})
			return payloads
		}
		from := int(seed) * 7 % calls
		require.Equal(t, deliveries(-1, -1), deliveries(from, min(from+int(seed)*11, calls-1)), "seed %d", seed)
	}
}
