package faults

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestARollingUpgradeAndARollbackLoseNothingAndDeliverNothingCancelled(t *testing.T) {
	t.Parallel()
	released := programOf(t, formatTwo)
	current := thisProgram(t)
	// Only the programs that the test picks stand for election, so it knows the dispatcher's release.
	r := newRig(t, run{nodes: 1, rate: 30, keyedRate: 30, longest: usualDelay, brief: true, program: released, formatTwoOnly: true, withoutDispatching: true})
	u := &upgrade{rig: r}
	u.handOver("the released dispatcher", released, nil)
	stop := r.flow()
	fromReleased := u.store()

	u.replace(current, 0, programs)
	u.handOver("a new dispatcher after a kill", current, u.kill)
	u.handOver("a released dispatcher after a close", released, u.close)
	u.handOver("a new dispatcher after a close", current, u.close)
	u.handOver("a released dispatcher after a kill", released, u.kill)

	u.replace(current, 1, programs+1)
	u.handOver("the end of the upgrade", current, u.close)
	u.open(fromReleased)
	fromCurrent := u.store()

	u.replace(released, 0, programs, 1, programs+1)
	u.handOver("the rollback", released, u.close)
	u.open(fromCurrent)
	toMove := u.store()
	delayed := u.storeDelay()

	r.send(mainTopic, []job{{Permanent: true}})
	stop()
	r.judge()
	r.stop(u.dispatcher)
	u.migrate(toMove, delayed)
}

// upgrade is a rig whose programs are of two releases.
type upgrade struct {
	*rig
	// dispatcher is the one program that stands for election.
	dispatcher *child
}

func (u *upgrade) close(c *child) { u.stop(c) }

// replace starts the successor of each place's program before it closes that one.
func (u *upgrade) replace(program string, places ...int) {
	u.program = program
	for _, place := range places {
		predecessor := u.children()[place]
		u.restart(place)
		u.stop(predecessor)
	}
}

// handOver ends the dispatcher while cancelled messages wait that only its index knows of.
func (u *upgrade) handOver(label, program string, end func(*child)) {
	u.ledger.begin(label)
	fmt.Fprintln(u.log, time.Now().Format(time.StampMicro), label)
	s := u.consumerSetup()
	s.Topics = append(slices.Clone(s.Topics), storedTopic)
	s.WithoutDispatching = false
	successor := u.launchProgram(program, programs, s)
	u.must(successor, order{Verb: ping})

	if u.dispatcher != nil {
		for i := range u.publishers {
			publisher := u.publishers[i].Load()
			stories := u.cancelSome(publisher, keyedTopics[i], usualDelay)
			// The answer shows that the dispatcher has read the cancels.
			u.insist(publisher, stories[0], lookUp, job{})
		}
		end(u.dispatcher)
	}
	u.dispatcher = successor
	for i := range u.publishers {
		for _, t := range keyedTopics {
			u.awaitDispatcher(u.publishers[i].Load(), t)
		}
	}
	require.True(u.t, successor.dispatches(mainTopic.inbox().Name()), label)
	for _, series := range u.standing {
		u.awaitTick(series)
	}
}
