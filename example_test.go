package millpond_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/middleware/retry"
)

// A short delay overtakes a long one that was published before it.
func Example() {
	config, topic := millpond.NewQueueConfig(brokerURL()), unique("reminders")
	pub := must(millpond.NewPublisher(config, nil))
	defer pub.Close()
	sub := must(millpond.NewSubscriber(config, nil))
	defer sub.Close()
	messages := must(sub.Subscribe(context.Background(), topic))

	for _, wait := range []time.Duration{2 * time.Second, 100 * time.Millisecond} {
		msg := message.NewMessage(watermill.NewUUID(), []byte("after "+wait.String()))
		delay.Message(msg, delay.For(wait))
		check(pub.Publish(topic, msg))
	}
	for range 2 {
		msg := <-messages
		fmt.Println(string(msg.Payload))
		msg.Ack()
	}
	// Output:
	// after 100ms
	// after 2s
}

// A delay in the context needs no wrapper, which is how a CQRS bus delays.
func ExamplePublisher_Publish() {
	config, topic := millpond.NewQueueConfig(brokerURL()), unique("reminders")
	pub := must(millpond.NewPublisher(config, nil))
	defer pub.Close()
	sub := must(millpond.NewSubscriber(config, nil))
	defer sub.Close()
	reminders := must(sub.Subscribe(context.Background(), topic))

	start := time.Now()
	ctx := delay.WithContext(context.Background(), delay.For(200*time.Millisecond))
	check(pub.Publish(topic, message.NewMessageWithContext(ctx, "reminder-1", nil)))

	reminder := <-reminders
	fmt.Println(reminder.UUID, "has waited:", time.Since(start) >= 200*time.Millisecond)
	reminder.Ack()
	// Output: reminder-1 has waited: true
}

// A message runs out of retries, is found in the dead letters, and is put back.
func ExampleDeadLetters() {
	ctx, config, queue := context.Background(), millpond.NewQueueConfig(brokerURL()), unique("emails")
	pub := must(millpond.NewPublisher(config, nil))
	defer pub.Close()
	dead := must(millpond.NewDeadLetters(config, nil))
	defer dead.Close()

	router := message.NewDefaultRouter(nil)
	router.AddMiddleware(must(retry.New(retry.Config{Schedule: []time.Duration{50 * time.Millisecond}})))
	router.AddConsumerHandler("send", queue, must(millpond.NewSubscriber(config, nil)), func(*message.Message) error {
		return errors.New("mailbox full")
	})
	go func() { check(router.Run(ctx)) }()
	<-router.Running()
	check(pub.Publish(queue, message.NewMessage("email-1", nil)))
	for must(dead.Count(ctx, queue)) == 0 {
		time.Sleep(10 * time.Millisecond)
	}
	check(router.Close())

	for letter, err := range dead.List(ctx, queue, millpond.DeadLetterFilter{}) {
		check(err)
		fmt.Println(letter.UUID(), letter.Handler, letter.Attempts, letter.Reason)
	}
	fmt.Println(must(dead.Requeue(ctx, queue, millpond.RequeueParams{Filter: millpond.DeadLetterFilter{Reason: "mailbox"}})), "requeued")
	// Output:
	// email-1 send 2 mailbox full
	// 1 requeued
}

// An offer that is not picked up in time goes to the dead letters, which an
// ordinary subscription can read.
func ExampleExpireAfter() {
	config, queue := millpond.NewQueueConfig(brokerURL()), unique("offers")
	pub := must(millpond.NewPublisher(config, nil))
	defer pub.Close()
	sub := must(millpond.NewSubscriber(config, nil))
	defer sub.Close()
	check(sub.SubscribeInitialize(queue))

	msg := message.NewMessage("offer-1", nil)
	millpond.ExpireAfter(msg, 10*time.Millisecond)
	check(pub.Publish(queue, msg))
	time.Sleep(50 * time.Millisecond)

	must(sub.Subscribe(context.Background(), queue))
	letter := <-must(sub.Subscribe(context.Background(), millpond.DeadLetterQueue(queue)))
	fmt.Printf("%s: %.19s\n", letter.UUID, letter.Metadata.Get("reason_poisoned"))
	letter.Ack()
	// Output: offer-1: the message expired
}

func ExampleQueueLimits() {
	ttl := 5 * time.Minute
	config := must(millpond.QueueLimits{MessageTTL: &ttl, MaxLength: 10_000}.Apply(millpond.NewQueueConfig("amqp://localhost")))
	fmt.Println(config.Queue.Arguments["x-message-ttl"], config.Queue.Arguments["x-max-length"])
	// Output: 300000 10000
}

// Any number of publishers and subscribers share one pair of connections.
func ExampleNewConnection() {
	config := millpond.NewQueueConfig(brokerURL())
	connection := must(millpond.NewConnection(config.Connection, nil))
	defer connection.Close()

	first := must(millpond.NewSubscriber(config, nil, millpond.WithConnection(connection)))
	second := must(millpond.NewSubscriber(config, nil, millpond.WithConnection(connection)))
	defer second.Close()
	check(first.Close())
	fmt.Println(first.IsConnected(), second.IsConnected())
	// Output: false true
}

func unique(name string) string { return name + "-" + watermill.NewShortUUID() }

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
