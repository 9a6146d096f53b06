// Command outbox sets and cancels delays inside database transactions. A delay
// counts from then, however long the message stays in the outbox.
package main

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	wsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/message"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/examples/internal/example"
	"github.com/millpond-go/millpond/internal/dev/postgres"
	"github.com/millpond-go/millpond/observe"
)

const (
	topic = "examples.trial_ended"
	trial = 5 * time.Second
	// outage is how long the forwarder is away after the commit.
	outage = 3 * time.Second
)

func main() { example.Main(withDatabase) }

func withDatabase(ctx context.Context, url string) error {
	address := os.Getenv("MILLPOND_TEST_POSTGRES_URL")
	if address == "" {
		server, err := postgres.Start(ctx)
		if err != nil {
			return err
		}
		defer server.Stop()
		address = server.URL
	}
	db, err := sql.Open("pgx", address)
	if err != nil {
		return err
	}
	defer db.Close()
	return run(ctx, url, db)
}

func run(ctx context.Context, url string, db *sql.DB) error {
	var inBroker atomic.Int64
	config := millpond.NewQueueConfig(url)
	pub, err := millpond.NewPublisher(config, nil, millpond.WithHooks(observe.Hooks{
		Scheduled: func(s observe.Scheduled) { inBroker.Store(int64(s.Delay)) },
	}))
	if err != nil {
		return err
	}
	defer pub.Close()
	sub, err := millpond.NewSubscriber(config, nil)
	if err != nil {
		return err
	}
	defer sub.Close()
	if err := sub.SubscribeInitialize(topic); err != nil {
		return err
	}
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	if err != nil {
		return err
	}
	if err := addForwarder(router, wsql.BeginnerFromStdSQL(db), pub); err != nil {
		return err
	}
	if _, err := db.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS example_trials (customer text, started timestamptz DEFAULT now())`); err != nil {
		return err
	}

	// Bob's message is due first, so it would arrive first if it had left the transaction.
	if err := startTrial(ctx, db, "Bob", time.Second, (*sql.Tx).Rollback); err != nil {
		return err
	}
	fmt.Println("Bob's trial is rolled back")
	if err := startTrial(ctx, db, "Eve", trial, (*sql.Tx).Commit); err != nil {
		return err
	}
	if err := subscribe(ctx, db, "Eve"); err != nil {
		return err
	}
	fmt.Println("Eve has subscribed, which cancels the end of her trial")
	began := time.Now()
	if err := startTrial(ctx, db, "Ada", trial, (*sql.Tx).Commit); err != nil {
		return err
	}
	fmt.Printf("Ada's trial of %s is committed, and the forwarder starts in %s\n", trial, outage)

	ctx, finish := context.WithCancel(ctx)
	defer finish()
	router.AddConsumerHandler("end_trial", topic, sub, func(msg *message.Message) error {
		fmt.Printf("the trial of %s ended after %s\n", msg.Payload, example.Since(began))
		fmt.Println("the broker's share of the wait was", time.Duration(inBroker.Load()).Truncate(10*time.Millisecond))
		finish()
		return nil
	})
	select {
	case <-time.After(outage):
		return router.Run(ctx)
	case <-ctx.Done():
		return nil
	}
}
