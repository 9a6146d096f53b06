package plan

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestALaneOfSecondsSavesAHopAndNoTime(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	planner := NewPlanner(DefaultConfig())
	shortened := 0
	for range 5000 {
		wait := time.Duration(random.Int64N(1 << (25 + random.IntN(33))))
		usual, err := planner.Route(wait, orders, false)
		require.NoError(t, err)
		if usual.LastSeconds() == 0 {
			continue
		}
		shortened++
		route := usual
		planner.EndInSecondsLane(&route)
		require.Len(t, route.Hops(), len(usual.Hops())-1)
		require.Contains(t, planner.SecondsLanes(orders), Hop{Lane: route.Lane()})

		total := route.Lane().Wait
		words := strings.Split(route.Key, ".")
		from := Start
		for _, hop := range route.Hops() {
			require.Equal(t, hop.Word(), words[levels[from].word], "the level's word in %s", route.Key)
			total += hop.Rung.Wait()
			from = hop.Rung.Level
		}
		require.Equal(t, usual.Total, total)
	}
	require.Greater(t, shortened, 1000)
}
