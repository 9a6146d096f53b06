package measure

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Patience is how long a benchmark waits for anything.
const Patience = 10 * time.Minute

// precision is that of every printed time.
const precision = 100 * time.Microsecond

// Took times some work.
func Took(work func()) time.Duration {
	start := time.Now()
	work()
	return time.Since(start).Round(precision)
}

// Rate times work on n messages, and returns how many that is a second.
func Rate(n int, work func()) float64 {
	start := time.Now()
	work()
	return float64(n) / time.Since(start).Seconds()
}

// Median is the upper of two middle values.
func Median[T float64 | time.Duration](values []T) T { return quantile(values, 0.5) }

func quantile[T float64 | time.Duration](values []T, q float64) T {
	sorted := slices.Sorted(slices.Values(values))
	return sorted[min(int(q*float64(len(sorted))), len(sorted)-1)]
}

// Summary describes a sample of times.
func Summary(times []time.Duration) string {
	at := func(q float64) time.Duration { return quantile(times, q).Round(precision) }
	return fmt.Sprintf("min %s, p50 %s, p99 %s, max %s", at(0), at(0.5), at(0.99), at(1))
}

// Uniform draws n waits in [low, high], the same ones for the same seed. It
// starts again after the last.
func Uniform(seed uint64, n int, low, high time.Duration) func(i int) time.Duration {
	random := rand.New(rand.NewPCG(seed, seed))
	waits := make([]time.Duration, n)
	for i := range waits {
		waits[i] = low + time.Duration(random.Int64N(int64(high-low)+1))
	}
	return func(i int) time.Duration { return waits[i%n] }
}

// InCalls splits n messages into calls of a size, which some goroutines share.
// call is told its goroutine and its range of messages.
func InCalls(b *testing.B, n, size, goroutines int, call func(goroutine, from, to int) error) {
	var (
		next    atomic.Int64
		running sync.WaitGroup
	)
	for goroutine := range goroutines {
		running.Go(func() {
			for {
				from := int(next.Add(int64(size))) - size
				if from >= n || !assert.NoError(b, call(goroutine, from, min(from+size, n))) {
					return
				}
			}
		})
	}
	running.Wait()
	require.False(b, b.Failed())
}

// Steadily makes calls at a rate for as long as more says, and returns how many.
// Each has its own goroutine, so a slow one does not put off the next.
func Steadily(b *testing.B, perSecond int, more func(made int) bool, call func(i int) error) (made int) {
	var running sync.WaitGroup
	start := time.Now()
	for i := 0; more(i); i++ {
		time.Sleep(time.Until(start.Add(time.Duration(i) * time.Second / time.Duration(perSecond))))
		running.Go(func() { assert.NoError(b, call(i)) })
		made++
	}
	running.Wait()
	require.False(b, b.Failed())
	return made
}

// Await returns once nothing is missing.
func Await(b *testing.B, missing func() int) {
	deadline := time.Now().Add(Patience)
	for missing() > 0 {
		require.True(b, time.Now().Before(deadline), "%d messages are missing", missing())
		time.Sleep(2 * time.Millisecond)
	}
}

// OrderKey spreads keys over their order, as ids do.
func OrderKey(i int) string { return fmt.Sprintf("order-%016x", uint64(i)*0x9e3779b97f4a7c15) }
