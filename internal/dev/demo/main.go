// Command demo shows delays, keys, retries and dead letters on the broker in MILLPOND_TEST_URL.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/dev/broker"
	"github.com/millpond-go/millpond/middleware/retry"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

type demo struct {
	pub  *millpond.Publisher
	sub  *millpond.Subscriber
	dead *millpond.DeadLetters
	// topic is new on each run, so that nothing left by another gets in the way.
	topic string
}

func run() (err error) {
	url := os.Getenv(broker.EnvURL)
	if url == "" {
		return errors.New("run `make demo`, which starts a broker")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()

	config := millpond.NewQueueConfig(url)
	prefix := millpond.WithPrefix("millpond-demo")
	d := demo{topic: "millpond-demo." + watermill.NewShortUUID()}
	d.pub, err = millpond.NewPublisher(config, nil, prefix)
	if err != nil {
		return err
	}
	defer d.pub.Close()
	d.sub, err = millpond.NewSubscriber(config, nil, prefix)
	if err != nil {
		return err
	}
	defer d.sub.Close()
	d.dead, err = millpond.NewDeadLetters(config, nil, prefix)
	if err != nil {
		return err
	}
	defer d.dead.Close()

	if err := d.delays(ctx, d.topic+".delays"); err != nil {
		return err
	}
	if err := d.cancelAndMove(ctx, d.topic+".orders"); err != nil {
		return err
	}
	if err := d.recurring(ctx, d.topic+".reports"); err != nil {
		return err
	}
	return d.retries(ctx, d.topic+".tasks")
}

func (d demo) delays(ctx context.Context, topic string) error {
	messages, err := d.sub.Subscribe(ctx, topic)
	if err != nil {
		return err
	}
	waits := []time.Duration{5 * time.Second, 2500 * time.Millisecond, time.Second, 300 * time.Millisecond, 50 * time.Millisecond}
	fmt.Println("\nDelays, published longest first:", waits)
	due := map[string]time.Time{}
	for _, wait := range waits {
		msg := message.NewMessage(watermill.NewUUID(), []byte(wait.String()))
		due[msg.UUID] = time.Now().Add(wait)
		delay.Message(msg, delay.For(wait))
		if err := d.pub.Publish(topic, msg); err != nil {
			return err
		}
	}
	for range waits {
		msg, open := <-messages
		if !open {
			return context.Cause(ctx)
		}
		late := time.Since(due[msg.UUID])
		if late < 0 {
			return fmt.Errorf("the %s message came %s early", msg.Payload, -late)
		}
		fmt.Printf("  %-6s arrived %s after it was due\n", msg.Payload, late.Round(time.Millisecond))
		msg.Ack()
	}
	return nil
}

func (d demo) retries(ctx context.Context, topic string) error {
	schedule := []time.Duration{500 * time.Millisecond, time.Second}
	fmt.Println("\nRetries, which wait in the broker:", schedule)
	retries, err := retry.New(retry.Config{Schedule: schedule})
	if err != nil {
		return err
	}
	var mended atomic.Bool
	done := make(chan struct{}, 1)
	router := message.NewDefaultRouter(watermill.NopLogger{})
	router.AddMiddleware(retries)
	router.AddConsumerHandler("worker", topic, d.sub, func(msg *message.Message) error {
		task := string(msg.Payload)
		attempt := retry.Attempt(msg.Context())
		if task == "flaky" && attempt < 3 || task == "broken" && !mended.Load() {
			fmt.Printf("  %-6s attempt %d failed\n", task, attempt)
			return errors.New("the mail server is down")
		}
		fmt.Printf("  %-6s attempt %d succeeded\n", task, attempt)
		done <- struct{}{}
		return nil
	})
	if err := d.sub.SubscribeInitialize(topic); err != nil {
		return err
	}
	stopped := make(chan error, 1)
	go func() { stopped <- router.Run(ctx) }()
	defer router.Close()
	succeeded := func() error {
		select {
		case <-done:
			return nil
		case err := <-stopped:
			return errors.Join(err, errors.New("the router stopped"))
		}
	}

	if err := d.pub.Publish(topic, message.NewMessage(watermill.NewUUID(), []byte("flaky"))); err != nil {
		return err
	}
	if err := succeeded(); err != nil {
		return err
	}
	fmt.Println("\nDead letters:")
	if err := d.pub.Publish(topic, message.NewMessage(watermill.NewUUID(), []byte("broken"))); err != nil {
		return err
	}
	if err := d.showDeadLetter(ctx, topic); err != nil {
		return err
	}
	mended.Store(true)
	fmt.Println("  requeueing it, now that the fault is mended")
	if _, err := d.dead.Requeue(ctx, topic, millpond.RequeueParams{}); err != nil {
		return err
	}
	return succeeded()
}

func (d demo) showDeadLetter(ctx context.Context, queue string) error {
	for ; ; time.Sleep(100 * time.Millisecond) {
		for letter, err := range d.dead.List(ctx, queue, millpond.DeadLetterFilter{}) {
			if err == nil {
				fmt.Printf("  %-6s is a dead letter after %d attempts: %s\n", letter.Message.Payload, letter.Attempts, letter.Reason)
			}
			return err
		}
	}
}
