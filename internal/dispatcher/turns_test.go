package dispatcher

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/machine"
	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
	"github.com/millpond-go/millpond/schedule"
)

// These tests are of keys whose messages take turns.

// run is one call of a handler.
type run struct {
	key, payload string
	start, end   time.Time
	retried      bool
}

// subscribers stands for any number of them. They speak to the dispatcher as package consume does.
type subscribers struct {
	*world
	// handle returns how long a handler takes, and the wait of its retry, or 0.
	handle func(payload string, attempt int) (takes, retry time.Duration)
	// redelivers says whether a settled message comes once more, as after a crash.
	redelivers func() bool

	stop    chan struct{}
	running sync.WaitGroup
	runs    []run // The world's lock guards it.
}

func (w *world) subscribe(handle func(payload string, attempt int) (takes, retry time.Duration)) *subscribers {
	s := &subscribers{world: w, handle: handle, redelivers: func() bool { return false }, stop: make(chan struct{})}
	s.running.Go(func() {
		for {
			select {
			case <-s.stop:
				return
			case <-w.arrivals:
			}
			w.locked(func() {
				for _, r := range w.queued {
					s.running.Go(func() { s.deliver(r, false) })
				}
				w.queued = nil
			})
		}
	})
	w.t.Cleanup(s.close)
	return s
}

func takes(d time.Duration) func(string, int) (time.Duration, time.Duration) {
	return func(string, int) (time.Duration, time.Duration) { return d, 0 }
}

func (s *subscribers) close() {
	select {
	case <-s.stop:
	default:
		close(s.stop)
	}
	s.running.Wait()
}

func (s *subscribers) sleep(d time.Duration) bool {
	select {
	case <-after(d):
		return true
	case <-s.stop:
		return false
	}
}

func (s *subscribers) deliver(r release, repeated bool) {
	record := wire.Read(r.Headers)
	tell := func(op keyed.Op) uint64 {
		return s.post(&keyed.Call{Op: op, Topic: r.Topic, Key: r.Key, ID: record.Turn.ID, Time: int64(record.Turn.Index)})
	}
	handBack := func(failures int, wait time.Duration) {
		back := keyed.NewPass(wire.Seal(r.Publishing, wire.Record{Due: s.now().Add(wait), Failures: failures, Entry: r.Entry}), orders, s.now(), wait)
		back.Op = keyed.Return
		back.ID = keyed.NewID()
		back.Topic = r.Topic
		back.Key = r.Key
		back.Rule = r.Rule
		back.Turn = record.Turn
		s.post(back)
	}
	if repeated || s.now().Sub(time.UnixMilli(record.Turn.Granted)) >= keyed.GrantLasts {
		claim := tell(keyed.Claim)
		var answers []answered
		for len(answers) == 0 && s.sleep(ms) {
			answers = snapshot(s.world, func() []answered { return s.answers[claim] })
		}
		if len(answers) == 0 || !answers[0].Results[0].Found {
			if len(answers) > 0 && answers[0].Results[0].Refusal == keyed.NoTurn {
				handBack(0, 0)
			}
			return
		}
	}

	start := s.now()
	assert.False(s.t, record.Due.After(start.Add(ms)), "a subscriber would send it back to wait")
	left, retry := s.handle(r.payload(), record.Failures+1)
	for ; left > keyed.TouchEvery && s.sleep(keyed.TouchEvery); left -= keyed.TouchEvery {
		tell(keyed.Touch)
	}
	if !s.sleep(left) {
		return
	}
	s.locked(func() {
		s.runs = append(s.runs, run{key: r.Key, payload: r.payload(), start: start, end: s.now(), retried: retry > 0})
	})
	if retry > 0 {
		handBack(record.Failures+1, retry)
	} else {
		tell(keyed.Done)
	}
	if s.redelivers() && s.sleep(time.Duration(s.intN(50))*ms) {
		s.deliver(r, true)
	}
}

// byStart lists the runs of a key.
func (s *subscribers) byStart(key string) []run {
	runs := slices.DeleteFunc(snapshot(s.world, func() []run { return s.runs }), func(r run) bool { return r.key != key })
	slices.SortStableFunc(runs, func(a, b run) int { return a.start.Compare(b.start) })
	return runs
}

