package peers

import (
	"context"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// asynqWorkers each ack with a write of their own, so many share a sync.
const asynqWorkers = 64

type asynqClients struct {
	redis     *redis.Client
	client    *asynq.Client
	inspector *asynq.Inspector
	server    *asynq.Server
}

func startAsynq(redisArguments ...string) func(*testing.B) opener {
	return func(b *testing.B) opener {
		address := startRedis(b, redisArguments)
		return func(p polling, handle func([]byte)) scheduler {
			// No caller or worker waits for a connection.
			pool := redis.NewClient(&redis.Options{Addr: address, PoolSize: callers + asynqWorkers + 8})
			server := asynq.NewServerFromRedisClient(pool, asynq.Config{
				Concurrency: asynqWorkers, LogLevel: asynq.ErrorLevel,
				TaskCheckInterval: p.interval(), DelayedTaskCheckInterval: p.interval(),
			})
			require.NoError(b, server.Start(asynq.HandlerFunc(func(_ context.Context, task *asynq.Task) error {
				handle(task.Payload())
				return nil
			})))
			return &asynqClients{redis: pool, server: server, client: asynq.NewClientFromRedisClient(pool), inspector: asynq.NewInspectorFromRedisClient(pool)}
		}
	}
}

func (c *asynqClients) schedule(key string, payload []byte, due time.Time) (func() error, error) {
	_, err := c.client.Enqueue(asynq.NewTask("order", payload), asynq.TaskID(key), asynq.ProcessAt(due))
	return func() error { return c.inspector.DeleteTask("default", key) }, err
}

func (*asynqClients) settle() {}

func (c *asynqClients) close() {
	c.server.Shutdown()
	c.redis.FlushAll(context.Background())
	_ = c.redis.Close()
}
