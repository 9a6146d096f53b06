package peers

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// asynqWorkers are shared out among the servers. Each acks with a write of its
// own, so many share a sync.
const asynqWorkers = 256

type asynqClients struct {
	redis     *redis.Client
	client    *asynq.Client
	inspector *asynq.Inspector
	servers   []*asynq.Server
}

// startAsynq runs some of asynq's servers on one Redis. Each takes one task at a
// time and waits for that write, so a Redis that syncs needs many.
func startAsynq(serverCount int, redisArguments ...string) func(*testing.B) opener {
	return func(b *testing.B) opener {
		address := startRedis(b, redisArguments)
		return func(p polling, handle func([]byte)) scheduler {
			// No caller or worker waits for a connection.
			pool := redis.NewClient(&redis.Options{Addr: address, PoolSize: manyCallers + asynqWorkers + 4*serverCount})
			servers := make([]*asynq.Server, serverCount)
			for i := range servers {
				servers[i] = asynq.NewServerFromRedisClient(pool, asynq.Config{
					Concurrency: asynqWorkers / serverCount, LogLevel: asynq.ErrorLevel,
					TaskCheckInterval: p.interval(), DelayedTaskCheckInterval: p.interval(),
				})
				require.NoError(b, servers[i].Start(asynq.HandlerFunc(func(_ context.Context, task *asynq.Task) error {
					handle(task.Payload())
					return nil
				})))
			}
			return &asynqClients{redis: pool, servers: servers, client: asynq.NewClientFromRedisClient(pool), inspector: asynq.NewInspectorFromRedisClient(pool)}
		}
	}
}

func (c *asynqClients) schedule(key string, payload []byte, due time.Time) (func() error, error) {
	_, err := c.client.Enqueue(asynq.NewTask("order", payload), asynq.TaskID(key), asynq.ProcessAt(due))
	return func() error { return c.inspector.DeleteTask("default", key) }, err
}

// enqueueUnique needs no key, since asynq compares payloads.
func (c *asynqClients) enqueueUnique(_ string, payload []byte) error {
	_, err := c.client.Enqueue(asynq.NewTask("order", payload), asynq.Unique(time.Hour))
	if errors.Is(err, asynq.ErrDuplicateTask) {
		return nil
	}
	return err
}

func (*asynqClients) settle() {}

func (c *asynqClients) close() {
	var stopping sync.WaitGroup
	for _, server := range c.servers {
		stopping.Go(server.Shutdown)
	}
	stopping.Wait()
	c.redis.FlushAll(context.Background())
	_ = c.redis.Close()
}
