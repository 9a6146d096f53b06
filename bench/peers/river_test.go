package peers

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
	"github.com/riverqueue/river/rivertype"
	"github.com/stretchr/testify/require"
)

// These are the settings of River's own benchmark.
const (
	riverWorkers  = 2000
	riverCooldown = 2 * time.Millisecond
)

type orderArgs struct {
	Key     string `json:"key,omitempty" river:"unique"`
	Payload string `json:"payload"`
}

func (orderArgs) Kind() string { return "order" }

// riverClients cancels by a job's id, which a program would have to store. That
// spares River a unique index.
type riverClients struct {
	b      *testing.B
	pool   *pgxpool.Pool
	client *river.Client[pgx.Tx]
}

func startRiver(b *testing.B) opener {
	pool := startPostgres(b)
	migrator, err := rivermigrate.New(riverpgxv5.New(pool), nil)
	require.NoError(b, err)
	_, err = migrator.Migrate(b.Context(), rivermigrate.DirectionUp, nil)
	require.NoError(b, err)

	return func(p polling, handle func([]byte)) scheduler {
		workers := river.NewWorkers()
		river.AddWorker(workers, river.WorkFunc(func(_ context.Context, job *river.Job[orderArgs]) error {
			handle([]byte(job.Args.Payload))
			return nil
		}))
		config := &river.Config{
			Workers: workers, Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: riverWorkers}},
			FetchPollInterval: p.interval(),
		}
		if p == fastPolling {
			config.FetchCooldown = riverCooldown
		}
		client, err := river.NewClient(riverpgxv5.New(pool), config)
		require.NoError(b, err)
		require.NoError(b, client.Start(b.Context()))
		return &riverClients{b: b, pool: pool, client: client}
	}
}

// schedule cancels with JobDelete, which is cheaper than JobCancel: that notifies every client.
func (c *riverClients) schedule(_ string, payload []byte, due time.Time) (func() error, error) {
	inserted, err := c.client.Insert(c.b.Context(), orderArgs{Payload: string(payload)}, &river.InsertOpts{ScheduledAt: due})
	return func() error {
		_, err := c.client.JobDelete(c.b.Context(), inserted.Job.ID)
		return err
	}, err
}

// untilDone leaves out the completed jobs, which by default still count as duplicates.
var untilDone = river.UniqueOpts{ByArgs: true, ByState: []rivertype.JobState{
	rivertype.JobStateAvailable, rivertype.JobStatePending, rivertype.JobStateRetryable, rivertype.JobStateRunning, rivertype.JobStateScheduled,
}}

func (c *riverClients) enqueueUnique(key string, payload []byte) error {
	_, err := c.client.Insert(c.b.Context(), orderArgs{Key: key, Payload: string(payload)}, &river.InsertOpts{UniqueOpts: untilDone})
	return err
}

func (*riverClients) settle() {}

func (c *riverClients) close() {
	require.NoError(c.b, c.client.Stop(c.b.Context()))
	truncate(c.b, c.pool, "river_job")
}
