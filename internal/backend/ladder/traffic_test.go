package ladder

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/plan"
)

var (
	epoch    = time.Unix(1_800_000_000, 0)
	orders   = plan.Destination{Mode: plan.Hold, Key: "orders"}
	halfHour = flow{wantsLane: plan.LaneSpec{Destination: orders, Wait: 30 * time.Minute}}
	intoRung = flow{hop: plan.Hop{Rung: plan.Rungs(false)[0]}}
)

// run sends calls of 10 messages at a rate, grants what is asked, and returns the shards that were used.
func run(tr *traffic, f flow, from time.Time, perSecond int, lasting time.Duration) (last choice, shards map[uint8]bool) {
	shards = map[uint8]bool{}
	for now := from; now.Before(from.Add(lasting)); now = now.Add(10 * time.Second / time.Duration(perSecond)) {
		last = tr.choose(f, 10, now)
		if last.makeQueues {
			tr.grant(f)
		}
		shards[last.shard] = true
	}
	return last, shards
}

func TestAFlowGetsOnlyTheQueuesThatItsRateNeeds(t *testing.T) {
	for f, leastRate := range map[flow]int{halfHour: 100, intoRung: 1000} {
		for _, perSecond := range []int{1, 90, 110, 900, 1100} {
			last, _ := run(newTraffic(), f, epoch, perSecond, 10*time.Minute)
			assert.Equal(t, perSecond > leastRate, last.granted, "%d a second", perSecond)
		}
	}
}

func TestAFlowThatCalmsDownReturnsToOneShard(t *testing.T) {
	tr := newTraffic()
	_, shards := run(tr, intoRung, epoch, 5000, 5*time.Second)
	assert.Len(t, shards, plan.Shards)
	last, shards := run(tr, intoRung, epoch.Add(time.Hour), 50, time.Minute)
	assert.True(t, last.granted)
	assert.Equal(t, map[uint8]bool{0: true}, shards)
}

func TestARefusedFlowAsksAgainOnlyLater(t *testing.T) {
	tr := newTraffic()
	require.True(t, tr.choose(halfHour, laneLoad, epoch).makeQueues)
	assert.False(t, tr.choose(halfHour, laneLoad, epoch).makeQueues, "it is asking already")
	tr.refuse(halfHour, epoch.Add(refusalLasts))
	assert.False(t, tr.choose(halfHour, laneLoad, epoch.Add(refusalLasts/2)).makeQueues)
	assert.True(t, tr.choose(halfHour, laneLoad, epoch.Add(refusalLasts)).makeQueues)
}

func TestScatteredDelaysEarnNothingInBoundedMemory(t *testing.T) {
	tr := newTraffic()
	random := rand.New(rand.NewPCG(1, 1))
	for i := range 100_000 {
		id := flow{wantsLane: plan.LaneSpec{Destination: orders, Wait: time.Duration(1+random.IntN(86400)) * time.Second}}
		require.False(t, tr.choose(id, 1, epoch.Add(time.Duration(i)*time.Millisecond/2)).makeQueues)
		require.LessOrEqual(t, len(tr.meters), mostFlows)
	}
}
