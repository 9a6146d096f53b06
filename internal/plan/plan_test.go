package plan

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var orders = Destination{Mode: Hold, Key: "orders"}

// anyWait covers every order of magnitude from 1 ms to the limit, and the edges of digits.
func anyWait(random *rand.Rand) time.Duration {
	wait := time.Duration(float64(time.Millisecond) * math.Pow(float64(MaxDelay/time.Millisecond), random.Float64()))
	if random.IntN(2) == 0 {
		unit := levels[1+random.IntN(len(levels)-1)].unit
		wait = wait.Truncate(unit) + time.Duration(random.Int64N(3e9)-2e9)>>random.IntN(32)
	}
	return min(max(wait, 1), MaxDelay)
}

func TestARouteIsNeverShortWithinItsAllowanceAndHasTheFewestHops(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, most := range []time.Duration{Step, 15 * time.Millisecond, DefaultMaxRounding, 20 * time.Second} {
		config := DefaultConfig()
		config.MaxRounding = most
		planner := NewPlanner(config)
		for range 5000 {
			wait := anyWait(random)
			route, err := planner.Route(wait, orders, false)
			require.NoError(t, err)
			var sum time.Duration
			for _, hop := range route.Hops() {
				sum += hop.Rung.Wait()
				require.LessOrEqual(t, int64(hop.Rung.Digit), levels[hop.Rung.Level].digits)
			}
			latest := wait + min(max(wait/100, 10*time.Millisecond), most)
			require.Equal(t, sum, route.Total)
			require.True(t, wait <= sum && sum <= latest, "%s became %s", wait, sum)

			rungs := len(route.Hops()) - 1
			for other := ceil(wait, Step); other <= latest; other += Step {
				if n := digitsOf(other); n < rungs || n == rungs && other < sum {
					require.Failf(t, "a better route", "%s became %s, not %s", wait, sum, other)
				}
			}
		}
	}
}

// digitsOf counts non-zero digits from the other end than the planner does.
func digitsOf(d time.Duration) (n int) {
	ticks := int64(d / Step)
	for _, base := range []int64{10, 10, 60, 60, 24, 30, 12, 11} {
		if ticks%base != 0 {
			n++
		}
		ticks /= base
	}
	return n
}

func matches(pattern, key []string) bool {
	switch {
	case len(pattern) > 0 && pattern[0] == "#":
		return matches(pattern[1:], key) || len(key) > 0 && matches(pattern, key[1:])
	case len(pattern) == 0 || len(key) == 0:
		return len(pattern) == len(key)
	}
	return (pattern[0] == "*" || pattern[0] == key[0]) && matches(pattern[1:], key[1:])
}

// The whole exported topology is walked as a broker would, so that a binding
// that is missing, or that matches twice, fails.
func TestEveryKeyLeadsThroughItsRungsToExactlyOneQueue(t *testing.T) {
	config := DefaultConfig()
	config.FixedDelays = []time.Duration{90 * time.Second}
	planner, random := NewPlanner(config), rand.New(rand.NewPCG(2, 2))
	destinations := []Destination{Back("a", false), Back("b", false), Back("c", true), Back("d", true)}
	objects := planner.Objects(destinations, true)
	bindings, queues := map[string][]Object{}, map[string]Object{}
	for _, o := range objects {
		bindings[o.Source] = append(bindings[o.Source], o)
		if o.Kind == Queue {
			queues[o.Name] = o
		}
	}

	for i := range 1500 {
		wait, to := []time.Duration{0, 90 * time.Second, anyWait(random), anyWait(random)}[i%4], destinations[random.IntN(4)]
		route, err := planner.Route(wait, to, random.IntN(2) == 0)
		require.NoError(t, err)
		require.Equal(t, route.Hops()[:len(route.Hops())-1], append([]Hop{}, RungHops(route.Key)...))
		lastHop, named := LaneHop(route.Key, route.Lane())
		require.True(t, named)
		require.Equal(t, route.Hops()[len(route.Hops())-1], lastHop)

		require.Equal(t, config.Prefix.Entry(), route.Exchange)
		exchange, key, waited := config.Prefix.Level(Start), route.Key, time.Duration(0)
		for {
			var reached []string
			for _, b := range bindings[exchange] {
				if matches(strings.Split(b.Key, "."), strings.Split(key, ".")) {
					reached = append(reached, b.Name)
				}
			}
			require.Len(t, reached, 1, "%s at %s", key, exchange)
			arguments := queues[reached[0]].Arguments
			if arguments == nil {
				require.Equal(t, to.Key, reached[0])
				break
			}
			waited += time.Duration(max(arguments[ArgMessageTTL].(int64)-1, 0)) * time.Millisecond
			exchange = arguments[ArgDeadLetterExchange].(string)
			if own, set := arguments[ArgDeadLetterKey].(string); set {
				key = own
			}
		}
		require.Equal(t, route.Total, waited)
	}
}

