package faults

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
)

// lineLength is how many messages a line has, unless a call fails.
const lineLength = 16

// lineKinds are the rules that the steady traffic uses, each on one key after another.
var lineKinds = []turns{{Rule: inOrder}, {Rule: limited, InFlight: 3}, {Rule: limited, InFlight: 2, PerSecond: 4}, {Rule: unique}, {Rule: newest}}

// flowLines uses keys that last until done until ctx ends, and returns once every call has.
func (r *rig) flowLines(ctx context.Context) {
	var tellers sync.WaitGroup
	defer tellers.Wait()
	for kind, rule := range lineKinds {
		tellers.Go(func() {
			random := rand.New(rand.NewPCG(*seed, 3+uint64(kind)))
			for n := 0; ctx.Err() == nil; n++ {
				rule.Key = "line-" + strconv.Itoa(kind) + "-" + strconv.Itoa(n)
				r.tellLine(ctx, random, r.ledger.newLine(rule))
			}
		})
	}
}

// tellLine publishes in bursts, so that messages wait their turn.
func (r *rig) tellLine(ctx context.Context, random *rand.Rand, l *line) {
	for n := 1; n <= lineLength && ctx.Err() == nil; n++ {
		r.letCatchUp(ctx)
		j := job{Work: time.Duration(random.Int64N(int64(30 * time.Millisecond)))}
		// A newer message takes the place of a retry, so that one would never be settled.
		if l.Rule != newest {
			mixed := randomJob(random, r.longest)
			j.Failures = mixed.Failures
			j.Permanent = mixed.Permanent
		}
		confirmed := r.extend(r.anyPublisher(random), l, j)
		if !confirmed || n%(lineLength/2) == 0 {
			time.Sleep(usualDelay + time.Duration(random.Int64N(int64(usualDelay))))
		}
		if !confirmed {
			return // The message may yet come, at any place in the order.
		}
	}
}

// extend publishes a line's next message, and tells whether the call succeeded. It is safe for concurrent use.
func (r *rig) extend(c *child, l *line, j job) bool {
	jobs := r.ledger.enter(mainTopic.Name+" "+l.Key, []job{j})
	r.ledger.locked(func() { r.ledger.entries[jobs[0].ID].takesTurns = true })
	succeeded := c.askTimed(order{Verb: takeTurn, Topic: mainTopic, Jobs: jobs, Turns: l.turns}).Err == ""
	r.ledger.locked(func() {
		entries := r.ledger.entries
		if l.Rule == newest && len(l.ids) > 0 {
			entries[l.ids[len(l.ids)-1]].confirmed = false // This one may have replaced it.
		}
		this := entries[jobs[0].ID]
		this.keyed = true
		// Only a unique job's first message is sure to find its key free.
		this.confirmed = succeeded && (l.Rule != unique || len(l.ids) == 0)
		if succeeded {
			l.ids = append(l.ids, this.ID)
		}
	})
	return succeeded
}

// judgeLines comes once nothing waits. judgeKeys sees to it that no key is still taken.
func (r *rig) judgeLines() {
	ran, faults := r.ledger.auditLines()
	r.t.Logf("messages of keys that last until done %d, out of turn %d", ran, len(faults))
	assert.Positive(r.t, ran, "messages that took turns")
	assert.Empty(r.t, faults[:min(len(faults), 10)])
}