func (s *subscribers) ran(key string) (payloads []string) {
	for _, r := range s.byStart(key) {
		payloads = append(payloads, r.payload)
	}
	return payloads
}

func TestAKeysMessagesKeepTheirOrderAndLimitsThroughRetriesAndCrashes(t *testing.T) {
	t.Parallel()
	rules := map[string]string{"a": rule.InOrder, "b": rule.InOrder, "three": "limit 3 0", "rate": "limit 0 20"}
	keys := []string{"a", "b", "three", "rate"}
	for seed := range uint64(2 * *seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			inWorld(t, seed, func(w *world) {
				crashes := seed%2 == 0
				w.limits.Limits = tiny
				w.latency = time.Duration(seed%3) * 2 * ms
				if seed%5 == 0 {
					w.copyBytes = 1000
					w.noMemory = seed%20 == 5
				}
				w.crashes = func() bool { return crashes && w.random.IntN(300) == 0 }
				s := w.subscribe(func(_ string, attempt int) (time.Duration, time.Duration) {
					if attempt < 3 && w.intN(6) == 0 {
						return 5 * ms, time.Duration(1+w.intN(200)) * ms
					}
					return time.Duration(w.intN(40)) * ms, 0
				})
				s.redelivers = func() bool { return w.intN(10) == 0 }
				w.elect()
				published := map[string]int{}
				for range 80 {
					key := keys[w.intN(len(keys))]
					delay := time.Duration(w.intN(8)/7*w.intN(300)) * ms
					w.post(w.message(key, rules[key], fmt.Sprint(published[key]), delay))
					published[key]++
					if seed%4 < 2 && w.intN(10) == 0 {
						w.refuse(refusals[w.intN(len(refusals))])
					}
					time.Sleep(time.Duration(w.intN(20)) * ms)
				}
				w.refuse("")
				w.run(20 * time.Second)
				w.locked(func() { w.crashes = func() bool { return false } })
				w.run(20 * time.Minute)
				for _, key := range keys {
					limits, _ := rule.LimitsOf(rules[key])
					checkTurns(t, s.byStart(key), published[key], limits, crashes)
				}
				for _, fault := range w.reported() {
					require.ErrorIs(t, fault, machine.ErrHeld)
				}
				require.Zero(t, w.ask(&keyed.Call{Op: keyed.Count}).Counts.Keys)
				s.close()
			})
		})
	}
}

// checkTurns takes the runs of one key, whose payloads count from 0.
func checkTurns(t *testing.T, runs []run, published int, limits rule.Limits, crashes bool) {
	began := map[int]time.Time{}
	settled := map[int]time.Time{}
	for i, r := range runs {
		n, _ := strconv.Atoi(r.payload)
		if began[n].IsZero() {
			began[n] = r.start
		}
		if !r.retried && settled[n].IsZero() {
			settled[n] = r.end
		}
		if limits.InFlight == 1 {
			require.True(t, began[n+1].IsZero(), "%d started after its successor", n)
		}
		if window := int(limits.PerSecond); window > 0 && i > window && !crashes {
			require.Greater(t, r.start.Sub(runs[i-window-1].start), 950*ms, "too many started in a second")
		}
	}
	require.Len(t, settled, published)
	for n, start := range began {
		out := 0
		for other := range n {
			if settled[other].After(start) {
				out++
			}
		}
		require.True(t, limits.InFlight == 0 || out < limits.InFlight, "%d started beside %d others", n, out)
	}
}

func TestAUniqueJobIsDroppedWhileItsKeyIsOutAndRunsAgainAfterwards(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		s := w.subscribe(func(_ string, attempt int) (time.Duration, time.Duration) {
			return time.Second, time.Duration(2-attempt) * time.Second
		})
		w.elect()
		for _, name := range []string{"runs", "while running", "while waiting for its retry", "while running again", "afterwards"} {
			w.post(w.message("k", rule.UntilDone(rule.First), name, 0))
			w.run(800 * ms)
		}
		w.run(time.Minute)
		assert.Equal(t, []string{"runs", "runs", "afterwards", "afterwards"}, s.ran("k"))
	})
}

