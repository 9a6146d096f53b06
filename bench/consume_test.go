package bench

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/bench/internal/measure"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

// backlog gives each round a queue of its own, filled beforehand.
type backlog struct {
	*testing.B
	env    *brokertest.Env
	pub    *millpond.Publisher
	body   []byte
	rounds int
}

func newBacklog(b *testing.B, size int) *backlog {
	env, _ := place(b)
	l := &backlog{B: b, env: env, body: payload(size)}
	l.pub = publisher(b, l.config(1))
	return l
}

func (l *backlog) config(prefetch int) amqp.Config {
	config := amqp.NewDurableQueueConfig(l.env.URL)
	config.Consume.Qos.PrefetchCount = prefetch
	return config
}

// round fills a queue with n numbered messages, and returns what drain does.
func (l *backlog) round(n int, drain func(queue string) float64) func() float64 {
	ch := l.env.Channel()
	return func() float64 {
		l.rounds++
		queue := "backlog" + strconv.Itoa(l.rounds)
		_, err := ch.QueueDeclare(queue, true, false, false, false, nil)
		require.NoError(l, err)
		measure.InCalls(l.B, n, 500, 1, func(_, from, to int) error {
			var messages []*message.Message
			for i := from; i < to; i++ {
				messages = append(messages, message.NewMessage(strconv.Itoa(i), l.body))
			}
			return l.pub.Publish(queue, messages...)
		})
		result := drain(queue)
		_, err = ch.QueueDelete(queue, false, false, false)
		require.NoError(l, err)
		return result
	}
}

func (l *backlog) millpond(prefetch int, options ...millpond.Option) func() message.Subscriber {
	return func() message.Subscriber { return subscriber(l.B, l.config(prefetch), options...) }
}

func (l *backlog) stock(prefetch int) func() message.Subscriber {
	return func() message.Subscriber {
		sub, err := amqp.NewSubscriber(l.config(prefetch), watermill.NopLogger{})
		require.NoError(l, err)
		return sub
	}
}

func BenchmarkConsume(b *testing.B) {
	for _, p := range payloads {
		b.Run("prefetch_256/"+p.name, func(b *testing.B) {
			l := newBacklog(b, p.size)
			n := count(40_000, p.share)
			acking := func(n int, open func() message.Subscriber) func() float64 {
				return l.round(n, func(queue string) float64 {
					sub := open()
					defer sub.Close()
					// It connects beforehand, as the raw channel does.
					require.NoError(b, sub.(message.SubscribeInitializer).SubscribeInitialize(queue))
					return measure.Rate(n, func() {
						messages, err := sub.Subscribe(context.Background(), queue)
						require.NoError(b, err)
						for range n {
							(<-messages).Ack()
						}
					})
				})
			}
			raw := func(queue string) float64 { return l.rawConsume(queue, n) }
			measure.Compare(b,
				measure.Peer{Name: measure.Ours, Run: acking(n, l.millpond(256))},
				measure.Peer{Name: "stock preset, prefetch 1", Run: acking(n/8, l.stock(1))},
				measure.Peer{Name: "stock", Run: acking(n, l.stock(256)), Chart: charted(p.size, "Consume: stock")},
				measure.Peer{Name: "raw channel", Run: l.round(n, raw), Chart: charted(p.size, "Consume: raw channel")},
			)
		})
	}
	for _, p := range payloads {
		b.Run("5ms_handler/"+p.name, func(b *testing.B) {
			l := newBacklog(b, p.size)
			n := count(8000, max(p.share, 0.25))
			slow := func(n, subscriptions int, open func() message.Subscriber) func() float64 {
				return l.round(n, func(queue string) float64 {
					return l.route(queue, n, subscriptions, open(), func(*message.Message) (bool, error) {
						time.Sleep(5 * time.Millisecond)
						return true, nil
					})
				})
			}
			measure.Compare(b,
				measure.Peer{Name: measure.Ours, Run: slow(n, 1, l.millpond(1, millpond.WithConcurrency(64)))},
				measure.Peer{Name: "stock", Run: slow(100, 1, l.stock(256))},
				measure.Peer{Name: "stock, 64 subscriptions", Run: slow(n, 64, l.stock(4))},
			)
		})
	}
}

func (l *backlog) rawConsume(queue string, n int) float64 {
	ch := l.env.Channel()
	defer ch.Close()
	return measure.Rate(n, func() {
		require.NoError(l, ch.Qos(256, 0, false))
		deliveries, err := ch.Consume(queue, "", false, false, false, false, nil)
		require.NoError(l, err)
		for i := 1; i <= n; i++ {
			if d := <-deliveries; i%64 == 0 || i == n {
				require.NoError(l, d.Ack(true))
			}
		}
	})
}

// route runs a Router until its handler has counted n messages, and returns their rate.
func (l *backlog) route(queue string, n, subscriptions int, sub message.Subscriber,
	handler func(*message.Message) (counts bool, err error), middleware ...message.HandlerMiddleware,
) float64 {
	var (
		counted atomic.Int64
		running sync.WaitGroup
	)
	router := message.NewDefaultRouter(nil)
	done := make(chan struct{})
	router.AddMiddleware(middleware...)
	for i := range subscriptions {
		router.AddConsumerHandler(strconv.Itoa(i), queue, sub, func(msg *message.Message) error {
			counts, err := handler(msg)
			if counts && counted.Add(1) == int64(n) {
				close(done)
			}
			return err
		})
	}
	defer running.Wait()
	defer router.Close()
	return measure.Rate(n, func() {
		running.Go(func() { assert.NoError(l, router.Run(context.Background())) })
		<-done
	})
}
