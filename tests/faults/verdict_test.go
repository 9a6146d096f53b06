package faults

import (
	"strconv"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/internal/plan"
)

// backlog counts what each queue holds, unacked and held messages included,
// and leaves out the dead letters.
func (r *rig) backlog() map[string]int {
	held := map[string]int{}
	for _, row := range r.ctl(r.env.Broker.Nodes[0], "list_queues", "name", "messages") {
		require.Len(r.t, row, 2)
		if n, err := strconv.Atoi(row[1]); !plan.IsDead(row[0]) && (n > 0 || err != nil) {
			held[row[0]] = n
		}
	}
	return held
}

func (r *rig) deadLetters() map[int]bool {
	letters, err := millpond.NewDeadLetters(mainLadder.config(r.env.URL), nil)
	require.NoError(r.t, err)
	defer letters.Close()
	dead := map[int]bool{}
	for _, topic := range r.topics {
		for letter, err := range letters.List(r.t.Context(), queueOf(topic), millpond.DeadLetterFilter{}) {
			require.NoError(r.t, err)
			id, err := strconv.Atoi(letter.UUID())
			require.NoError(r.t, err)
			dead[id] = true
		}
	}
	return dead
}

// judge lets the traffic run out, closes the programs and audits the ledger.
// A handled message counts as acked because no queue holds anything by then.
func (r *rig) judge() {
	r.within(r.longest+r.patience, func() bool { return r.ledger.unfinished() == 0 })
	var backlog map[string]int
	r.within(r.patience, func() bool {
		backlog = r.backlog()
		return len(backlog) == 0
	})
	r.stop(r.children()...)

	a := r.ledger.audit(r.deadLetters())
	r.t.Logf("%s\nlongest Publish %s", a, r.ledger.longestCall.Round(time.Millisecond))
	assert.Empty(r.t, backlog, "messages that are stuck or not acked")
	assert.Less(r.t, r.ledger.longestCall, brokertest.Patience, "the longest Publish")
	assert.Positive(r.t, a.acked, "acked messages")
	assert.Positive(r.t, a.dead, "dead letters")
	for what, entries := range map[string][]*entry{"lost": a.lost, "early": a.early, "strayed": a.strayed} {
		report := r.t.Errorf
		if what == "lost" && r.lossy() {
			report = r.t.Logf
		}
		if len(entries) > 0 {
			report("%d %s, published during %s", len(entries), what, describe(entries))
		}
	}
}