func TestOnlyTheNewestLatestRunsAndItTakesThePlaceOfARetry(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		s := w.subscribe(func(payload string, _ int) (time.Duration, time.Duration) {
			if strings.HasPrefix(payload, "fails") {
				return time.Second, time.Hour
			}
			return time.Second, 0
		})
		latest := func(name string, then time.Duration) {
			w.post(w.message("k", rule.UntilDone(rule.Latest), name, 0))
			w.run(then)
		}
		w.elect()
		latest("fails while another waits", 100*ms)
		latest("replaced", 100*ms)
		latest("fails, and waits for its retry", time.Minute)
		latest("newest", 2*time.Hour)
		assert.Equal(t, []string{"fails while another waits", "fails, and waits for its retry", "newest"}, s.ran("k"))
	})
}

func TestACallThatNamesAWaitingJobDoesNotReachItsReplacement(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.elect()
		w.post(w.message("k", rule.UntilDone(rule.Latest), "old", time.Hour))
		old, d, err := w.asker().Peek(t.Context(), "t", "k")
		require.NoError(t, err)
		assert.Equal(t, "old", string(d.Body))

		w.post(w.message("k", rule.UntilDone(rule.Latest), "new", time.Hour))
		cancel := func(id uint64) bool {
			return w.ask(&keyed.Call{Op: keyed.CancelIf, Topic: "t", Key: "k", ID: id}).Found
		}
		assert.False(t, cancel(old.ID))
		assert.True(t, cancel(w.ask(call(keyed.Lookup, "k")).Entries[0].ID))
		w.run(2 * time.Hour)
		assert.Empty(t, w.payloads())
	})
}

func TestTicksAreSkippedWhileOneIsOutAndOneIsMadeUpFor(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.elect()
		w.post(w.message("k", rule.UntilDone("every 1s"), "m", 0))
		w.run(15500 * ms)
		entry := w.ask(call(keyed.Lookup, "k")).Entries[0]
		assert.Equal(t, schedule.Out, entry.State)
		assert.Equal(t, 1, entry.Behind)

		s := w.subscribe(takes(100 * ms))
		w.run(2 * time.Second)
		assert.True(t, w.ask(call(keyed.Cancel, "k")).Found)
		w.run(time.Minute)
		assert.Equal(t, seconds(1, 15, 16, 17), w.dues())
		assert.Len(t, s.ran("k"), 4)
		assert.False(t, w.ask(call(keyed.Lookup, "k")).Found)
	})
}

func TestTheLastTickOfAScheduleDoesNotReplaceTheJobThatHasReplacedIt(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		s := w.subscribe(takes(ms))
		w.elect()
		w.post(w.message("k", rule.UntilDone("every 1s"), "tick", 0))
		w.run(500 * ms)
		w.resign()
		// The tick is overdue when the job is published, and comes back from the ladder after it.
		w.post(w.timed("k", rule.UntilDone(rule.Latest), "job", keyed.Timing{Made: w.start.Add(2 * time.Second), DelayEnds: w.start.Add(time.Minute)}))
		w.run(2 * time.Second)
		w.elect()
		w.run(2 * time.Minute)
		assert.Equal(t, []string{"job"}, s.ran("k"))
	})
}

func TestASuccessorStartsNothingWhileADuplicateMayStillStart(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.elect()
		w.post(w.message("k", rule.InOrder, "first", 0), w.message("k", rule.InOrder, "second", 0))
		w.run(10 * ms)
		first := w.releases()[0]
		turn := wire.Read(first.Headers).Turn
		// A duplicate is claimed and done, while the original's grant still lasts.
		for _, op := range []keyed.Op{keyed.Claim, keyed.Done} {
			require.True(t, w.ask(&keyed.Call{Op: op, Topic: "t", Key: "k", ID: turn.ID, Time: int64(turn.Index)}).Found)
			w.resign()
			w.elect()
		}
		w.run(5 * time.Second)
		require.Equal(t, []string{"first", "second"}, w.payloads())
		assert.GreaterOrEqual(t, w.releases()[1].at.Sub(first.at), keyed.GrantLasts)
	})
}

