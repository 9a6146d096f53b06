package faults

import (
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/internal/plan"
)

// backlog counts what each queue holds, unacked and held messages included.
func (r *rig) backlog() map[string]int {
	held := map[string]int{}
	native := r.env.AtLeast(4, 4)
	for _, row := range r.ctl(r.env.Broker.Nodes[0], "list_queues", "name", "messages") {
		require.Len(r.t, row, 2)
		n, err := strconv.Atoi(row[1])
		if !isNeverEmpty(row[0]) && !holdsSpentPayloads(row[0], native) && (n > 0 || err != nil) {
			held[row[0]] = n
		}
	}
	return held
}

// isNeverEmpty is true of the queues that hold something when all work is done.
func isNeverEmpty(queue string) bool {
	name, _, _ := strings.Cut(queue, ".")
	ladder := plan.Prefix(name)
	return ladder == storedLadder || plan.IsDead(queue) || ladder.IsUpkeep(queue) || strings.HasPrefix(queue, ladder.Root()+"index.")
}

// holdsSpentPayloads is true of the queues in which a dispatcher leaves payloads that it no
// longer needs, for up to an hour: its copies, and the waits that are longer than any job's
// delay. A payload there that was still owed would show as a lost message or a key that is taken.
func holdsSpentPayloads(queue string, native bool) bool {
	name, _ := strings.CutPrefix(queue, mainLadder.Root())
	rung, isRung := plan.ParseRung(strings.TrimPrefix(name, "rung."))
	return strings.HasPrefix(name, "copies.") || isRung && rung.Wait() >= time.Minute ||
		native && strings.HasPrefix(name, "lane."+mainLadder.Keyed())
}

// deadLetters are listed by ID.
func (r *rig) deadLetters(topics ...topic) map[int]millpond.DeadLetter {
	dead := map[int]millpond.DeadLetter{}
	for _, t := range topics {
		letters, err := millpond.NewDeadLetters(t.config(r.env.URL), nil, millpond.WithPrefix(string(t.Ladder)))
		require.NoError(r.t, err)
		for letter, err := range letters.List(r.t.Context(), t.queue(), millpond.DeadLetterFilter{}) {
			require.NoError(r.t, err)
			id, err := strconv.Atoi(letter.UUID())
			require.NoError(r.t, err)
			dead[id] = letter
		}
		require.NoError(r.t, letters.Close())
	}
	return dead
}

// judge lets the traffic run out, closes the programs and audits the ledger.
// A handled message counts as acked because no queue holds anything by then.
func (r *rig) judge() {
	r.endSeries()
	brokertest.Within(r.longest+r.patience, func() bool { return r.ledger.unfinished() == 0 })
	var backlog map[string]int
	brokertest.Within(r.patience, func() bool {
		backlog = r.backlog()
		return len(backlog) == 0
	})
	if r.keyedRate > 0 {
		r.judgeKeys()
	}
	r.stop(r.children()...)

	dead := map[int]bool{}
	for id := range r.deadLetters(r.topics...) {
		dead[id] = true
	}
	a := r.ledger.audit(dead)
	r.t.Logf("duplicates by the fault that had last begun: %s", tally(a.duplicatesByFault))
	r.t.Logf("%s\nlongest Publish %s", a, r.ledger.longestCall.Round(time.Millisecond))
	assert.Empty(r.t, backlog, "messages that are stuck or not acked")
	assert.Less(r.t, r.ledger.longestCall, brokertest.Patience, "the longest Publish")
	assert.Greater(r.t, a.confirmed, a.dead, "confirmed messages")
	assert.Positive(r.t, a.dead, "dead letters")
	for what, entries := range map[string][]*entry{"lost": a.lost, "early": a.early, "healthy dead letters": a.strayed, "run again with no failure": a.repeated} {
		report := r.t.Errorf
		if what == "lost" && r.lossy() {
			report = r.t.Logf
		}
		if len(entries) > 0 {
			report("%d %s, published during %s", len(entries), what, describe(entries))
		}
	}
}
