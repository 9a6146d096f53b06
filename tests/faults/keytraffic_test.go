package faults

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
)

const (
	// maxStories bounds the keys that the steady traffic is using.
	maxStories = 500
	// maxSteps is the length of the longest story in the steady traffic.
	maxSteps = 5
	// bulk is how many keys one call schedules, once in bulkEvery times.
	bulk, bulkEvery = 30, 100
)

// keyedTopics have an inbox each: one for a queue, and one for an exchange.
var keyedTopics = []topic{mainTopic, {userPrefix + "events", client{Ladder: mainLadder, Fanout: true}}}

// take has a program do one step of a story. It is safe for concurrent use on different stories.
func (r *rig) take(c *child, s *story, v verb, j job) step {
	call := step{verb: v}
	o := order{Verb: v, Topic: s.topic, Key: s.key}
	if call.schedules() {
		o.Jobs = r.ledger.enter(s.topic.Name, []job{j})
		call.id = o.Jobs[0].ID
	}
	if v == move {
		o.Due = time.Now().Add(j.Delay)
	}
	answer := c.askTimed(o)
	call = answer.complete(call, j)
	if call.moves() {
		call.due = cmp.Or(o.Due, answer.Began)
	}
	r.ledger.took(s, call)
	return call
}

// askTimed also dates the call of a program that ended first.
func (c *child) askTimed(o order) reply {
	began := time.Now()
	answer := <-c.ask(o)
	answer.Began = cmp.Or(answer.Began, began)
	return answer
}

// complete adds a reply's times and answer to a step.
func (r reply) complete(call step, j job) step {
	call.due = r.Began.Add(j.Delay)
	call.ended = r.Began.Add(r.Took)
	call.failed = r.Err != ""
	call.found = r.Found
	call.foundID = r.FoundID
	call.notKept = r.NotKept
	return call
}

// tellStory schedules under a new key, and goes on from there.
func (r *rig) tellStory(random *rand.Rand) {
	s := r.ledger.newStory(pickFrom(random, keyedTopics))
	opening := pickFrom(random, []verb{latest, latest, latest, first})
	r.goOn(random, s, r.take(r.anyPublisher(random), s, opening, randomJob(random, r.longest)).due)
}

// tellMany schedules new keys in one call. Their scattered due times make the
// dispatcher send them through the ladder together.
func (r *rig) tellMany(random *rand.Rand) {
	t := pickFrom(random, keyedTopics)
	jobs := make([]job, bulk)
	for i := range jobs {
		jobs[i].Delay = time.Second + time.Duration(random.Int64N(int64(r.longest/2)))
	}
	prefix := fmt.Sprintf("bulk-%x/", random.Uint64())
	stories, calls := r.takeMany(r.anyPublisher(random), t, prefix, jobs)
	if !r.formatTwoOnly && random.IntN(2) == 0 {
		time.Sleep(time.Duration(random.Int64N(int64(2 * time.Second))))
		r.sweep(r.anyPublisher(random), prefix, stories, calls)
		return
	}
	var tellers sync.WaitGroup
	for i, s := range stories {
		own := rand.New(rand.NewPCG(random.Uint64(), 0))
		tellers.Go(func() { r.goOn(own, s, calls[i].due) })
	}
	tellers.Wait()
}

// sweep cancels stories that have just begun, by the prefix of their keys.
func (r *rig) sweep(c *child, prefix string, stories []*story, calls []step) {
	answer := c.askTimed(order{Verb: cancelAll, Topic: stories[0].topic, Key: prefix})
	done := sweep{prefix: prefix, count: answer.Count}
	for i, s := range stories {
		r.ledger.took(s, answer.complete(step{verb: cancellation}, job{}))
		done.ids = append(done.ids, calls[i].id)
	}
	if answer.Err == "" && !calls[0].failed {
		r.ledger.locked(func() { r.ledger.sweeps = append(r.ledger.sweeps, done) })
	}
}

