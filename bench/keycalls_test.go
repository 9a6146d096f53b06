package bench

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/bench/internal/measure"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/schedule"
)

// BenchmarkLoadKeyCalls times the calls on keys among a million, from another
// client than the dispatcher. A tenth of the keys belong to one tenant.
func BenchmarkLoadKeyCalls(b *testing.B) {
	const tenant = "tenant-7/"
	env := brokertest.Managed(b)
	config := millpond.NewQueueConfig(env.URL)
	require.NoError(b, subscriber(b, config, millpond.WithoutDispatching()).SubscribeInitialize("orders"))
	await := counter(b, env, "orders")
	patient := millpond.WithTimeout(measure.Patience)
	caller := publisher(b, config, patient, millpond.WithoutDispatching())
	elect := func(options ...millpond.Option) *millpond.Publisher {
		dispatcher := publisher(b, config, append(options, patient)...)
		_, err := dispatcher.Cancel(b.Context(), "orders", "none")
		require.NoError(b, err)
		return dispatcher
	}

	before := heap()
	dispatcher := elect()
	ofTenant := count(1_000_000, 0.1)
	others := 9 * ofTenant
	scheduleKeys(b, caller, others)
	body := payload(16)
	publishEach(b, caller, "orders", ofTenant, 500, 2, func(i int) *message.Message {
		return keyedMessage(body, 24*time.Hour, schedule.Latest(tenant+measure.OrderKey(i)))
	})
	lookUp := func() time.Duration {
		return measure.Took(func() {
			_, err := caller.Lookup(b.Context(), "orders", measure.OrderKey(0))
			require.NoError(b, err)
		})
	}
	lookUp()
	fmt.Printf("\nCalls among %d keys\n  heap with copies: %.0f MB\n", others+ofTenant, heap()-before)

	kept, tried := keysWithCopies(b, caller, others, 2*count(500, 1))
	fmt.Printf("  %.0f%% of a sample have a copy, and the calls are made on those\n", 100*float64(len(kept))/float64(tried))
	timeKeyCalls(b, caller, kept)
	await(len(kept) / 2)

	require.NoError(b, dispatcher.Close())
	before = heap()
	takeover := measure.Took(func() { dispatcher = elect(millpond.WithCopyMemory(1)) })
	fmt.Printf("  a successor with no room for copies: at work after %s, %.0f MB of heap\n", takeover, heap()-before)
	require.NoError(b, dispatcher.Close())
	takeover = measure.Took(func() { elect() })
	fmt.Printf("  a successor with the default: at work after %s\n", takeover)

	var cancelling time.Duration
	lookups := meanwhile(lookUp, func() {
		cancelling = measure.Took(func() {
			cancelled, err := caller.CancelAll(b.Context(), "orders", tenant)
			require.NoError(b, err)
			require.Equal(b, ofTenant, cancelled)
		})
	})
	fmt.Printf("  CancelAll of %d: %s. %d Lookups meanwhile: %s\n", ofTenant, cancelling, len(lookups), measure.Summary(lookups))
	b.ReportMetric(0, "ns/op")
}

// keysWithCopies picks some of the keys 1 to n at random, and tells how many it had to try.
func keysWithCopies(b *testing.B, caller *millpond.Publisher, n, wanted int) (keys []string, tried int) {
	for _, i := range rand.Perm(n - 1) {
		tried++
		key := measure.OrderKey(i + 1)
		_, err := caller.Peek(b.Context(), "orders", key)
		if errors.Is(err, schedule.ErrNotKept) {
			continue
		}
		require.NoError(b, err)
		keys = append(keys, key)
		if len(keys) == wanted {
			break
		}
	}
	require.Len(b, keys, wanted)
	return keys, tried
}

// timeKeyCalls fires half of the keys and cancels the rest. The calls take turns, so a slow spell hits them all.
func timeKeyCalls(b *testing.B, caller *millpond.Publisher, keys []string) {
	ctx := b.Context()
	times := map[string][]time.Duration{}
	timed := func(name string, call func() (bool, error)) {
		times[name] = append(times[name], measure.Took(func() {
			found, err := call()
			require.NoError(b, err, name)
			require.True(b, found, name)
		}))
	}
	for i := 0; i < len(keys); i += 2 {
		key := keys[i]
		timed("Lookup", func() (bool, error) {
			entry, err := caller.Lookup(ctx, "orders", key)
			return entry.Key == key, err
		})
		timed("Peek", func() (bool, error) {
			msg, err := caller.Peek(ctx, "orders", key)
			return msg != nil && len(msg.Payload) > 0, err
		})
		timed("Move later", func() (bool, error) { return caller.Move(ctx, "orders", key, time.Now().Add(2*day)) })
		timed("Move earlier", func() (bool, error) { return caller.Move(ctx, "orders", key, time.Now().Add(time.Hour)) })
		timed("Fire", func() (bool, error) { return caller.Fire(ctx, "orders", key) })
		timed("Cancel", func() (bool, error) { return caller.Cancel(ctx, "orders", keys[i+1]) })
	}
	for _, name := range []string{"Lookup", "Peek", "Cancel", "Move later", "Move earlier", "Fire"} {
		fmt.Printf("  %-13s %s\n", name, measure.Summary(times[name]))
	}
}
