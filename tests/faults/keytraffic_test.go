package faults

import (
	"cmp"
	"context"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
)

const (
	// maxStories bounds the keys that the steady traffic is using.
	maxStories = 500
	// maxSteps is the length of the longest story in the steady traffic.
	maxSteps = 5
)

// keyedTopics have an inbox each: one for a queue, and one for an exchange.
var keyedTopics = []topic{mainTopic, {userPrefix + "events", client{Ladder: mainLadder, Fanout: true}}}

// planStanding enters the series that last the whole run.
func (r *rig) planStanding() {
	r.standing = []*series{
		r.ledger.newSeries(keyedTopics[0], recurrence{Key: "second", Interval: time.Second}),
		r.ledger.newSeries(keyedTopics[0], recurrence{Key: "cron", Interval: 2 * time.Second, Cron: "*/2 * * * * *"}),
		r.ledger.newSeries(keyedTopics[1], recurrence{Key: "quick", Interval: 300 * time.Millisecond}),
	}
}

// take has a program do one step of a story. It is safe for concurrent use on different stories.
func (r *rig) take(c *child, s *story, v verb, j job) step {
	call := step{verb: v}
	o := order{Verb: v, Topic: s.topic, Key: s.key}
	if call.schedules() {
		o.Jobs = r.ledger.enter(s.topic.Name, []job{j})
		call.id = o.Jobs[0].ID
	}
	began := time.Now()
	answer := <-c.ask(o)
	if answer.Err != errGone {
		began = answer.Began
	}
	call.due = began.Add(j.Delay)
	call.ended = began.Add(answer.Took)
	call.failed = answer.Err != ""
	call.found = answer.Found
	call.foundID = answer.FoundID
	r.ledger.took(s, call)
	return call
}

// tellStory schedules under a new key, and then moves, cancels or looks at it
// through any publisher. Some steps aim at the very moment that it is due.
func (r *rig) tellStory(random *rand.Rand) {
	s := r.ledger.newStory(keyedTopics[random.IntN(len(keyedTopics))])
	verbs := []verb{latest, latest, latest, first}
	var due time.Time
	for i := range 1 + random.IntN(maxSteps) {
		switch {
		case i == 0:
		case random.IntN(4) == 0:
			time.Sleep(min(time.Until(due), usualDelay) + time.Duration(random.Int64N(int64(40*time.Millisecond))) - 15*time.Millisecond)
		default:
			time.Sleep(time.Duration(random.Int64N(int64(time.Second))))
		}
		call := r.take(r.publishers[random.IntN(programs)].Load(), s, verbs[random.IntN(len(verbs))], randomJob(random, r.longest))
		if call.schedules() {
			due = call.due
		}
		verbs = []verb{latest, latest, latest, first, cancel, cancel, cancellation, lookUp}
	}
}

// flowKeys uses keys until ctx ends, whatever faults there are, and returns once every call has.
func (r *rig) flowKeys(ctx context.Context) {
	var calls sync.WaitGroup
	defer calls.Wait()
	calls.Go(func() { r.rotateSeries(ctx) })
	places := make(chan struct{}, maxStories)
	tick := time.NewTicker(time.Second * (1 + maxSteps) / 2 / time.Duration(r.keyedRate))
	defer tick.Stop()
	for n := uint64(0); ctx.Err() == nil; n++ {
		places <- struct{}{}
		calls.Go(func() {
			r.tellStory(rand.New(rand.NewPCG(*seed, 1<<32+n)))
			<-places
		})
		<-tick.C
	}
}

// publishSeries tells whether the rule was confirmed. It is safe for concurrent use.
func (r *rig) publishSeries(c *child, s *series) bool {
	answer := <-c.ask(order{Verb: recur, Topic: s.topic, Rule: s.recurrence})
	r.ledger.locked(func() { s.published = append(s.published, time.Now()) })
	return answer.Err == ""
}

// rotateSeries gives one key after another a rule, the same rule, another rule and a cancel.
func (r *rig) rotateSeries(ctx context.Context) {
	random := rand.New(rand.NewPCG(*seed, 2))
	publisher := func() *child { return r.publishers[random.IntN(programs)].Load() }
	for n := 0; ctx.Err() == nil; n++ {
		t := keyedTopics[n%len(keyedTopics)]
		key := "rotating-" + strconv.Itoa(n)
		old := r.ledger.newSeries(t, recurrence{Key: key, Interval: 200 * time.Millisecond})
		changed := r.ledger.newSeries(t, recurrence{Key: key, Interval: 330 * time.Millisecond})
		for _, stage := range []struct{ starts, ends *series }{{old, nil}, {old, nil}, {changed, old}, {nil, changed}} {
			began := time.Now()
			var confirmed bool
			if stage.starts != nil {
				confirmed = r.publishSeries(publisher(), stage.starts)
			} else {
				confirmed = (<-publisher().ask(order{Verb: cancel, Topic: t, Key: key})).Err == ""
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
				<-publisher().ask(order{Verb: cancellation, Topic: t, Key: key})
				break
			}
		}
	}
}

// insist repeats a step until it succeeds.
func (r *rig) insist(c *child, s *story, v verb, j job) (call step) {
	r.t.Helper()
	r.await("a "+string(v)+" on "+s.topic.Name+" that succeeds", func() bool {
		call = r.take(c, s, v, j)
		return !call.failed
	})
	return call
}

// awaitDispatcher returns once a keyed message that c has published is handled.
func (r *rig) awaitDispatcher(c *child, t topic) {
	r.t.Helper()
	var call step
	r.await("a keyed Publish to "+t.Name+" that succeeds", func() bool {
		call = r.take(c, r.ledger.newStory(t), latest, job{Delay: 50 * time.Millisecond})
		return !call.failed
	})
	r.awaitFinished("a dispatcher of "+t.Name, []job{{ID: call.id}})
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
		if s.ended.IsZero() || !s.doubted.IsZero() {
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

// judgeKeys comes once nothing waits in the broker.
func (r *rig) judgeKeys() {
	for _, t := range keyedTopics {
		assert.Empty(r.t, r.must(r.publishers[0].Load(), order{Verb: listKeys, Topic: t}).Keys, "keys of %s with no message", t.Name)
	}
	a := r.ledger.auditKeys()
	r.t.Log(a)
	assert.Positive(r.t, a.delivered, "keyed messages that were delivered")
	assert.Positive(r.t, a.withheld, "keyed messages that were cancelled or replaced")
	for _, wrong := range [][]string{a.wrongKeys, a.wrongTicks} {
		for _, what := range wrong[:min(len(wrong), 10)] {
			r.t.Error(what)
		}
	}
}