func TestTicksDropNoMessageThatWaitsInOrderUnderTheirKey(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		s := w.subscribe(takes(1500 * ms))
		w.elect()
		w.post(w.message("k", rule.UntilDone("every 1s"), "tick", 0))
		for _, payload := range []string{"a", "b", "c"} {
			w.post(w.message("k", rule.InOrder, payload, 0))
		}
		w.run(8500 * ms)
		assert.Equal(t, []string{"a", "b", "c", "tick", "tick"}, s.ran("k"))
	})
}

func TestTicksDoNotOverlapUnderAKeyThatHadLooserLimits(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.elect()
		w.post(w.message("k", "limit 9 0", "earlier", 0), w.message("k", rule.UntilDone("every 1s"), "tick", 0))
		w.run(10 * time.Second)
		assert.Equal(t, []string{"earlier"}, w.payloads())
	})
}

func TestACancelDropsRetriesAndAllThatWaitTheirTurn(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		s := w.subscribe(func(string, int) (time.Duration, time.Duration) { return time.Second, time.Minute })
		w.elect()
		for _, key := range []string{"at work", "retry"} {
			w.post(w.message(key, rule.InOrder, "first", 0), w.message(key, rule.InOrder, "second", 0))
		}
		w.run(500 * ms)
		assert.True(t, w.ask(call(keyed.Cancel, "at work")).Found)
		assert.Equal(t, schedule.Out, w.ask(call(keyed.Lookup, "at work")).Entries[0].State, "its handler goes on")
		w.run(time.Second)
		assert.Equal(t, 1, w.ask(call(keyed.CancelAll, "r")).Cancelled)
		w.run(time.Hour)
		assert.Equal(t, []string{"first"}, s.ran("at work"))
		assert.Equal(t, []string{"first"}, s.ran("retry"))
		assert.Empty(t, w.ask(&keyed.Call{Op: keyed.PageAll, Limit: 5}).Entries)
	})
}

func TestMovePausesAKeyAndFireEndsThePause(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		s := w.subscribe(takes(time.Second))
		w.elect()
		w.post(w.message("k", rule.InOrder, "a", 0))
		w.run(500 * ms)
		moved, err := w.asker().Move(t.Context(), "t", "k", 0, w.start.Add(time.Hour))
		require.True(t, moved, err)
		w.post(w.message("k", rule.InOrder, "b", 0), w.message("k", rule.InOrder, "c", 0))
		w.run(10 * time.Minute)
		assert.Equal(t, []string{"a"}, s.ran("k"))
		entry, d, err := w.asker().Peek(t.Context(), "t", "k")
		require.NoError(t, err)
		assert.Equal(t, "b", string(d.Body))
		assert.Equal(t, schedule.Entry{Topic: "t", Key: "k", UUID: "b", Due: entry.Due, Behind: 1}, entry.Entry)
		assert.Equal(t, time.Hour, entry.Due.Sub(w.start))

		assert.True(t, w.ask(call(keyed.Fire, "k")).Found)
		w.run(3 * time.Second)
		assert.Equal(t, []string{"a", "b", "c"}, s.ran("k"))
	})
}

func TestAPauseOutlastsTheKeysLastMessageUntilItIsCancelled(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		s := w.subscribe(takes(time.Second))
		w.elect()
		w.post(w.message("k", rule.InOrder, "a", 0))
		w.run(500 * ms)
		moved, err := w.asker().Move(t.Context(), "t", "k", 0, w.start.Add(time.Hour))
		require.True(t, moved, err)
		w.run(time.Minute)
		w.post(w.message("k", rule.InOrder, "paused", 0))
		w.run(time.Minute)
		assert.True(t, w.ask(call(keyed.Cancel, "k")).Found)
		w.post(w.message("k", rule.InOrder, "b", 0))
		w.run(time.Minute)
		assert.Equal(t, []string{"a", "b"}, s.ran("k"))
	})
}

