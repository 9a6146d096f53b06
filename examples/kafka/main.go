// Command kafka delays a Kafka message. It waits in RabbitMQ, and a relay
// publishes it to Kafka when it is due.
package main

import (
	"context"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/examples/internal/example"
	"github.com/millpond-go/millpond/middleware/retry"
	"github.com/millpond-go/millpond/relay"
)

const (
	topic = "examples.reviews"
	wait  = 2 * time.Second
)

func main() {
	example.Main(func(ctx context.Context, url string) error {
		return withKafka(func(pub message.Publisher, sub message.Subscriber) error { return run(ctx, url, pub, sub) })
	})
}

func run(ctx context.Context, url string, kafkaPub message.Publisher, kafkaSub message.Subscriber) error {
	config := millpond.NewQueueConfig(url)
	pub, err := millpond.NewPublisher(config, nil)
	if err != nil {
		return err
	}
	defer pub.Close()
	sub, err := millpond.NewSubscriber(config, nil)
	if err != nil {
		return err
	}
	defer sub.Close()
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	if err != nil {
		return err
	}

	later, err := relay.New(relay.Config{Publisher: pub, Subscriber: sub, Topic: "examples.to_kafka"})
	if err != nil {
		return err
	}
	if _, err := later.AddHandler(router, kafkaPub, retry.Config{}); err != nil {
		return err
	}

	began := time.Now()
	mine := message.NewMessage(watermill.NewUUID(), []byte("how was your order?"))
	mine.Metadata.Set("customer", "Ada")
	delay.Message(mine, delay.For(wait))
	if err := later.Publish(topic, mine); err != nil {
		return err
	}
	fmt.Printf("published for %s with a delay of %s\n", topic, wait)

	ctx, finish := context.WithCancel(ctx)
	defer finish()
	router.AddConsumerHandler("ask_for_review", topic, kafkaSub, func(msg *message.Message) error {
		if msg.UUID == mine.UUID { // A real Kafka still has the messages of earlier runs.
			fmt.Printf("from Kafka after %s: %s, %s\n", example.Since(began), msg.Metadata.Get("customer"), msg.Payload)
			finish()
		}
		return nil
	})
	return router.Run(ctx)
}
