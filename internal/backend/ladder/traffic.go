package ladder

import (
	"maps"
	"sync"
	"time"

	"github.com/millpond-go/millpond/internal/plan"
)

// A load is a count of messages, in which each 8 KiB of body counts as one more.
const (
	bytesPerLoad = 8 << 10
	// A delay that puts this load on one destination earns its lane.
	earningLoad   = 1000
	earningWindow = 10 * time.Second
	// A queue that gets this load is spread over its shards, until it has not for spreadLasts.
	spreadingLoad   = 3000
	spreadingWindow = 3 * time.Second
	spreadLasts     = 10 * time.Second
	// refusalLasts is how long a flow that could not have its queues goes without asking again.
	refusalLasts = 10 * time.Minute
	// mostFlows bounds the flows that are measured at one time.
	mostFlows = 4096
)

// standing is which queues a flow may use.
type standing uint8

const (
	// onLadder flows have no lane of their own.
	onLadder standing = iota
	oneQueue
	allShards
)

// flowID is the lane or rung that a flow of messages enters, or would like to.
type flowID struct {
	lane plan.LaneSpec
	rung plan.Rung
}

// flow is the recent messages of a flowID.
type flow struct {
	standing standing
	// asking is set while the queues of the next standing are being provided.
	asking       bool
	refusedUntil time.Time
	load         int
	since        time.Time // when load began to be counted
	spreadUntil  time.Time
	calls        uint8 // picks shards in turn
}

// traffic decides which flows are busy. It does no I/O, and is safe for concurrent use.
type traffic struct {
	mu     sync.Mutex
	flows  map[flowID]*flow
	tidied time.Time
}

func newTraffic() *traffic { return &traffic{flows: map[flowID]*flow{}} }

// choice is what the messages of one call and one flow do.
type choice struct {
	standing standing
	shard    uint8
	// asking is set while the flow waits for more queues.
	asking bool
	// ask is set for the one call that must provide them, and then call grant or refuse.
	ask bool
}

// choose counts the load of one call. A flow that is not known starts at least.
func (t *traffic) choose(id flowID, least standing, load int, now time.Time) choice {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.tidy(now)
	f := t.flows[id]
	if f == nil && load > 0 && len(t.flows) < mostFlows {
		f = &flow{standing: least, since: now}
		t.flows[id] = f
	}
	if f == nil {
		return choice{standing: least}
	}
	// One large call earns a lane, but only a run of calls can use shards.
	busy := f.count(min(load, earningLoad), now)
	if busy && f.standing != onLadder {
		f.spreadUntil = now.Add(spreadLasts)
	}
	ask := busy && f.standing != allShards && !f.asking && !now.Before(f.refusedUntil)
	f.asking = f.asking || ask
	c := choice{standing: f.standing, asking: f.asking, ask: ask}
	if f.standing == allShards && now.Before(f.spreadUntil) {
		f.calls++
		c.shard = f.calls % plan.Shards
	}
	return c
}

// count tells whether the flow has just reached the load that its standing looks for.
func (f *flow) count(load int, now time.Time) bool {
	enough := spreadingLoad
	window := spreadingWindow
	if f.standing == onLadder {
		enough = earningLoad
		window = earningWindow
	}
	if now.Sub(f.since) > window {
		f.restart(now)
	}
	f.load += load
	if f.load < enough {
		return false
	}
	f.restart(now)
	return true
}

func (f *flow) restart(now time.Time) {
	f.load = 0
	f.since = now
}

// tidy forgets the flows that never became busy.
func (t *traffic) tidy(now time.Time) {
	if now.Sub(t.tidied) < earningWindow {
		return
	}
	t.tidied = now
	maps.DeleteFunc(t.flows, func(id flowID, f *flow) bool {
		earned := f.standing == allShards || f.standing == oneQueue && id.lane.Wait > 0
		return !earned && !f.asking && now.After(f.refusedUntil) && now.Sub(f.since) > earningWindow
	})
}

// grant lets a flow use the queues that it asked for.
func (t *traffic) grant(id flowID, granted standing) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if f := t.flows[id]; f != nil {
		f.standing = granted
		f.asking = false
	}
}

// refuse puts a flow back, and keeps it from asking for a while.
func (t *traffic) refuse(id flowID, back standing, until time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if f := t.flows[id]; f != nil {
		f.standing = back
		f.asking = false
		f.refusedUntil = until
	}
}