// takeMany begins a story for each job, all in one call. It is safe for concurrent use.
func (r *rig) takeMany(c *child, t topic, prefix string, jobs []job) (stories []*story, calls []step) {
	o := order{Verb: latestOfMany, Topic: t, Jobs: r.ledger.enter(t.Name, jobs)}
	for range jobs {
		s := r.ledger.newStoryUnder(prefix, t)
		stories = append(stories, s)
		o.Keys = append(o.Keys, s.key)
	}
	answer := c.askTimed(o)
	for i, j := range o.Jobs {
		calls = append(calls, answer.complete(step{verb: latest, id: j.ID}, j))
		r.ledger.took(stories[i], calls[i])
	}
	return stories, calls
}

// sendKeyed is send with a new key for each job.
func (r *rig) sendKeyed(t topic, jobs []job) (stories []*story, sent []job) {
	r.t.Helper()
	var calls []step
	r.await("a keyed Publish to "+t.Name+" that succeeds", func() bool {
		stories, calls = r.takeMany(r.publishers[0].Load(), t, "key-", jobs)
		return !calls[0].failed
	})
	for _, call := range calls {
		sent = append(sent, job{ID: call.id})
	}
	return stories, sent
}

// goOn moves, cancels or looks at a key through any publisher. Some steps aim
// at the very moment that it is due.
func (r *rig) goOn(random *rand.Rand, s *story, due time.Time) {
	verbs := []verb{latest, latest, latest, first, cancel, cancel, cancellation, lookUp}
	if !r.formatTwoOnly {
		verbs = append(verbs, peek, move, move, move, fire)
	}
	for range random.IntN(maxSteps) {
		pause := time.Duration(random.Int64N(int64(time.Second)))
		if random.IntN(4) == 0 {
			pause = min(time.Until(due), usualDelay) - 15*time.Millisecond + pause/25
		}
		time.Sleep(pause)
		call := r.take(r.anyPublisher(random), s, pickFrom(random, verbs), randomJob(random, r.longest))
		if call.schedules() || call.moves() {
			due = call.due
		}
	}
}

func (r *rig) anyPublisher(random *rand.Rand) *child {
	return r.publishers[random.IntN(programs)].Load()
}

// flowKeys uses keys until ctx ends, whatever faults there are, and returns once every call has.
func (r *rig) flowKeys(ctx context.Context) {
	var calls sync.WaitGroup
	defer calls.Wait()
	calls.Go(func() { r.rotateSeries(ctx) })
	if !r.formatTwoOnly {
		calls.Go(func() { r.flowLines(ctx) })
	}
	places := make(chan struct{}, maxStories)
	tick := time.NewTicker(time.Second * (1 + maxSteps) / 2 / time.Duration(r.keyedRate))
	defer tick.Stop()
	for n := uint64(0); ctx.Err() == nil; n++ {
		r.letCatchUp(ctx)
		places <- struct{}{}
		calls.Go(func() {
			random := rand.New(rand.NewPCG(*seed, 1<<32+n))
			if n%bulkEvery == 0 {
				r.tellMany(random)
			} else {
				r.tellStory(random)
			}
			<-places
		})
		<-tick.C
	}
}

// insist repeats a step until it succeeds.
func (r *rig) insist(c *child, s *story, v verb, j job) {
	r.t.Helper()
	r.await("a "+string(v)+" on "+s.topic.Name+" that succeeds", func() bool { return !r.take(c, s, v, j).failed })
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

// judgeKeys comes once nothing waits in the broker.
func (r *rig) judgeKeys() {
	for _, t := range keyedTopics {
		assert.Empty(r.t, r.must(r.publishers[0].Load(), order{Verb: listKeys, Topic: t}).Keys, "keys of %s with no message", t.Name)
	}
	if !r.formatTwoOnly {
		r.judgeLines()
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
