package peers

import (
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
)

const (
	sqlTopic = "orders"
	sqlTable = "watermill_" + sqlTopic
	// sqlBatch is ten times the default, as its docs advise for throughput.
	sqlBatch = 1000
)

// sqlClients uses watermill-sql's delayed queue. That has no cancel, so the key
// is the message's UUID, and an index lets a DELETE find it.
type sqlClients struct {
	b    *testing.B
	pool *pgxpool.Pool
	pub  message.Publisher
	sub  message.Subscriber
}

func startWatermillSQL(b *testing.B) opener {
	pool := startPostgres(b)
	db := sql.BeginnerFromPgx(pool)
	return func(p polling, handle func([]byte)) scheduler {
		sub, err := sql.NewDelayedPostgreSQLSubscriber(db, sql.DelayedPostgreSQLSubscriberConfig{
			DeleteOnAck: true,
			OverrideSubscriberConfig: func(config *sql.SubscriberConfig) error {
				config.PollInterval = p.interval()
				config.SchemaAdapter = largeBatches{config.SchemaAdapter}
				return nil
			},
		})
		require.NoError(b, err)
		messages, err := sub.Subscribe(b.Context(), sqlTopic)
		require.NoError(b, err)
		go ackEach(messages, handle)
		_, err = pool.Exec(b.Context(), "CREATE INDEX IF NOT EXISTS by_key ON "+sqlTable+" (uuid)")
		require.NoError(b, err)

		pub, err := sql.NewDelayedPostgreSQLPublisher(db, sql.DelayedPostgreSQLPublisherConfig{
			OverridePublisherConfig: func(config *sql.PublisherConfig) error {
				config.AutoInitializeSchema = false
				return nil
			},
		})
		require.NoError(b, err)
		return &sqlClients{b: b, pool: pool, pub: pub, sub: sub}
	}
}

// largeBatches changes the size of a batch, which the delayed subscriber's config does not offer.
type largeBatches struct{ sql.SchemaAdapter }

func (largeBatches) SelectQuery(params sql.SelectQueryParams) (sql.Query, error) {
	return sql.PostgreSQLQueueSchema{
		SubscribeBatchSize: sqlBatch,
		GenerateWhereClause: func(sql.GenerateWhereClauseParams) (string, []any) {
			return "(metadata->>'" + delay.DelayedUntilKey + "')::timestamptz < NOW()", nil
		},
	}.SelectQuery(params)
}

func (c *sqlClients) schedule(key string, payload []byte, due time.Time) (func() error, error) {
	msg := message.NewMessage(key, payload)
	delay.Message(msg, delay.Until(due))
	return func() error {
		deleted, err := c.pool.Exec(c.b.Context(), "DELETE FROM "+sqlTable+" WHERE uuid = $1", key)
		if err == nil && deleted.RowsAffected() == 0 {
			return errNotPending
		}
		return err
	}, c.pub.Publish(sqlTopic, msg)
}

func (*sqlClients) settle() {}

func (c *sqlClients) close() {
	require.NoError(c.b, c.sub.Close())
	require.NoError(c.b, c.pub.Close())
	truncate(c.b, c.pool, sqlTable)
}
