package bench

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/bench/internal/measure"
	"github.com/millpond-go/millpond/middleware/retry"
)

var errFirstTry = errors.New("the first try fails")

func retryAfterASecond(b *testing.B) message.HandlerMiddleware {
	retries, err := retry.New(retry.Config{Schedule: []time.Duration{time.Second}})
	require.NoError(b, err)
	return retries
}

// BenchmarkRetry counts healthy messages while every tenth fails once and waits 1 s.
func BenchmarkRetry(b *testing.B) {
	for _, p := range payloads {
		b.Run("healthy_messages/"+p.name, func(b *testing.B) {
			l := newBacklog(b, p.size)
			inProcess := middleware.Retry{MaxRetries: 1, InitialInterval: time.Second, MaxInterval: time.Second, Multiplier: 1}.Middleware
			failing := func(tens, subscriptions int, open func() message.Subscriber, retries message.HandlerMiddleware) func() float64 {
				return l.round(10*tens, func(queue string) float64 {
					var failed sync.Map
					return l.route(queue, 9*tens, subscriptions, open(), func(msg *message.Message) (bool, error) {
						if msg.UUID[len(msg.UUID)-1] != '0' {
							return true, nil
						}
						if _, again := failed.LoadOrStore(msg.UUID, true); again {
							return false, nil
						}
						return false, errFirstTry
					}, retries)
				})
			}
			measure.Compare(b,
				measure.Peer{Name: measure.Ours, Run: failing(count(3000, p.share), 1, l.millpond(256), retryAfterASecond(b))},
				measure.Peer{Name: "Watermill's Retry", Run: failing(1, 1, l.stock(256), inProcess)},
				measure.Peer{Name: "the same, 64 subscriptions", Run: failing(128, 64, l.stock(1), inProcess)},
			)
		})
	}
}

// BenchmarkRetryAll fails every message once. Its peer does only what a retry
// cannot avoid: it consumes a backlog, publishes as many messages delayed, and
// consumes those. A policy shortens the wait to 1 ms for both.
func BenchmarkRetryAll(b *testing.B) {
	for _, p := range payloads {
		b.Run(p.name, func(b *testing.B) {
			l := newBacklog(b, p.size)
			n := count(20_000, p.share)
			l.env.Policy("short", `\.rung\.|\.lane\.`, rabbithole.PolicyDefinition{"message-ttl": 1})

			retried := func(queue string) float64 {
				var failed sync.Map
				return l.route(queue, n, 1, l.millpond(256, millpond.WithoutNativeDelay())(), func(msg *message.Message) (bool, error) {
					if _, again := failed.LoadOrStore(msg.UUID, true); again {
						return true, nil
					}
					return false, errFirstTry
				}, retryAfterASecond(b))
			}
			parts := func(queue string) float64 {
				// A new client each round, as the subscriber that retries is.
				pub := publisher(b, l.config(256), millpond.WithoutNativeDelay())
				defer pub.Close()
				var publishing sync.WaitGroup
				defer publishing.Wait()
				publishing.Go(func() {
					measure.InCalls(b, n, 100, 4, through(pub, queue, l.body, func(int) time.Duration { return time.Second }))
				})
				return l.route(queue, 2*n, 1, l.millpond(256)(), func(*message.Message) (bool, error) { return true, nil }) / 2
			}
			measure.Compare(b,
				measure.Peer{Name: measure.Ours, Run: l.round(n, retried)},
				measure.Peer{Name: "a delay and two deliveries", Run: l.round(n, parts)},
			)
		})
	}
}
