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
	halfHour = flowID{lane: plan.LaneSpec{Destination: orders, Wait: 30 * time.Minute}}
)

// run sends calls of 10 messages at a rate, grants what is asked, and returns the shards that were used.
func run(tr *traffic, from time.Time, perSecond int, lasting time.Duration) (last choice, shards map[uint8]bool) {
	shards = map[uint8]bool{}
	for now := from; now.Before(from.Add(lasting)); now = now.Add(10 * time.Second / time.Duration(perSecond)) {
		last = tr.choose(halfHour, onLadder, 10, now)
		if last.ask {
			tr.grant(halfHour, last.standing+1)
		}
		shards[last.shard] = true
	}
	return last, shards
}

func TestAFlowGetsOnlyTheQueuesThatItsRateNeeds(t *testing.T) {
	for perSecond, want := range map[int]standing{1: onLadder, 90: onLadder, 110: oneQueue, 900: oneQueue, 1100: allShards} {
		last, _ := run(newTraffic(), epoch, perSecond, 10*time.Minute)
		assert.Equal(t, want, last.standing, "%d a second", perSecond)
	}
}

func TestAFlowThatCalmsDownKeepsItsLaneAndReturnsToOneShard(t *testing.T) {
	tr := newTraffic()
	_, shards := run(tr, epoch, 5000, 5*time.Second)
	assert.Len(t, shards, plan.Shards)
	last, shards := run(tr, epoch.Add(time.Hour), 50, time.Minute)
	assert.Equal(t, allShards, last.standing)
	assert.Equal(t, map[uint8]bool{0: true}, shards)
}

func TestARefusedFlowAsksAgainOnlyLater(t *testing.T) {
	tr := newTraffic()
	require.True(t, tr.choose(halfHour, onLadder, earningLoad, epoch).ask)
	assert.False(t, tr.choose(halfHour, onLadder, earningLoad, epoch).ask, "it is asking already")
	tr.refuse(halfHour, onLadder, epoch.Add(refusalLasts))
	assert.False(t, tr.choose(halfHour, onLadder, earningLoad, epoch.Add(refusalLasts/2)).ask)
	assert.True(t, tr.choose(halfHour, onLadder, earningLoad, epoch.Add(refusalLasts)).ask)
}

func TestScatteredDelaysEarnNothingInBoundedMemory(t *testing.T) {
	tr := newTraffic()
	random := rand.New(rand.NewPCG(1, 1))
	for i := range 100_000 {
		id := flowID{lane: plan.LaneSpec{Destination: orders, Wait: time.Duration(1+random.IntN(86400)) * time.Second}}
		require.False(t, tr.choose(id, onLadder, 1, epoch.Add(time.Duration(i)*time.Millisecond/2)).ask)
		require.LessOrEqual(t, len(tr.flows), mostFlows)
	}
}
