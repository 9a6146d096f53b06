package millpond

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/backend/plugin"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/topology"
	"github.com/millpond-go/millpond/internal/wire"
)

// Messages wait in brokers for years in this format. If this test fails, the
// change needs a new format version beside version 1, not a new file here.
func TestFormatVersion1IsUnchanged(t *testing.T) {
	want, err := os.ReadFile("testdata/format-v1.txt")
	require.NoError(t, err)
	assert.Equal(t, string(want), describeFormat(t))
}

func describeFormat(t *testing.T) string {
	var (
		text    strings.Builder
		objects []plan.Object
	)
	for _, onPlugin := range []bool{false, true} {
		config := plan.DefaultConfig()
		config.FixedDelays = []time.Duration{90 * time.Second}
		planner := plan.NewPlanner(config)
		for _, to := range []plan.Destination{
			{Mode: plan.Hold, Key: "orders"}, {Mode: plan.Discard, Exchange: "events", Key: "a b.é"}, plan.Back("orders", false), plan.Back("tmp", true),
			{Mode: plan.Filter, Exchange: "by-headers"}, {Mode: plan.ToQueueWithKey, Key: "orders", KeptKey: "orders.paid"},
		} {
			for _, wait := range []time.Duration{0, 1230 * time.Millisecond, 90 * time.Second, 30 * time.Minute, 9387*time.Hour + 245*time.Second} {
				for _, urgent := range []bool{false, true} {
					if onPlugin && wait > plugin.Limit || urgent && to.Mode != plan.Hold {
						continue
					}
					route, xDelay := plannedRoute(t, planner, onPlugin, wait, to, urgent)
					fmt.Fprintf(&text, "route %s to %q: %s %s %d\n", wait, []string{string(to.Mode), to.Exchange, to.Key, to.KeptKey}, route.Exchange, route.Key, xDelay)
					for _, hop := range route.Hops() {
						objects = append(objects, config.Prefix.HopObjects(hop)...)
					}
					if xDelay > 0 {
						objects = append(objects, plugin.ExchangeObjects(config.Prefix)...)
					}
				}
			}
			if to.IsQueue() {
				_, binding := config.Prefix.WayBack(to)
				objects = append(append(objects, binding), plan.DeadObjects(to.Key, to.Mode == plan.ToTemporary)...)
			}
		}
	}
	for _, config := range []amqp.Config{NewQueueConfig(""), NewPubSubConfig("", "g"), NewTopicConfig("", "events", "g")} {
		queue, err := topology.QueueOf(config, "orders")
		require.NoError(t, err)
		objects = append(objects, queue.Objects()...)
	}
	for _, o := range plan.Unique(objects) {
		fmt.Fprintf(&text, "%s type=%s transient=%t auto-delete=%t%s\n", o, o.Type, o.Transient, o.AutoDelete, table(o.Arguments))
	}
	fmt.Fprintln(&text, "rungs", plan.Rungs(false))
	fmt.Fprintln(&text, "long dead-letter queue", plan.DeadName(strings.Repeat("q", 255))[190:])

	at := time.UnixMilli(1_800_000_000_123)
	d := amqp091.Delivery{Exchange: "events", RoutingKey: "key", Expiration: "5000", UserId: "shop"}
	fmt.Fprintln(&text, "delayed"+table(wire.Seal(amqp091.Publishing{}, wire.Record{Due: at, Mode: plan.Hold, Key: "orders"}).Headers))
	fmt.Fprintln(&text, "retry"+table(wire.Copy(d, wire.Record{
		Due: at, Expires: at, Mode: plan.ToQueue, Exchange: "events", Key: "key", Queue: "orders", Failures: 2, FailedAt: at, Parked: 1,
	}).Headers))
	fmt.Fprintln(&text, "dead"+table(wire.SealDeadLetter(d, wire.Death{
		Cause: wire.CauseFailed, Reason: "boom", Topic: "t", Handler: "h", Subscriber: "s", Attempts: 3, At: at,
	}).Headers))
	return text.String()
}

func plannedRoute(t *testing.T, planner *plan.Planner, onPlugin bool, wait time.Duration, to plan.Destination, urgent bool) (route plan.Route, xDelay int64) {
	if onPlugin && plugin.NewLayout(planner).Holds(wait) {
		route = planner.OneHop(plan.LaneSpec{Destination: to})
		route.Exchange = plugin.Exchange(planner.Prefix).Name
		return route, plugin.XDelay(wait)
	}
	route, err := planner.Route(wait, to, urgent)
	require.NoError(t, err)
	return route, 0
}

func table(fields amqp091.Table) (text string) {
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		value, _ := json.Marshal(fields[name])
		text += fmt.Sprintf(" %s=%s", name, value)
	}
	return text
}
