// Command backoff retries a failing task with growing waits, which it spends in
// the broker and not in the program.
package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/examples/internal/example"
	"github.com/millpond-go/millpond/middleware/retry"
)

const topic = "examples.emails"

func main() { example.Main(run) }

func run(ctx context.Context, url string) error {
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

	// After the last retry the task would go to the queue "examples.emails.dead".
	retries, err := retry.New(retry.Config{MaxRetries: 5, InitialInterval: 200 * time.Millisecond, Multiplier: 2})
	if err != nil {
		return err
	}
	router.AddMiddleware(retries)

	ctx, finish := context.WithCancel(ctx)
	defer finish()
	last := time.Now()
	router.AddConsumerHandler("send_email", topic, sub, func(msg *message.Message) error {
		attempt := retry.Attempt(msg.Context())
		fmt.Printf("attempt %d, %s later: ", attempt, example.Since(last))
		last = time.Now()
		if err := sendEmail(attempt); err != nil {
			fmt.Println(err)
			return err
		}
		fmt.Printf("sent to %s\n", msg.Payload)
		finish()
		return nil
	})

	// The queue must exist before the task is published.
	if err := sub.SubscribeInitialize(topic); err != nil {
		return err
	}
	if err := pub.Publish(topic, message.NewMessage(watermill.NewUUID(), []byte("ada@example.com"))); err != nil {
		return err
	}
	return router.Run(ctx)
}

// sendEmail plays a mail server that takes a while to recover.
func sendEmail(attempt int) error {
	if attempt < 4 {
		return errors.New("the mail server is busy")
	}
	return nil
}
