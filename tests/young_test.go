package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/dev/broker"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/middleware/retry"
	sched "github.com/millpond-go/millpond/schedule"
)

func TestNewQueues(t *testing.T) {
	t.Parallel()
	env := brokertest.Private(t, broker.Options{QuickRelease: true})
	t.Run("are on disk before anything in them is confirmed", func(t *testing.T) { testNamesAreOnDisk(t, in(t, env).onRungs()) })
	t.Run("survive a kill at once", func(t *testing.T) { testKillAtOnce(t, in(t, env).onRungs()) })
	t.Run("with no leader are gone round and not deleted", func(t *testing.T) { testLeaderless(t, in(t, env).onRungs()) })
}

func (w *world) eval(expression string) string {
	w.t.Helper()
	result, err := w.Broker.Nodes[0].Ctl(w.t.Context(), "eval", expression)
	require.NoError(w.t, err)
	return strings.TrimSpace(result)
}

// A broker that is killed forgets each quorum queue whose name is not in this file.
func testNamesAreOnDisk(t *testing.T, w *world) {
	folder := strings.Trim(w.eval(`lists:flatten(io_lib:format("~ts", [maps:get(data_dir, ra_system:fetch(quorum_queues))])).`), `"`)
	onDisk := func(parts ...string) {
		t.Helper()
		names, err := os.ReadFile(filepath.Join(folder, "names.dets"))
		require.NoError(t, err)
		for _, part := range parts {
			assert.Contains(t, string(names), part)
		}
	}
	pub := w.pub(w.queues())

	require.NoError(t, w.sub(w.queues()).SubscribeInitialize("subscribed"))
	onDisk("_subscribed")
	require.NoError(t, pub.Publish("published", plain("m")))
	onDisk("_published")
	require.NoError(t, pub.Publish("published", delayed("m", time.Hour)))
	onDisk(w.rung("1h"), ".lane.published.", ".parked", ".registry", ".probe")
	w.declareRoute(2*time.Hour, "published")
	require.NoError(t, pub.Publish("published", delayed("m", 2*time.Hour)))
	onDisk(w.rung("2h"))

	keyed := delayed("m", time.Hour)
	sched.Message(keyed, sched.Latest("k"))
	require.NoError(t, pub.Publish("published", keyed))
	onDisk(".inbox.published", ".index.published")

	stock := amqp.NewDurableQueueConfig(w.URL)
	handle(t, w.sub(stock), "failing", func(try) error { return retry.Permanent(errBoom) }, schedule(t, time.Hour))
	require.NoError(t, w.pub(stock).Publish("failing", plain("m")))
	w.AwaitReady("failing.dead", 1)
	onDisk("_failing.dead")
}

func testKillAtOnce(t *testing.T, w *world) {
	node := w.Broker.Nodes[0]
	require.NoError(t, w.sub(w.queues()).SubscribeInitialize("killed"))
	pub := w.pub(w.queues())
	require.NoError(t, pub.Publish("killed", delayed("lane", 10*ms)))
	require.NoError(t, pub.Publish("killed", delayed("before", 3*time.Second)))
	node.Kill()
	require.NoError(t, node.Start(t.Context()))

	require.NoError(t, pub.Publish("killed", delayed("after", 3*time.Second)))
	ackAll(t, subscribe(t, w.sub(w.queues()), "killed"), 3)
	assert.Empty(t, w.Queues("shard"))
}

func testLeaderless(t *testing.T, w *world) {
	route := w.declareRoute(4*time.Second, "round")
	stuck := []string{w.rung("4s"), route.Lane().Name()}
	// This is what a broker does at start-up with a queue whose name it has lost.
	w.eval(fmt.Sprintf(`[begin
		{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, Name)),
		ok = ra:force_delete_server(quorum_queues, amqqueue:get_pid(Q)),
		rabbit_quorum_queue:recover(<<"/">>, [Q]), ok
	end || Name <- [<<%q>>, <<%q>>]].`, stuck[0], stuck[1]))

	hook, errs := upkeepErrors()
	messages := subscribe(t, w.sub(w.queues()), "round")
	pub := w.pub(w.queues(), hook)
	for _, uuid := range []string{"first", "second"} {
		start := time.Now()
		require.NoError(t, pub.Publish("round", delayed(uuid, 4*time.Second)))
		assert.Equal(t, uuid, acked(t, messages).UUID)
		onTime(t, start, 4*time.Second)
	}
	if w.AtLeast(4, 3) {
		assert.Empty(t, errs, "this broker holds an election by itself")
		assert.Subset(t, w.Queues(""), stuck)
		return
	}
	assert.Regexp(t, "no leader.*runbook", next(t, errs))
	assert.Subset(t, w.Queues(""), append(stuck, w.rung("4s-shard1")))

	err := w.pub(w.queues(), millpond.WithoutDeclare(), millpond.WithTimeout(2*time.Second)).Publish("round", delayed("m", 4*time.Second))
	assert.ErrorIs(t, err, millpond.ErrTimeout)
	assert.ErrorContains(t, err, w.rung("4s"))
}
