// Package universal runs Watermill's own Pub/Sub suite against millpond.
package universal

import (
	"flag"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	suite "github.com/ThreeDotsLabs/watermill/pubsub/tests"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/millpondtest"
)

var full = flag.Bool("full", false, "run the suite at its own size on every path, not only on the preset and in memory")

// stockFeatures are those that watermill-amqp claims.
func stockFeatures(groups bool) suite.Features {
	return suite.Features{ConsumerGroups: groups, GuaranteedOrder: true, GuaranteedOrderWithSingleSubscriber: true, Persistent: true}
}

// path is a way for every message to take.
type path struct {
	wait    time.Duration
	options []millpond.Option
}

var paths = map[string]path{
	"undelayed":  {},
	"ladder":     {wait: 110 * time.Millisecond}, // two rungs
	"fixed lane": {wait: 25 * time.Millisecond, options: []millpond.Option{millpond.WithFixedDelays(25 * time.Millisecond)}},
}

var configs = map[string]func(url, group string) amqp.Config{
	"queue": func(url, _ string) amqp.Config { return amqp.NewDurableQueueConfig(url) },
	"pubsub": func(url, group string) amqp.Config {
		return amqp.NewDurablePubSubConfig(url, amqp.GenerateQueueNameTopicNameWithSuffix(group))
	},
}

type delayAll struct {
	message.Publisher
	wait time.Duration
}

func (p delayAll) Publish(topic string, messages ...*message.Message) error {
	copies := make([]*message.Message, len(messages))
	for i, msg := range messages {
		copies[i] = msg.Copy()
		if p.wait > 0 {
			copies[i].Metadata.Set(delay.DelayedForKey, p.wait.String())
		}
	}
	return p.Publisher.Publish(topic, copies...)
}

func constructor(env *brokertest.Env, configure func(url, group string) amqp.Config, p path) suite.ConsumerGroupPubSubConstructor {
	options := append([]millpond.Option{millpond.WithPrefix(env.Prefix)}, p.options...)
	return func(t *testing.T, group string) (message.Publisher, message.Subscriber) {
		pub, err := millpond.NewPublisher(configure(env.URL, group), nil, options...)
		require.NoError(t, err)
		t.Cleanup(func() { _ = pub.Close() })
		sub, err := millpond.NewSubscriber(configure(env.URL, group), nil, options...)
		require.NoError(t, err)
		t.Cleanup(func() { _ = sub.Close() })
		return delayAll{pub, p.wait}, sub
	}
}

func ofGroup(construct suite.ConsumerGroupPubSubConstructor) suite.PubSubConstructor {
	return func(t *testing.T) (message.Publisher, message.Subscriber) { return construct(t, "test") }
}

// runUniversal runs the suite at its own size.
func runUniversal(t *testing.T, groups bool, construct suite.ConsumerGroupPubSubConstructor) {
	suite.TestPubSub(t, stockFeatures(groups), ofGroup(construct), construct)
}

// runSmaller runs the same tests in the suite's short mode, which has a hundred messages
// for thousands. The tests of order and of repeated nacks also run at their own size.
func runSmaller(t *testing.T, groups bool, construct suite.ConsumerGroupPubSubConstructor) {
	if *full {
		runUniversal(t, groups, construct)
		return
	}
	features := stockFeatures(groups)
	for name, test := range map[string]func(*testing.T, suite.TestContext, suite.PubSubConstructor){
		"long order": suite.TestPublishSubscribeInOrder, "many nacks": suite.TestContinueAfterErrors,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, suite.TestContext{TestID: suite.NewTestID(), Features: stockFeatures(groups)}, ofGroup(construct))
		})
	}
	features.ForceShort = true
	suite.TestPubSub(t, features, ofGroup(construct), construct)
}

// The suite's deadlines are fixed, so its runs take turns.
func TestUniversalSuite(t *testing.T) {
	t.Parallel()
	for kind, configure := range configs {
		for name, p := range paths {
			t.Run(kind+"/"+name, func(t *testing.T) {
				runSmaller(t, kind == "pubsub", constructor(brokertest.New(t), configure, p))
			})
		}
		t.Run(kind+"/plugin", func(t *testing.T) {
			through := path{wait: 25 * time.Millisecond, options: []millpond.Option{millpond.WithPlugin()}}
			runSmaller(t, kind == "pubsub", constructor(brokertest.Plugin(t), configure, through))
		})
	}
	t.Run("preset", func(t *testing.T) {
		runUniversal(t, true, constructor(brokertest.New(t), millpond.NewPubSubConfig, path{}))
	})
	t.Run("memory", func(t *testing.T) {
		memory := millpondtest.NewBroker(t)
		runUniversal(t, true, func(_ *testing.T, group string) (message.Publisher, message.Subscriber) {
			return delayAll{memory.Publisher(), 10 * time.Millisecond}, memory.Subscriber(millpondtest.SubscriberConfig{Group: group})
		})
	})
}