func TestAWaitThatRoundsUpToAFixedDelayTakesOneHop(t *testing.T) {
	config := DefaultConfig()
	config.FixedDelays = []time.Duration{30 * time.Minute, 1500 * time.Microsecond}
	planner := NewPlanner(config)
	for wait, want := range map[time.Duration]int{
		30 * time.Minute: 1, 30*time.Minute - time.Second: 1, 1500 * time.Microsecond: 1,
		30*time.Minute + 1: 3, 30*time.Minute - 2*time.Second: 3,
	} {
		route, err := planner.Route(wait, orders, false)
		require.NoError(t, err)
		assert.Len(t, route.Hops(), want, wait)
		assert.GreaterOrEqual(t, route.Total, wait)
	}
}

func TestPlanningAKnownRouteAllocatesOnlyItsKey(t *testing.T) {
	planner := NewPlanner(DefaultConfig())
	for _, wait := range []time.Duration{30 * time.Minute, 1000*day + 3723*time.Second} {
		assert.LessOrEqual(t, testing.AllocsPerRun(100, func() { _, _ = planner.Route(wait, orders, false) }), 1.0)
	}
}

func TestThereAre209Rungs(t *testing.T) { assert.Len(t, Rungs(false), 209) }

func TestJitterStaysInItsRangeAndVaries(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	for range 2000 {
		high := anyWait(random)
		low := high - time.Duration(random.Int64N(int64(high)))
		first, last := Jitter(low, high, 5, func(int64) int64 { return 0 }), Jitter(low, high, 5, func(n int64) int64 { return n - 1 })
		require.True(t, low <= first && first <= last && last <= high)
		require.True(t, high-low < 2*Step || last-first >= (high-low)/3, "%s to %s gave %s to %s", low, high, first, last)
	}
}

func TestNamesFitAndDestinationsNeverShareALane(t *testing.T) {
	prefix, long := Prefix(strings.Repeat("p", 100)), strings.Repeat("é", 127)
	require.NoError(t, prefix.Validate())
	seen := map[string]bool{}
	for _, to := range []Destination{
		{Hold, "a", "b.c", ""}, {Hold, "a.b", "c", ""}, {Discard, "a", "b.c", ""}, {Filter, "a", "b.c", ""}, {Hold, "", "", ""},
		{Hold, long, long, ""}, {Hold, long, long + "x", ""}, {Hold, "", "\x1b[2J\n", ""},
		Back("a", false), {ToQueueWithKey, "", "a", ""}, {ToQueueWithKey, "", "a", "k"},
	} {
		name := prefix.Lane(LaneSpec{Destination: to, Wait: MaxDelay - time.Millisecond, Shard: Shards - 1}).Name()
		assert.Regexp(t, `^[\w.-]{1,255}$`, name)
		assert.False(t, seen[name], name)
		seen[name] = true
	}
	assert.LessOrEqual(t, len(DeadName(long+"x")), MaxName)
	assert.NotEqual(t, DeadName(long+"x"), DeadName(long+"y"))
}

func BenchmarkRoute(b *testing.B) {
	planner := NewPlanner(DefaultConfig())
	b.ReportAllocs()
	for b.Loop() {
		_, _ = planner.Route(12*day+3723*time.Second+time.Millisecond, orders, false)
	}
}
