package peers

import (
	"bytes"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/bench/internal/measure"
)

const (
	// Each caller waits for a disk sync, so a few measure the disk, and many the system.
	fewCallers, manyCallers = 64, 1024

	payloadSize = 256
	// calling is how long the callers of a round go on. Every system gets as long,
	// so that the wait at the end weighs the same on each.
	calling = 5 * time.Second
	// numberDigits is the length of the number that starts a payload.
	numberDigits = 19
)

// payloadOf pads a number with more digits. That is JSON, which the tables need.
func payloadOf(number int64) []byte {
	payload := bytes.Repeat([]byte{'7'}, payloadSize)
	strconv.AppendInt(payload[:0], 1e18+number, 10)
	return payload
}

func numberOf(b *testing.B, payload []byte) int64 {
	number, err := strconv.ParseInt(string(payload[:numberDigits]), 10, 64)
	assert.NoError(b, err)
	return number - 1e18
}

// orders is a workload: each caller schedules one order after another, and
// cancels every second one as soon as that call has returned.
type orders struct {
	name    string
	callers int
	// Waits are uniform in [low, high].
	low, high time.Duration
	// delivered says that a round lasts until the last order has been handled.
	delivered bool
	// chart starts the labels of its bars.
	chart string
}

func BenchmarkOrders(b *testing.B) {
	all := systems(b, contenders())
	for _, load := range []orders{
		{name: "in_2s", callers: fewCallers, low: 2 * time.Second, high: 2 * time.Second, delivered: true, chart: "Keyed orders, end to end"},
		{name: "1024_callers", callers: manyCallers, low: 2 * time.Second, high: 2 * time.Second, delivered: true, chart: "Keyed orders, 1,024 callers"},
		{name: "within_an_hour", callers: fewCallers, low: 2 * time.Second, high: time.Hour, chart: "Keyed orders over an hour, stored"},
		{name: "in_2s_to_5s", callers: fewCallers, low: 2 * time.Second, high: 5 * time.Second, delivered: true},
	} {
		b.Run(load.name, func(b *testing.B) { load.compare(b, all) })
	}
}

func (load orders) compare(b *testing.B, all []system) {
	length := time.Duration(float64(calling) * *measure.Scale)
	warmUp := load
	warmUp.delivered = false
	peers := make([]measure.Peer, len(all))
	callRates := make([][]float64, len(all))
	for i, s := range all {
		warmUp.round(b, s, length/5)
		peers[i] = measure.Peer{Name: s.name, Run: func() float64 {
			calls, whole := load.round(b, s, length)
			callRates[i] = append(callRates[i], calls)
			return whole
		}}
		if load.chart != "" {
			peers[i].Chart = load.chart + ": " + s.name
		}
	}
	measure.CompareWarm(b, peers...)
	if load.delivered {
		for i, s := range all {
			fmt.Printf("  %-28s %8.0f msg/s while the callers ran\n", s.name, measure.Median(callRates[i]))
		}
	}
}

// round returns orders a second until the last call has returned, and until
// the work is done, waits included.
func (load orders) round(b *testing.B, s system, length time.Duration) (calls, whole float64) {
	var scheduled, kept, cancelledButHandled atomic.Int64
	clients := s.open(fastPolling, func(payload []byte) {
		if numberOf(b, payload)%2 == 0 {
			kept.Add(1)
		} else {
			cancelledButHandled.Add(1)
		}
	})
	defer clients.close()
	wait := measure.Uniform(1, 1<<20, load.low, load.high)
	order := func(i int) error {
		cancel, err := clients.schedule(measure.OrderKey(i), payloadOf(int64(i)), time.Now().Add(wait(i)))
		if err != nil || i%2 == 0 {
			return err
		}
		return cancel()
	}

	var running sync.WaitGroup
	start := time.Now()
	for range load.callers {
		running.Go(func() {
			for time.Since(start) < length && !b.Failed() {
				assert.NoError(b, order(int(scheduled.Add(1)-1)), s.name)
			}
		})
	}
	running.Wait()
	require.False(b, b.Failed())
	n := scheduled.Load()
	calls = float64(n) / time.Since(start).Seconds()

	clients.settle()
	if load.delivered {
		measure.Await(b, func() int { return int((n+1)/2 - kept.Load()) })
	}
	require.Zero(b, cancelledButHandled.Load(), s.name)
	return calls, float64(n) / time.Since(start).Seconds()
}

// BenchmarkLateness schedules 500 orders a second, 2 s ahead. millpond does not round that wait.
func BenchmarkLateness(b *testing.B) {
	all := systems(b, contenders())
	fmt.Println("\nLateness at 500 orders a second")
	fmt.Printf("  %-42s %s\n", measure.Ours, lateness(b, all[0], defaultPolling))
	for _, s := range all[1:] {
		for _, p := range []polling{defaultPolling, fastPolling} {
			fmt.Printf("  %-42s %s\n", s.name+", "+string(p), lateness(b, s, p))
		}
	}
	b.ReportMetric(0, "ns/op")
}

func lateness(b *testing.B, s system, p polling) string {
	// The timed orders span a turn of the slowest poll, which takes 5 s.
	const perSecond, warmUp, timed = 500, 500, 2500
	start := time.Now()
	late := make(chan time.Duration, timed)
	clients := s.open(p, func(payload []byte) {
		if due := time.Duration(numberOf(b, payload)); due > 0 {
			late <- time.Since(start) - due
		}
	})
	defer clients.close()
	measure.Steadily(b, perSecond, func(made int) bool { return made < warmUp+timed }, func(i int) error {
		due := time.Now().Add(2 * time.Second)
		payload := payloadOf(0)
		if i >= warmUp {
			payload = payloadOf(int64(due.Sub(start)))
		}
		_, err := clients.schedule(measure.OrderKey(i), payload, due)
		return err
	})
	all := make([]time.Duration, timed)
	for i := range all {
		all[i] = <-late
	}
	return measure.Summary(all)
}
