package peers

import (
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/bench/internal/measure"
)

// uniqueQueue is a scheduler that has unique jobs.
type uniqueQueue interface {
	// enqueueUnique adds a job to run now, and drops it if the same one is queued or running.
	enqueueUnique(key string, payload []byte) error
}

// BenchmarkUniqueJobs is timed from the first call until a handler has had the last job.
func BenchmarkUniqueJobs(b *testing.B) {
	all := systems(b, jobQueues(), millpond.WithConcurrency(asynqWorkers))
	for _, s := range all {
		requireUnique(b, s)
	}
	n := max(int(20_000**measure.Scale), 10)
	for _, callers := range []int{fewCallers, manyCallers} {
		b.Run(strconv.Itoa(callers)+"_callers", func(b *testing.B) {
			peers := make([]measure.Peer, len(all))
			for i, s := range all {
				uniqueJobs(b, s, n/10, callers)
				peers[i] = measure.Peer{Name: s.name, Run: func() float64 { return uniqueJobs(b, s, n, callers) }}
			}
			measure.CompareWarm(b, peers...)
		})
	}
}

// requireUnique checks that a system is set up to drop a job while the same one runs.
func requireUnique(b *testing.B, s system) {
	var runs atomic.Int64
	finish := make(chan struct{})
	clients := s.open(fastPolling, func([]byte) {
		runs.Add(1)
		<-finish
	})
	defer clients.close()
	for range 3 {
		require.NoError(b, clients.(uniqueQueue).enqueueUnique("job", payloadOf(0)), s.name)
		measure.Await(b, func() int { return int(1 - runs.Load()) })
	}
	time.Sleep(10 * fastInterval)
	close(finish)
	time.Sleep(10 * fastInterval)
	require.EqualValues(b, 1, runs.Load(), s.name)
}

// uniqueJobs runs n different jobs, and returns how many that is a second.
func uniqueJobs(b *testing.B, s system, n, callers int) float64 {
	var handled atomic.Int64
	runs := make([]atomic.Int32, n)
	clients := s.open(fastPolling, func(payload []byte) {
		runs[numberOf(b, payload)].Add(1)
		handled.Add(1)
	})
	defer clients.close()
	perSecond := measure.Rate(n, func() {
		measure.InCalls(b, n, 1, callers, func(_, i, _ int) error {
			return clients.(uniqueQueue).enqueueUnique(measure.OrderKey(i), payloadOf(int64(i)))
		})
		measure.Await(b, func() int { return n - int(handled.Load()) })
	})
	for i := range runs {
		require.EqualValues(b, 1, runs[i].Load(), "%s: runs of job %d", s.name, i)
	}
	return perSecond
}
