package retry_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond/middleware/retry"
	"github.com/millpond-go/millpond/millpondtest"
)

// A handler fails twice, and its message waits in the broker between the attempts.
func ExampleNew() {
	retries, err := retry.New(retry.Config{
		Schedule:    []time.Duration{10 * time.Millisecond, 50 * time.Millisecond},
		OnRetryHook: func(_ int, wait time.Duration) { fmt.Println("again in", wait) },
	})
	if err != nil {
		log.Panic(err)
	}

	handleOneMessage(retries, func(msg *message.Message) error {
		attempt := retry.Attempt(msg.Context())
		if attempt < 3 {
			fmt.Println("attempt", attempt, "fails")
			return errors.New("the mail server is down")
		}
		fmt.Println("attempt", attempt, "succeeds")
		return nil
	})
	// Output:
	// attempt 1 fails
	// again in 10ms
	// attempt 2 fails
	// again in 50ms
	// attempt 3 succeeds
}

// A handler that is told how long to wait overrides the policy's hour.
func ExampleAfter() {
	retries, err := retry.New(retry.Config{
		Schedule:    []time.Duration{time.Hour},
		OnRetryHook: func(_ int, wait time.Duration) { fmt.Println("again in", wait) },
	})
	if err != nil {
		log.Panic(err)
	}

	handleOneMessage(retries, func(msg *message.Message) error {
		if retry.Attempt(msg.Context()) == 1 {
			return retry.After(20*time.Millisecond, errors.New("rate limited"))
		}
		fmt.Println("sent")
		return nil
	})
	// Output:
	// again in 20ms
	// sent
}

// handleOneMessage runs a router on the in-memory broker until the handler has succeeded.
func handleOneMessage(retries message.HandlerMiddleware, handler message.NoPublishHandlerFunc) {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	broker := millpondtest.NewBroker(new(testing.T))
	sub := broker.Subscriber(millpondtest.SubscriberConfig{})
	if err := sub.SubscribeInitialize("emails"); err != nil {
		log.Panic(err)
	}
	if err := broker.Publisher().Publish("emails", message.NewMessage("email-1", nil)); err != nil {
		log.Panic(err)
	}

	router := message.NewDefaultRouter(nil)
	router.AddMiddleware(retries)
	router.AddConsumerHandler("send", "emails", sub, func(msg *message.Message) error {
		err := handler(msg)
		if err == nil {
			stop()
		}
		return err
	})
	if err := router.Run(ctx); err != nil {
		log.Panic(err)
	}
}
