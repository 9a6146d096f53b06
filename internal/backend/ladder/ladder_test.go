package ladder

import (
	"errors"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/observe"
)

func testConfig() Config { return Config{Config: plan.DefaultConfig(), Logger: watermill.NopLogger{}} }

// unusedConn never dials, unless it is used.
func unusedConn() *transport.Conn { return transport.NewConn(transport.Config{}, "test") }

func routeOf(t *testing.T, l *Ladder, wait time.Duration, to plan.Destination) plan.Route {
	route, err := l.Route(wait, to, false)
	require.NoError(t, err)
	return route
}

func TestEveryHolderOfASharedLadderHearsOfFailedUpkeep(t *testing.T) {
	pool := NewPool(unusedConn())
	heard := make([]int, 2)
	get := func(i int) (*Ladder, func()) {
		config := testConfig()
		config.OnError = func(observe.Error) { heard[i]++ }
		return pool.Get(config)
	}
	first, releaseFirst := get(0)
	second, releaseSecond := get(1)
	require.Same(t, first, second)

	first.config.Report(t.Context(), "work", "", errors.New("boom"))
	first.config.Report(t.Context(), "work", "", transport.ErrNotConnected)
	releaseFirst()
	first.config.Report(t.Context(), "work", "", errors.New("boom"))
	assert.Equal(t, []int{1, 2}, heard)
	require.NoError(t, first.tasks.Context().Err())
	releaseSecond()
	assert.Error(t, first.tasks.Context().Err())
}

func TestARouteGoesRoundEachQueueThatHasNoLeaderAndWaitsAsLong(t *testing.T) {
	l := New(unusedConn(), testConfig())
	route := routeOf(t, l, 90*time.Second, orders)
	l.Avoid(&route, map[string]bool{"millpond.v1.rung.1m": true, "millpond.v1.rung.1m-shard1": true, route.Lane().Name(): true})

	assert.Equal(t, "1m-shard2."+route.Lane().ID+".30s", route.Key)
	assert.EqualValues(t, 1, route.Lane().Shard)
	assert.Equal(t, route.Hops()[:2], plan.RungHops(route.Key))
}

func TestOnlyARepeatedDelayTakesItsLaneAndNeverWaitsLess(t *testing.T) {
	l := New(unusedConn(), testConfig())
	l.Close() // So that nothing is asked of a broker.
	l.traffic.choose(halfHour, laneLoad, time.Now())
	l.traffic.grant(halfHour)

	for wait, hops := range map[time.Duration]int{
		30 * time.Minute: 1, 30*time.Minute - time.Millisecond/2: 1, 30*time.Minute + time.Millisecond: 3, time.Hour: 2, 0: 1,
	} {
		routes := []plan.Route{routeOf(t, l, wait, orders)}
		(&call{Ladder: l}).routeBusyFlows([]routed{{Message: &backend.Message{To: orders, Wait: wait}}}, routes)
		var waited time.Duration
		for _, hop := range routes[0].Hops() {
			waited += hop.Rung.Wait()
		}
		assert.GreaterOrEqual(t, waited+routes[0].Lane().Wait, wait)
		assert.Len(t, routes[0].Hops(), hops, wait)
	}
}
