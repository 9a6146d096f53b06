package index

import (
	"encoding/hex"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/codec"
)

var epoch = time.UnixMilli(1_800_000_000_000)

// queue is an index queue that drops what each chunk retires.
type queue map[uint64][]byte

func (q queue) add(chunk *Chunk) {
	for i, body := range chunk.Parts {
		q[chunk.Seq+uint64(i)] = body
	}
	maps.DeleteFunc(q, func(seq uint64, _ []byte) bool { return chunk.Retires(seq) })
}

func (q queue) restore(limits Limits) *Index {
	restored := Restore(slices.Collect(maps.Values(q)), limits, rand.Uint64, epoch)
	q.add(restored.Opening)
	return restored.Index
}

func entries(x *Index) []Entry { return slices.Collect(x.All()) }

func TestTheIndexOfFormatVersion2IsRestored(t *testing.T) {
	text, err := os.ReadFile("../../../testdata/format-v2.txt")
	require.NoError(t, err)
	var bodies [][]byte
	for line := range strings.Lines(string(text)) {
		if kind, text, _ := strings.Cut(strings.TrimSpace(line), " "); kind == "chunk" || kind == "marker" {
			body, _ := hex.DecodeString(text)
			bodies = append(bodies, body)
		}
	}
	assert.Equal(t, Marker(1), bodies[0])
	restored := Restore(bodies, DefaultLimits, rand.Uint64, epoch)
	require.NoError(t, restored.Damage)
	assert.Equal(t, []Entry{
		{Position: Position{"t", "once"}, ID: 0xff4ae39f6bb44fb8, Due: epoch.Add(time.Hour).UnixMilli(), UUID: "m"},
		{Position: Position{"t", "series"}, ID: 0xdd1a8567d1b67dac, Due: 0x1a31c022680, Rule: "cron Europe/Berlin 0 2 * * *"},
	}, entries(restored.Index))
	results, applied := restored.Index.Receipt(101)
	assert.True(t, applied)
	assert.Equal(t, "\x01", results)
}

func TestTheChunksFollowTheLiveEntriesAndStayFewHoweverLongTheyChurn(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	limits := Limits{ChunkSize: 2000, PartSize: 900, MergeAfter: 8, MaxAge: time.Hour}
	const keys = 500
	q := queue{}
	x := q.restore(limits)
	for i := range 20 * keys {
		at := Position{Topic: fmt.Sprint(random.IntN(2)), Key: fmt.Sprint("order-", random.IntN(keys))}
		x.Put(Entry{Position: at, ID: random.Uint64(), Flags: Flags(random.IntN(3))})
		if random.IntN(4) == 0 {
			x.Remove(at)
		}
		x.SetNote(fmt.Sprint("n", i%10), fmt.Sprint(i), epoch.UnixMilli())
		q.add(x.Flush(epoch))
		if i%997 == 0 {
			before := x
			x = q.restore(limits)
			require.Equal(t, entries(before), entries(x))
			require.Equal(t, maps.Collect(before.Notes("n")), maps.Collect(x.Notes("n")))
		}
		require.Less(t, len(q), 300)
	}
	for _, body := range q {
		assert.Less(t, len(body), limits.PartSize+100)
	}
}

func TestAChunkWhoseLastPartIsNotStoredChangesNothing(t *testing.T) {
	limits := DefaultLimits
	limits.PartSize = 100
	q := queue{}
	x := q.restore(limits)
	for i := range 20 {
		x.Put(Entry{Position: Position{"t", fmt.Sprint(i)}})
	}
	chunk := x.Flush(epoch)
	require.Greater(t, len(chunk.Parts), 2)
	bodies := slices.Concat(slices.Collect(maps.Values(q)), chunk.Parts)
	assert.Empty(t, entries(Restore(bodies[:len(bodies)-1], limits, rand.Uint64, epoch).Index))
	assert.Len(t, entries(Restore(bodies, limits, rand.Uint64, epoch).Index), 20)
}

func TestAChangeOfALaterReleaseCostsOnlyItself(t *testing.T) {
	q := queue{}
	x := q.restore(DefaultLimits)
	x.Put(Entry{Position: Position{"t", "before"}})
	x.changes.encoded = codec.AppendText(append(x.changes.encoded, 'Z'), "unknown")
	x.Put(Entry{Position: Position{"t", "after"}, Flags: 1 << 40})
	q.add(x.Flush(epoch))
	assert.Equal(t, entries(x), entries(q.restore(DefaultLimits)))
}

func heapBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// fill adds keys of 22 bytes with UUIDs of 36, in no order.
func fill(x *Index, keys int, store func(*Chunk)) {
	for i := range keys {
		x.Put(Entry{Position: Position{"t", fmt.Sprintf("order-%016x", rand.Uint64())}, UUID: fmt.Sprintf("%036d", i)})
		if x.Full() || i == keys-1 {
			store(x.Flush(epoch))
		}
	}
}

func TestAKeyTakesUnder150Bytes(t *testing.T) {
	const keys = 50_000
	x := queue{}.restore(DefaultLimits)
	before := heapBytes()
	fill(x, keys, func(*Chunk) {})
	assert.Less(t, (heapBytes()-before)/keys, 150)
	runtime.KeepAlive(x)
}

// BenchmarkKeys shows how the index's own costs grow, with no broker. The larger size needs 5 GB.
func BenchmarkKeys(b *testing.B) {
	for _, keys := range []int{1_000_000, 10_000_000} {
		b.Run(fmt.Sprint(keys), func(b *testing.B) {
			q := queue{}
			began := time.Now()
			fill(q.restore(DefaultLimits), keys, q.add)
			b.ReportMetric(float64(time.Since(began))/float64(keys), "ns/put")

			before := heapBytes()
			began = time.Now()
			successor := q.restore(DefaultLimits)
			b.ReportMetric(time.Since(began).Seconds(), "s/restore")
			b.ReportMetric(float64((heapBytes()-before)/keys), "B/key")
			b.ReportMetric(0, "ns/op")
			restored, _ := successor.Size()
			require.Equal(b, keys, restored)
			runtime.KeepAlive(q)
		})
	}
}
