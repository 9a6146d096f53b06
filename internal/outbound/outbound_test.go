package outbound

import (
	"maps"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

func prepareWith(metadata message.Metadata, now time.Time) (Message, error) {
	msg := message.NewMessage("m", nil)
	msg.Metadata = metadata
	return prepare(draft{Message: msg}, amqp.DefaultMarshaler{}, now, wire.DefaultFrame)
}

func TestAStampIsNeverEarlyAndAtMostASecondLateWheneverItIsPublished(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 5000 {
		stamped := time.Unix(1_800_000_000, random.Int64N(1e9)).In(time.FixedZone("", 1800*(random.IntN(48)-24)))
		wait, age := time.Duration(1+random.Int64N(5e9)), time.Duration(random.Int64N(7e9)*random.Int64N(2))
		due, now := stamped.Add(wait), stamped.Add(age)
		out, err := prepareWith(message.Metadata{delay.DelayedForKey: wait.String(), delay.DelayedUntilKey: due.Format(time.RFC3339)}, now)
		require.NoError(t, err)
		require.False(t, out.Due().Before(due))
		require.True(t, out.Wait == 0 || out.Due().Sub(due) <= min(age, time.Second))

		// Forwarded when it arrives, it does not wait again.
		arrived := message.Metadata{delay.DelayedForKey: wait.String(), delay.DelayedUntilKey: wire.Text(out.Headers[delay.DelayedUntilKey])}
		again, err := prepareWith(arrived, wire.CeilMilli(out.Due()))
		require.NoError(t, err)
		require.Zero(t, again.Wait)
	}
}

func FuzzMetadata(f *testing.F) {
	f.Add("30m", "2030-01-02T15:04:05Z", "", "1s")
	f.Add("", "9999-12-31T23:59:59.999+14:00", "", "2562047h")
	f.Add("-2562047h", "0001-01-01T00:00:00Z", "1e300", "")
	f.Add("", "", "+Inf", "")
	f.Add("", "", "0.2", "")
	f.Add("soon", "", "NaN", "0")
	f.Fuzz(func(t *testing.T, forText, until, xDelay, ttl string) {
		now := time.Unix(1_800_000_000, 0)
		out, err := prepareWith(message.Metadata{delay.DelayedForKey: forText, delay.DelayedUntilKey: until, wire.HeaderDelay: xDelay, TTLKey: ttl}, now)
		if err != nil {
			require.Regexp(t, "invalid (delay|message)", err)
			return
		}
		require.GreaterOrEqual(t, out.Wait, time.Duration(0))
		to := plan.Destination{Mode: plan.Hold, Key: "q"}
		route, err := plan.NewPlanner(plan.DefaultConfig()).Route(out.Wait, to, false)
		if err != nil {
			require.ErrorIs(t, err, plan.ErrDelayTooLong)
			return
		}
		sealed := out.Seal(to, route.Total)
		r := wire.Read(sealed.Headers)
		require.NotContains(t, sealed.Headers, wire.HeaderDelay)
		require.True(t, out.Wait == 0 || !r.Due.Before(now.Add(out.Wait)))
		require.False(t, r.Expired(now.Add(route.Total)))
	})
}

func TestAKeyedDelayLeavesTheCallersMessageAsItWas(t *testing.T) {
	ctx := delay.WithContext(t.Context(), delay.For(time.Hour))
	ctx = rule.WithContext(ctx, rule.Rule{Key: "k", Text: "every 1h"})
	for _, metadata := range []message.Metadata{nil, {"tenant": "a", TTLKey: "1m"}} {
		msg := &message.Message{UUID: "m", Metadata: maps.Clone(metadata)}
		msg.SetContext(ctx)
		batch, err := NewBatch([]*message.Message{msg}, Params{
			Topic: "t", Marshaler: amqp.DefaultMarshaler{}, Frame: wire.DefaultFrame,
		})
		require.NoError(t, err)
		packed, err := keyed.Unpack(batch.Requests[0].(*keyed.Message).Payload)
		require.NoError(t, err)
		assert.Equal(t, "1h0m0s", packed.Headers[delay.DelayedForKey])
		assert.NotContains(t, packed.Headers, TTLKey)
		assert.Equal(t, "m", msg.UUID)
		assert.Equal(t, metadata, msg.Metadata)
	}
}
