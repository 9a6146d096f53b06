package faults

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/millpond-go/millpond/internal/transport"
)

const (
	// maxCalls bounds the Publish calls under way in the steady traffic.
	maxCalls = 64
	// maxBehind is above the most messages that a fault leaves waiting on purpose.
	maxBehind  = 1200
	maxBatch   = 19
	usualDelay = 3 * time.Second
)

// probe shows that a delay and a retry work.
var probe = job{Delay: 50 * time.Millisecond, Failures: 1}

// randomJob is one of the steady mix of delays, retries and dead letters.
func randomJob(random *rand.Rand, longest time.Duration) (j job) {
	switch n := random.IntN(100); {
	case n < 15:
	case n < 18:
		j.Delay = time.Duration(1+random.Int64N(int64(longest/time.Second))) * time.Second
	default:
		j.Delay = time.Duration(1 + random.Int64N(int64(usualDelay)))
	}
	switch n := random.IntN(100); {
	case n < 1:
		j.Failures = len(retryWaits) + 1
	case n < 3:
		j.Failures = random.IntN(2)
		j.Permanent = true
	case n < 8:
		j.Failures = 2 + random.IntN(len(retryWaits)-1)
	case n < 20:
		j.Failures = 1
	}
	return j
}

// offer has a program publish jobs once. It is safe for concurrent use.
func (r *rig) offer(c *child, o order, then func(reply)) []job {
	o.Verb = publish
	o.Jobs = r.ledger.enter(o.Topic.Name, o.Jobs)
	c.tell(o, func(answer reply) {
		r.ledger.published(o.Jobs, answer)
		then(answer)
	})
	return o.Jobs
}

// flow publishes the steady traffic, whatever faults there are. stop returns
// once every call has.
func (r *rig) flow() (stop func()) {
	ctx, end := context.WithCancel(r.t.Context())
	var calls sync.WaitGroup
	if r.brief {
		calls.Go(func() { r.watchBacklog(ctx) })
	}
	if r.keyedRate > 0 {
		calls.Go(func() { r.flowKeys(ctx) })
	}
	calls.Go(func() {
		random := rand.New(rand.NewPCG(*seed, 1))
		places := make(chan struct{}, maxCalls)
		tick := time.NewTicker(time.Second * (1 + maxBatch) / 2 / time.Duration(r.rate))
		defer tick.Stop()
		for ; ctx.Err() == nil; <-tick.C {
			r.letCatchUp(ctx)
			jobs := make([]job, 1+random.IntN(maxBatch))
			for i := range jobs {
				jobs[i] = randomJob(random, r.longest)
			}
			places <- struct{}{}
			calls.Add(1)
			r.offer(r.anyPublisher(random), order{Topic: mainTopic, Jobs: jobs}, func(reply) {
				<-places
				calls.Done()
			})
		}
	})
	return func() {
		end()
		done := make(chan struct{})
		go func() {
			calls.Wait()
			close(done)
		}()
		receive(r, "a Publish of the steady traffic", done)
	}
}

// letCatchUp holds a brief run's traffic back while the programs are far behind. That run
// shares its machine with other tests, where a backlog would slow it down ever more.
func (r *rig) letCatchUp(ctx context.Context) {
	for ctx.Err() == nil && r.farBehind.Load() {
		time.Sleep(100 * time.Millisecond)
	}
}

// watchBacklog keeps farBehind true to the ledger, which is too long to read for each call.
func (r *rig) watchBacklog(ctx context.Context) {
	for transport.Sleep(ctx, time.Second) {
		r.farBehind.Store(r.ledger.unfinished() > maxBehind)
	}
}

// call publishes once, and waits for the outcome.
func (r *rig) call(c *child, o order) ([]job, reply) {
	r.t.Helper()
	answer := make(chan reply, 1)
	jobs := r.offer(c, o, func(a reply) { answer <- a })
	return jobs, receive(r, "Publish", answer)
}

// sendBy publishes until it succeeds. Each try has new IDs, so the ledger
// counts none of them as a duplicate.
func (r *rig) sendBy(c *child, t topic, jobs []job) (sent []job) {
	r.t.Helper()
	r.await("a Publish to "+t.Name+" that succeeds", func() bool {
		var answer reply
		sent, answer = r.call(c, order{Topic: t, Jobs: jobs})
		if answer.Err == errGone {
			r.t.Fatalf("a publisher ended with %s", c.cmd.ProcessState)
		}
		return answer.Err == ""
	})
	return sent
}

func (r *rig) send(t topic, jobs []job) []job {
	r.t.Helper()
	return r.sendBy(r.publishers[0].Load(), t, jobs)
}

func (r *rig) awaitFinished(what string, jobs []job) {
	r.t.Helper()
	r.await(what, func() bool {
		return !slices.ContainsFunc(jobs, func(j job) bool { return !r.ledger.look(j.ID).finished() })
	})
}

// awaitService returns once a delay and a retry work through every publisher, and a dispatcher works.
func (r *rig) awaitService() {
	r.t.Helper()
	var probes []job
	for i := range r.publishers {
		probes = append(probes, r.sendBy(r.publishers[i].Load(), mainTopic, []job{probe})...)
	}
	if r.keyedRate > 0 {
		r.awaitDispatcher(r.publishers[0].Load(), mainTopic)
	}
	r.awaitFinished("service to resume", probes)
}

func repeat(n int, jobs ...job) []job { return slices.Repeat(jobs, n) }