func TestFireRunsARetryThatWaits(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		s := w.subscribe(func(_ string, attempt int) (time.Duration, time.Duration) {
			return 0, time.Duration(2-attempt) * time.Hour
		})
		w.elect()
		w.post(w.message("k", rule.InOrder, "a", 0))
		w.run(time.Minute)
		assert.True(t, w.ask(call(keyed.Fire, "k")).Found)
		w.run(time.Second)
		assert.Equal(t, []string{"a", "a"}, s.ran("k"))
	})
}

func TestTheNewestRateHoldsAtOnce(t *testing.T) {
	for _, newest := range []string{rule.InOrder, "limit 0 100"} {
		inWorld(t, 1, func(w *world) {
			w.elect()
			w.post(w.message("k", "limit 0 0.00001", "a", 0))
			w.run(time.Second)
			w.post(w.message("k", newest, "b", 0))
			w.run(time.Second)
			s := w.subscribe(takes(0))
			w.run(3 * time.Second)
			assert.Equal(t, []string{"a", "b"}, s.ran("k"))
		})
	}
}

func TestAMessageIsNotTakenForVanishedWhileOthersOvertakeItByPriority(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.elect()
		w.post(w.message("k", rule.InOrder, "queued", 0), w.message("k", rule.InOrder, "next", 0))
		for range 30 {
			urgent := w.message("other", rule.InOrder, "urgent", 0)
			urgent.Payload = keyed.Pack(amqp091.Publishing{Priority: 9})
			w.post(urgent)
			w.run(3 * time.Second)
			turn := wire.Read(w.queued[1].Headers).Turn
			w.locked(func() { w.queued = w.queued[:1] })
			w.post(&keyed.Call{Op: keyed.Done, Topic: "t", Key: "other", ID: turn.ID, Time: int64(turn.Index)})
		}
		assert.NotContains(t, w.payloads(), "next")
	})
}

func TestAMessageThatMayNotHaveReachedItsQueueIsOfferedAgain(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		s := w.subscribe(takes(time.Second))
		w.locked(func() {
			w.destination = func(_ plan.Destination, p amqp091.Publishing) (machine.Outcome, time.Duration) {
				if p.MessageId != "large" {
					return machine.Outcome{}, 0
				}
				return machine.Outcome{Cause: keyed.Silent}, time.Second
			}
		})
		w.elect()
		want := []string{"a", "b", "c", "large", "last"}
		for _, name := range want {
			msg := w.message("k", rule.InOrder, name, 0)
			if name == "large" {
				padded(msg, 12<<20) // It has no copy, and this far back it rests for minutes.
			}
			w.post(msg)
		}
		w.run(10 * time.Second)
		w.kill()
		w.refuse("")
		w.elect()
		w.run(time.Hour)
		assert.Equal(t, want, s.ran("k"))
	})
}

func TestAKeyWhoseMessageHasVanishedFreesItselfButNotWhileThatMayRun(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.elect()
		w.post(w.message("k", rule.InOrder, "purged", 0), w.message("k", rule.InOrder, "slow", 0), w.message("k", rule.InOrder, "last", 0))
		w.run(time.Hour)
		require.Equal(t, []string{"purged"}, w.payloads(), "it is still in the queue")
		assert.Equal(t, "k", w.summary().Stuck[0].Key)
		assert.Equal(t, 2, w.summary().Lines[0].Waiting)

		w.kill()
		w.elect()
		purged := w.queued[0]
		w.locked(func() { w.queued = nil })
		s := w.subscribe(func(payload string, _ int) (time.Duration, time.Duration) {
			if payload == "slow" {
				return time.Hour, 0
			}
			return 0, 0
		})
		w.run(45 * time.Second)
		assert.Equal(t, []string{"purged", "slow"}, w.payloads())
		assert.ErrorContains(t, w.reported()[0], "purged")

		// If it turns up all the same, it is not lost, and it does not run beside the other.
		s.running.Go(func() { s.deliver(purged, false) })
		w.run(50 * time.Minute)
		assert.Equal(t, []string{"purged", "slow"}, w.payloads())
		w.run(time.Hour)
		assert.Equal(t, []string{"slow", "last", "purged"}, s.ran("k"))
	})
}

