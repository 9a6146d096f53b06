package main

import (
	"context"
	"database/sql"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	wsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond/schedule"
)

const outboxTopic = "example_outbox"

// outbox publishes within tx.
func outbox(tx *sql.Tx) (message.Publisher, error) {
	table, err := wsql.NewPublisher(wsql.TxFromStdSQL(tx), wsql.PublisherConfig{SchemaAdapter: wsql.DefaultPostgreSQLSchema{}}, nil)
	if err != nil {
		return nil, err
	}
	enveloping := forwarder.NewPublisher(table, forwarder.PublisherConfig{ForwarderTopic: outboxTopic})
	// A context is not stored, so its delay and its rule must become metadata before the envelope is sealed.
	return delay.NewPublisher(schedule.NewPublisher(enveloping), delay.PublisherConfig{AllowNoDelay: true})
}

// startTrial writes a row and the message that ends the trial, both or neither.
func startTrial(ctx context.Context, db *sql.DB, customer string, length time.Duration, end func(*sql.Tx) error) error {
	later := schedule.WithContext(delay.WithContext(ctx, delay.For(length)), schedule.Latest(customer))
	msg := message.NewMessageWithContext(later, watermill.NewUUID(), []byte(customer))
	return transact(ctx, db, `INSERT INTO example_trials (customer) VALUES ($1)`, customer, msg, end)
}

// subscribe deletes that row and cancels that message, both or neither.
func subscribe(ctx context.Context, db *sql.DB, customer string) error {
	return transact(ctx, db, `DELETE FROM example_trials WHERE customer = $1`, customer, schedule.Cancellation(customer), (*sql.Tx).Commit)
}

func transact(ctx context.Context, db *sql.DB, statement, customer string, msg *message.Message, end func(*sql.Tx) error) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if _, err := tx.ExecContext(ctx, statement, customer); err != nil {
		return err
	}
	pub, err := outbox(tx)
	if err != nil {
		return err
	}
	if err := pub.Publish(topic, msg); err != nil {
		return err
	}
	return end(tx)
}

// addForwarder creates the outbox's tables, and a handler that empties them into pub.
func addForwarder(router *message.Router, db wsql.Beginner, pub message.Publisher) error {
	rows, err := wsql.NewSubscriber(db, wsql.SubscriberConfig{
		SchemaAdapter:  wsql.DefaultPostgreSQLSchema{},
		OffsetsAdapter: wsql.DefaultPostgreSQLOffsetsAdapter{},
		PollInterval:   100 * time.Millisecond,
	}, nil)
	if err != nil {
		return err
	}
	if err := rows.SubscribeInitialize(outboxTopic); err != nil {
		return err
	}
	_, err = forwarder.NewForwarder(rows, pub, watermill.NopLogger{}, forwarder.Config{ForwarderTopic: outboxTopic, Router: router})
	return err
}
