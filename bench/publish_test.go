package bench

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/bench/internal/measure"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

func BenchmarkPublish(b *testing.B) {
	for _, shape := range []struct {
		name             string
		size, goroutines int
	}{
		{"calls_of_100", 100, 1},
		{"64_goroutines", 1, 64},
		{"one_goroutine", 1, 1},
	} {
		for _, p := range payloads {
			b.Run(shape.name+"/"+p.name, func(b *testing.B) {
				const queue = "orders"
				env, _ := place(b)
				config := amqp.NewDurableQueueConfig(env.URL)
				body := payload(p.size)
				ch := env.Channel()
				require.NoError(b, subscriber(b, config).SubscribeInitialize(queue))

				// Peers differ tenfold, so each round sizes the next to about half a second.
				timed := func(call func(goroutine, from, to int) error) func() float64 {
					n := 1000
					return func() float64 {
						result := measure.Rate(n, func() {
							measure.InCalls(b, n, shape.size, shape.goroutines, call)
							for ready := 0; ready < n; { // An unconfirmed publisher is not done before the broker is.
								found, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
								require.NoError(b, err)
								ready = found.Messages
								if ready < n {
									time.Sleep(2 * time.Millisecond)
								}
							}
						})
						_, err := ch.QueuePurge(queue, false)
						require.NoError(b, err)
						n = max(count(int(result), 0.5), 200)
						return result
					}
				}
				stock := func(confirm bool, pool int) func() float64 {
					config := config
					config.Publish.ConfirmDelivery, config.Publish.ChannelPoolSize = confirm, pool
					pub, err := amqp.NewPublisher(config, watermill.NopLogger{})
					require.NoError(b, err)
					b.Cleanup(func() { _ = pub.Close() })
					return timed(through(pub, queue, body, nil))
				}
				label := "Publish, " + strings.ReplaceAll(shape.name, "_", " ") + ": "
				measure.Compare(b,
					measure.Peer{Name: measure.Ours, Run: timed(through(publisher(b, config), queue, body, nil))},
					measure.Peer{Name: "stock preset, unconfirmed", Run: stock(false, 0)},
					measure.Peer{Name: "stock confirmed", Run: stock(true, 0), Chart: charted(p.size, label+"stock, confirmed")},
					measure.Peer{Name: "stock confirmed, pool 64", Run: stock(true, 64)},
					measure.Peer{Name: "raw channel", Run: timed(rawPublisher(b, env, queue, body)), Chart: charted(p.size, label+"raw channel")},
				)
			})
		}
	}
}

// rawPublisher pipelines confirms on one channel, with one message built beforehand.
func rawPublisher(b *testing.B, env *brokertest.Env, queue string, body []byte) func(_, from, to int) error {
	ch := env.Channel()
	require.NoError(b, ch.Confirm(false))
	publishing, err := amqp.DefaultMarshaler{}.Marshal(newMessage(body, 0))
	require.NoError(b, err)
	return func(_, from, to int) (err error) {
		confirms := make([]*amqp091.DeferredConfirmation, to-from)
		for i := range confirms {
			if confirms[i], err = ch.PublishWithDeferredConfirm("", queue, false, false, publishing); err != nil {
				return err
			}
		}
		for _, confirm := range confirms {
			if !confirm.Wait() {
				return errors.New("nacked")
			}
		}
		return nil
	}
}
