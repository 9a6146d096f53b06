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
	// A delay that puts this load on one destination gets a lane of its own.
	laneLoad   = 1000
	laneWindow = 10 * time.Second
	// A queue that gets this load is spread over its shards, until it has not for spreadLasts.
	spreadLoad   = 3000
	spreadWindow = 3 * time.Second
	spreadLasts  = 10 * time.Second
	// refusalLasts is how long a flow that could not have its queues goes without asking again.
	refusalLasts = 10 * time.Minute
	// mostFlows bounds the flows that are measured at one time.
	mostFlows = 4096
)

// flow is messages that would gain from more queues, if there were many of them.
type flow struct {
	// hop is the rung or lane that they enter, whose shards would share the load.
	hop plan.Hop
	// wantsLane is set instead for the messages of one delay and destination. It is
	// the lane in which they could do all of their waiting.
	wantsLane plan.LaneSpec
}

// meter is the recent load of a flow, and what has come of it.
type meter struct {
	load  int
	since time.Time // when load began to be counted
	// busyUntil is when the flow will cease to count as busy.
	busyUntil time.Time
	// granted is set once the flow has its queues, and pending while they are being made.
	granted, pending bool
	refusedUntil     time.Time
	calls            uint8 // picks shards in turn
}

// traffic decides which flows are busy. It does no I/O, and is safe for concurrent use.
type traffic struct {
	mu     sync.Mutex
	meters map[flow]*meter
	tidied time.Time
}

func newTraffic() *traffic { return &traffic{meters: map[flow]*meter{}} }

// choice is what one call does with its messages of one flow.
type choice struct {
	// granted and pending are as in the flow's meter.
	granted, pending bool
	// shard is the one whose turn it is, while a flow that has its shards is busy.
	shard uint8
	// makeQueues is set for the one call that must have them made, and then call grant or refuse.
	makeQueues bool
}

// choose counts the load of one call.
func (t *traffic) choose(f flow, load int, now time.Time) choice {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.tidy(now)
	m := t.meters[f]
	if m == nil {
		if load == 0 || len(t.meters) >= mostFlows {
			return choice{}
		}
		m = &meter{since: now}
		t.meters[f] = m
	}
	enough := spreadLoad
	window := spreadWindow
	if f.wantsLane.Wait > 0 {
		enough = laneLoad
		window = laneWindow
	}
	if now.Sub(m.since) > window {
		m.restart(now)
	}
	// The cap lets one large call earn a lane but no shards, which only a run of calls can use.
	m.load += min(load, laneLoad)
	var c choice
	if m.load >= enough {
		m.restart(now)
		m.busyUntil = now.Add(spreadLasts)
		c.makeQueues = !m.granted && !m.pending && !now.Before(m.refusedUntil)
		m.pending = m.pending || c.makeQueues
	}
	if m.granted && now.Before(m.busyUntil) {
		m.calls++
		c.shard = m.calls % plan.Shards
	}
	c.granted = m.granted
	c.pending = m.pending
	return c
}

func (m *meter) restart(now time.Time) {
	m.load = 0
	m.since = now
}

// tidy forgets the flows that never became busy.
func (t *traffic) tidy(now time.Time) {
	if now.Sub(t.tidied) < laneWindow {
		return
	}
	t.tidied = now
	maps.DeleteFunc(t.meters, func(_ flow, m *meter) bool {
		return !m.granted && !m.pending && now.After(m.refusedUntil) && now.Sub(m.since) > laneWindow
	})
}

// grant lets a flow use the queues that have been made for it.
func (t *traffic) grant(f flow) { t.conclude(f, true, time.Time{}) }

// refuse puts a flow back on its usual way, and keeps it from asking until a time.
func (t *traffic) refuse(f flow, until time.Time) { t.conclude(f, false, until) }

// conclude ends the time in which a flow is pending.
func (t *traffic) conclude(f flow, granted bool, refusedUntil time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if m := t.meters[f]; m != nil {
		m.granted = granted
		m.pending = false
		m.refusedUntil = refusedUntil
	}
}
