package plan

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyDelaysOfUpToADayFitNative(t *testing.T) {
	for wait, fits := range map[time.Duration]bool{-1: false, 0: false, 1: true, day: true, day + 1: false} {
		assert.Equal(t, fits, DefaultConfig().FitsNative(wait), wait)
		assert.False(t, Config{WithoutNative: true}.FitsNative(wait))
	}
}

func TestANativeLaneIsAQueueOfItsOwnThatItsNameGivesAway(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	planner := NewPlanner(DefaultConfig())
	names := []string{"", "orders", "native", "a.@native.b", ".v1.lane..@native.", "é"}
	modes := []Mode{Hold, Discard, Filter, ToQueue, ToQueueWithKey}
	for range 500 {
		to := Destination{Mode: modes[random.IntN(len(modes))], Exchange: names[random.IntN(len(names))], Key: names[random.IntN(len(names))]}
		route := planner.OneHop(LaneSpec{Destination: to, Native: true, Shard: uint8(random.IntN(Shards))})
		lane := route.Lane()
		require.True(t, IsNativeLane(lane.Name()), lane.Name())
		require.False(t, IsNativeLane(planner.Prefix.PlainLane(to).Name()))
		require.NotEqual(t, planner.Prefix.PlainLane(to).ID, lane.ID)
		require.Equal(t, lane, planner.Prefix.FindLane(lane.Name(), to, 0))
		require.Contains(t, planner.Prefix.HopObjects(route.Hops()[0]), bind(route.Exchange, route.Key, lane.Name()))
	}
}

// Messages wait under these names, so a change needs a new format version.
func TestTheNativeLaneIsUnchanged(t *testing.T) {
	route := NewPlanner(DefaultConfig()).OneHop(LaneSpec{Destination: orders, Native: true})
	queue := route.Lane().Objects[0]
	assert.Equal(t, "millpond.v1.native", route.Exchange)
	assert.Equal(t, digest("hold", "", "orders", "0", "false", "native"), route.Key)
	assert.Equal(t, "millpond.v1.lane.orders.@native."+route.Key, queue.Name)
	assert.Equal(t, "map[x-dead-letter-exchange: x-dead-letter-routing-key:orders x-dead-letter-strategy:at-least-once "+
		"x-message-ttl:0 x-overflow:reject-publish x-queue-type:quorum]", fmt.Sprint(queue.Arguments))
}
