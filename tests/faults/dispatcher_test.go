package faults

import (
	"slices"
	"sync"
	"syscall"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/plan"
)

// inbox is that of a topic on the default exchange.
func (t topic) inbox() plan.Inbox {
	return t.Ladder.InboxOf(plan.Destination{Mode: plan.Hold, Key: t.queue()})
}

// depose harms the main topic's dispatcher, and mends it only once another is at work.
func (r *rig) depose(harm func(place int, dispatcher *child) (mend func())) {
	place := -1
	r.await("a dispatcher", func() bool {
		place = slices.IndexFunc(r.children(), func(c *child) bool { return c.dispatches(mainTopic.inbox().Name()) })
		return place >= 0
	})
	mend := harm(place, r.children()[place])
	defer mend()
	r.awaitDispatcher(r.publishers[(place+1)%programs].Load(), mainTopic)
}

func killDispatcher(r *rig) {
	r.depose(func(place int, dispatcher *child) func() {
		r.kill(dispatcher)
		return func() { r.restart(place) }
	})
}

// freezeDispatcher lets it wake in the middle of a batch, when it has long been deposed.
func freezeDispatcher(r *rig) {
	r.depose(func(_ int, dispatcher *child) func() {
		require.NoError(r.t, dispatcher.cmd.Process.Signal(syscall.SIGSTOP))
		return func() { require.NoError(r.t, dispatcher.cmd.Process.Signal(syscall.SIGCONT)) }
	})
}

func cutOffDispatcher(r *rig) {
	r.depose(func(place int, _ *child) func() { return r.proxies[place].Stall() })
}

// policyConsumerTimeout strikes the index, whose chunks a dispatcher holds unacked.
func policyConsumerTimeout(r *rig) {
	lift := r.catchAll(rabbithole.PolicyDefinition{"consumer-timeout": consumerTimeout.Milliseconds()})
	// RabbitMQ 4.3 reads the timeout when a consumer starts.
	cutConnections(r)
	time.Sleep(r.between(2*consumerTimeout, 5*consumerTimeout))
	r.awaitService()
	lift()
	cutConnections(r)
}

// cancelSome starts stories whose messages wait, and cancels or moves two in three of them.
func (r *rig) cancelSome(c *child, t topic, wait time.Duration) []*story {
	stories := make([]*story, 60)
	var calls sync.WaitGroup
	for i := range stories {
		s := r.ledger.newStory(t)
		stories[i] = s
		calls.Go(func() {
			r.take(c, s, latest, job{Delay: wait})
			if second := []verb{"", cancellation, latest}[i%3]; second != "" {
				r.take(c, s, second, job{Delay: wait})
			}
		})
	}
	calls.Wait()
	return stories
}

// cancelUnread uses a publisher that never dispatches. If no other program does,
// its cancels are confirmed in time, and read long after the messages fell due.
func (r *rig) cancelUnread(t topic) []*story {
	publisher := r.start(0, setup{Publishes: true, Timeout: defaultBound, WithoutDispatching: true})
	defer r.stop(publisher)
	return r.cancelSome(publisher, t, time.Second)
}

func stopEveryProgram(r *rig) {
	r.stop(r.children()...)
	stopped := time.Now()
	r.cancelUnread(mainTopic)
	time.Sleep(r.between(3*time.Second, 10*time.Second))

	resumed := time.Now()
	for _, place := range r.random.Perm(2 * programs) {
		r.restart(place)
	}
	for _, s := range r.standing {
		r.awaitTick(s)
		require.LessOrEqual(r.t, r.ledger.ticksBetween(s, stopped, resumed), 1, "ticks of %s for the time when no program ran", s.Key)
	}
}

// indexed is a topic of its own, so that no other key is excused when its index is destroyed.
type indexed struct {
	topic
	// dispatcher is the only program that has used the topic.
	dispatcher *child
	stories    []*story
	series     *series
}

func (r *rig) newIndexed() *indexed {
	x := &indexed{
		topic:      r.idleTopic("indexed", mainTopic.client),
		dispatcher: r.start(0, setup{Publishes: true, Timeout: defaultBound}),
	}
	x.series = r.ledger.newSeries(x.topic, recurrence{Key: "survivor", Interval: 500 * time.Millisecond})
	r.await("a series", func() bool { return r.publishSeries(x.dispatcher, x.series) })
	x.stories = r.cancelSome(x.dispatcher, x.topic, 2*time.Second)
	// An answer shows that the index has all that came before.
	r.insist(x.dispatcher, x.stories[0], lookUp, job{})
	return x
}

// purgeIndex needs the dispatcher gone, since a purge spares what is unacked.
func purgeIndex(r *rig) {
	x := r.newIndexed()
	r.stop(x.dispatcher)
	ch := r.env.Channel()
	r.await("chunks to purge", func() bool {
		purged, err := ch.QueuePurge(x.inbox().Index(), false)
		require.NoError(r.t, err)
		return purged > 0
	})
	r.outliveIndex(x)
}

func deleteIndex(r *rig) {
	x := r.newIndexed()
	if r.random.IntN(2) == 0 {
		r.stop(x.dispatcher)
	}
	_, err := r.env.Channel().QueueDelete(x.inbox().Index(), false, false, false)
	require.NoError(r.t, err)
	r.outliveIndex(x)
}

// expireInbox has no dispatcher for longer than a catch-all policy lets
// chunks, requests and due messages wait.
func expireInbox(r *rig) {
	lift := r.shortTTL()
	x := r.newIndexed()
	r.stop(x.dispatcher)
	x.stories = append(x.stories, r.cancelUnread(x.topic)...)
	time.Sleep(3 * time.Second)
	lift()
	r.outliveIndex(x)
}

// outliveIndex lets what was cancelled be delivered, but nothing be lost or
// early. Keys that come after a new dispatcher have no excuse at all.
func (r *rig) outliveIndex(x *indexed) {
	for _, s := range x.stories {
		r.ledger.took(s, step{verb: loseIndex, ended: time.Now()})
	}
	publisher := r.publishers[0].Load()
	for _, s := range x.stories[:12] {
		r.insist(publisher, s, pick(r, []verb{cancel, latest, first, lookUp}), job{Delay: time.Second})
	}
	r.subscribe(x.topic)
	r.awaitDispatcher(publisher, x.topic)
	r.awaitTick(x.series)
	r.cancelSome(publisher, x.topic, time.Second)
	r.cancelSeries(x.series)
	r.stop(x.dispatcher)
}
