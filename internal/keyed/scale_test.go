package keyed

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/keyed/rule"
)

func heapBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// BenchmarkKeys shows how the machine's own costs grow, with no broker. The larger size needs 5 GB.
func BenchmarkKeys(b *testing.B) {
	for _, keys := range []int{1_000_000, 10_000_000} {
		b.Run(fmt.Sprint(keys), func(b *testing.B) {
			w := newWorld(b, 1)
			config := Config{Waiter: steps(day), Random: w.random.Uint64}
			opened := Restore(config, nil, epoch)
			index := []*Chunk{opened.Opening}
			item := w.request("k", rule.Latest, fmt.Sprintf("%036d", 0), time.Hour)
			items := make([]*Item, 1000)
			began := time.Now()
			for range keys / len(items) {
				for i := range items {
					keyed := *item
					keyed.Key = fmt.Sprintf("order-%016x", w.random.Uint64())
					items[i] = &keyed
				}
				chunk := opened.Machine.Step(epoch, []Input{{Bundle: Bundle{ID: w.random.Uint64(), Items: items}}}).Chunk
				index = append(slices.DeleteFunc(index, func(c *Chunk) bool { return chunk.Retires(c.Seq) }), chunk)
			}
			b.ReportMetric(float64(time.Since(began))/float64(keys), "ns/schedule")

			var bodies [][]byte
			for _, chunk := range index {
				bodies = append(bodies, chunk.Body)
			}
			before := heapBytes()
			began = time.Now()
			successor := Restore(config, bodies, epoch).Machine
			b.ReportMetric(time.Since(began).Seconds(), "s/restore")
			b.ReportMetric(float64((heapBytes()-before)/keys), "B/key")
			b.ReportMetric(0, "ns/op")
			runtime.KeepAlive(bodies)
			restored, _ := successor.Size()
			require.Equal(b, keys, restored)
		})
	}
}
