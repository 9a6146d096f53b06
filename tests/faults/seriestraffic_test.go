package faults

import (
	"cmp"
	"context"
	"math/rand/v2"
	"strconv"
	"time"
)

// planStanding enters the series that last the whole run.
func (r *rig) planStanding() {
	r.standing = []*series{
		r.ledger.newSeries(keyedTopics[0], recurrence{Key: "second", Interval: time.Second}),
		r.ledger.newSeries(keyedTopics[0], recurrence{Key: "cron", Interval: 2 * time.Second, Cron: "*/2 * * * * *"}),
		r.ledger.newSeries(keyedTopics[1], recurrence{Key: "quick", Interval: 300 * time.Millisecond}),
	}
}

// publishSeries tells whether the rule was confirmed. It is safe for concurrent use.
func (r *rig) publishSeries(c *child, s *series) bool {
	answer := <-c.ask(order{Verb: recur, Topic: s.topic, Rule: s.recurrence})
	return answer.Err == ""
}

// rotateSeries gives one key after another a rule, the same rule, another rule and a cancel.
func (r *rig) rotateSeries(ctx context.Context) {
	random := rand.New(rand.NewPCG(*seed, 2))
	for n := 0; ctx.Err() == nil; n++ {
		t := keyedTopics[n%len(keyedTopics)]
		key := "rotating-" + strconv.Itoa(n)
		old := r.ledger.newSeries(t, recurrence{Key: key, Interval: 200 * time.Millisecond})
		changed := r.ledger.newSeries(t, recurrence{Key: key, Interval: 330 * time.Millisecond})
		for _, stage := range []struct{ starts, ends *series }{{old, nil}, {old, nil}, {changed, old}, {nil, changed}} {
			began := time.Now()
			var confirmed bool
			if stage.starts != nil {
				confirmed = r.publishSeries(r.anyPublisher(random), stage.starts)
			} else {
				confirmed = (<-r.anyPublisher(random).ask(order{Verb: cancel, Topic: t, Key: key})).Err == ""
			}
			r.ledger.locked(func() {
				if !confirmed {
					old.doubted, changed.doubted = began, began
				} else if stage.ends != nil {
					stage.ends.ended = time.Now()
				}
			})
			time.Sleep(time.Second + time.Duration(random.Int64N(int64(time.Second))))
			if !confirmed {
				// A rule that outlives this is cancelled at the end of the run.
				<-r.anyPublisher(random).ask(order{Verb: cancellation, Topic: t, Key: key})
				break
			}
		}
	}
}

func (r *rig) awaitTick(s *series) {
	r.t.Helper()
	now := time.Now()
	r.await("a tick of "+s.Key, func() bool { return r.ledger.ticksBetween(s, now, time.Now()) > 0 })
}

// endSeries shows that the standing series have lived through every fault, and cancels all that recurs.
func (r *rig) endSeries() {
	for _, s := range r.standing {
		r.awaitTick(s)
	}
	for _, s := range r.ledger.allSeries() {
		// Those of storedTopic never tick, and are left for a move.
		if s.topic.Name != storedTopic.Name && (s.ended.IsZero() || !s.doubted.IsZero()) {
			r.cancelSeries(s)
		}
	}
}

func (r *rig) cancelSeries(s *series) {
	r.await("the cancel of "+s.Key, func() bool {
		return receive(r, "Cancel", r.publishers[0].Load().ask(order{Verb: cancel, Topic: s.topic, Key: s.Key})).Err == ""
	})
	r.ledger.locked(func() { s.ended = cmp.Or(s.ended, time.Now()) })
}
