package tests

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	sched "github.com/millpond-go/millpond/schedule"
)

// strictConfig is for a user with the documented permissions of WithoutDeclare.
func (w *world) strictConfig() amqp.Config {
	return millpond.NewPubSubConfig(w.User("app", rabbithole.Permissions{
		Write: `^(` + w.Prefix + `\.v1\.(entry|return|keyed|inbox\.dead)|orders|orders_g\.dead)$`,
		Read:  `^(` + w.Prefix + `\.v1\..*|orders_g|orders_g\.dead)$`,
	}), "g")
}

// importForKeys imports the export for the topic orders, less its rungs and the queues that leave matches.
func (w *world) importForKeys(config amqp.Config, leave func(queue string) bool) {
	exported, err := millpond.Topology(config, []string{"orders"}, w.options...)
	require.NoError(w.t, err)
	assert.NotContains(w.t, string(exported), `"stream"`)
	var all plan.Definitions
	require.NoError(w.t, json.Unmarshal(exported, &all))
	skip := func(name string) bool {
		return leave(name) || strings.HasPrefix(name, w.rung("")) && name != w.rung("1h")
	}
	all.Queues = slices.DeleteFunc(all.Queues, func(q plan.QueueDefinition) bool { return skip(q.Name) })
	all.Bindings = slices.DeleteFunc(all.Bindings, func(b plan.BindingDefinition) bool { return skip(b.Destination) })
	exported, err = json.Marshal(all)
	require.NoError(w.t, err)
	var definitions rabbithole.ExportedDefinitions
	require.NoError(w.t, json.Unmarshal(exported, &definitions))
	w.Must(w.API.UploadDefinitions(&definitions))
}

func TestEachCallerWithoutDeclareTakesAQueueOfThePoolOrIsToldThatNoneIsFree(t *testing.T) {
	w := managed(t)
	prefix, config := plan.Prefix(w.Prefix), w.strictConfig()
	w.importForKeys(config, func(string) bool { return false })
	for n := range plan.AnswerPoolSize - 2 {
		w.raw(prefix.PooledAnswers(n).Name)
	}
	assert.False(t, cancelKey(t, w.pub(config, millpond.WithoutDeclare()), "orders", "k"))
	caller := func() *millpond.Publisher {
		return w.pub(config, millpond.WithoutDeclare(), millpond.WithoutDispatching())
	}
	second, third, fourth := caller(), caller(), caller()
	assert.False(t, cancelKey(t, second, "orders", "k"))
	_, err := third.Cancel(t.Context(), "orders", "k")
	require.ErrorContains(t, err, "other clients have all 64 queues for answers")

	added := prefix.PooledAnswers(plan.AnswerPoolSize)
	require.NoError(t, declare.On(w.Channel(), added))
	require.NoError(t, declare.On(w.Channel(), prefix.KeyedBinding(added.Name, added.Name)))
	assert.False(t, cancelKey(t, third, "orders", "k"))

	require.NoError(t, second.Close())
	w.Eventually("the queue of a closed client to be free", func() bool {
		_, err := fourth.Cancel(t.Context(), "orders", "k")
		return err == nil
	})
}

func TestCallersWithoutDeclareUseTheStreamOfAnEarlierExport(t *testing.T) {
	w := managed(t)
	prefix, config := plan.Prefix(w.Prefix), w.strictConfig()
	w.importForKeys(config, func(queue string) bool { return strings.HasPrefix(queue, prefix.Answers()) })
	caller := w.pub(config, millpond.WithoutDeclare(), millpond.WithoutDispatching())
	_, err := caller.Cancel(t.Context(), "orders", "k")
	require.ErrorIs(t, err, millpond.ErrMissing)

	stream := plan.Object{Kind: plan.Queue, Name: prefix.Answers(), Arguments: amqp091.Table{plan.ArgQueueType: "stream"}}
	require.NoError(t, declare.On(w.Channel(), stream))
	require.NoError(t, declare.On(w.Channel(), prefix.KeyedBinding(stream.Name, stream.Name)))
	assert.False(t, cancelKey(t, w.pub(config, millpond.WithoutDeclare()), "orders", "k"))
	for range 600 { // That is beyond the prefetch.
		_, err := caller.Lookup(t.Context(), "orders", "k")
		require.ErrorIs(t, err, sched.ErrNotFound)
	}
}