func TestATenantThatIsDownForAnHourDelaysNobodyCostsLittleAndDrainsInOrder(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		// This has the bytes of 100,000 messages of 1 KB, in fewer.
		const backlog, size = 6000, 16 << 10
		down := time.Now().Add(time.Hour)
		s := w.subscribe(func(payload string, _ int) (time.Duration, time.Duration) {
			if payload != "quiet" && time.Now().Before(down) {
				return 0, 10 * time.Minute
			}
			return 0, 0
		})
		w.elect()
		var want []string
		for i := range backlog {
			want = append(want, fmt.Sprint(i))
			w.post(padded(w.message("down", rule.InOrder, want[i], 0), size))
		}
		w.run(time.Minute)
		for time.Until(down) > 5*time.Minute {
			before := w.bytesOnLadder()
			sent := w.now()
			w.post(w.message("quiet", rule.InOrder, "quiet", 0), w.message("quiet", rule.InOrder, "quiet", 0))
			w.run(5 * time.Minute)
			require.Less(t, 3*(w.bytesOnLadder()-before)/300, 1<<20)
			quiet := s.byStart("quiet")
			require.Less(t, quiet[len(quiet)-1].start.Sub(sent), 50*ms)
		}
		w.run(time.Hour)
		assert.Equal(t, want, slices.Compact(s.ran("down")))
	})
}

func TestALineOfMessagesWithNoCopiesDrainsAtItsHandlersPace(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		const backlog = 1000
		w.copyBytes = 0
		w.elect()
		for i := range backlog {
			w.post(padded(w.message("k", rule.InOrder, fmt.Sprint(i), 0), 1<<10))
		}
		w.run(2 * time.Minute)
		s := w.subscribe(takes(5 * ms))
		w.run(30*time.Second + backlog*10*ms) // Those on the ladder must come back once.
		assert.Len(t, s.ran("k"), backlog)
	})
}

func TestALineWhoseCopiesAreLostWaitsNoLongerForThemThanItHasAlready(t *testing.T) {
	for _, stalled := range []time.Duration{40 * time.Second, 100 * time.Second, 5 * time.Minute, time.Hour} {
		inWorld(t, 1, func(w *world) {
			w.elect()
			w.post(w.message("k", rule.InOrder, "first", 0), w.message("k", rule.InOrder, "second", 0))
			w.run(stalled)
			w.kill()
			w.locked(func() { w.copies = nil })
			w.elect()
			s := w.subscribe(takes(ms))
			w.run(min(stalled, 15*time.Minute))
			assert.Equal(t, []string{"first", "second"}, s.ran("k"), stalled)
		})
	}
}

func TestPagesOfAnySizeListKeysAndLinesTogetherInOrder(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.elect()
		for _, key := range []string{"a", "k1", "k2", "k4", "k7", "k8", "z"} {
			w.post(w.message(key, rule.InOrder, key, time.Hour))
		}
		for _, key := range []string{"b", "k3", "k4", "k5", "y"} {
			w.post(w.message(key, rule.Latest, key, time.Hour))
		}
		want := []string{"k1", "k2", "k3", "k4", "k5", "k7", "k8"}
		for from := range want {
			for limit := 1; limit <= len(want); limit++ {
				page := w.ask(&keyed.Call{Op: keyed.Page, Topic: "t", Key: "k", From: want[from], Limit: limit})
				var keys []string
				for _, e := range page.Entries {
					keys = append(keys, e.Key)
				}
				require.Equal(t, want[from:min(from+limit+1, len(want))], keys)
				require.Equal(t, from+limit < len(want), page.Found)
			}
		}
		assert.Equal(t, len(want), w.ask(call(keyed.CancelAll, "k")).Cancelled)
	})
}

func TestAKeyWithARateGoesOnAfterARefusalThoughMemoryIsFull(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.noMemory = true
		s := w.subscribe(takes(ms))
		w.refuse(keyed.Rejected)
		w.elect()
		w.post(w.message("k", "limit 0 20", "first", 0), w.message("k", "limit 0 20", "second", 0))
		w.run(10 * time.Second)
		w.refuse("")
		w.run(2 * time.Minute)
		assert.Equal(t, []string{"first", "second"}, s.ran("k"))
	})
}
