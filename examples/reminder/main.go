// Command reminder sets a reminder for next year, and then moves it to a date.
// The publisher is gone by then.
package main

import (
	"context"
	"flag"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/examples/internal/example"
	"github.com/millpond-go/millpond/schedule"
)

const topic = "examples.reminders"

func main() {
	var at time.Time
	flag.TextVar(&at, "at", time.Now().Add(3*time.Second).Truncate(time.Second), "when to remind, in RFC 3339")
	flag.Parse()
	example.Main(func(ctx context.Context, url string) error { return run(ctx, url, at) })
}

func run(ctx context.Context, url string, at time.Time) error {
	sub, err := millpond.NewSubscriber(millpond.NewQueueConfig(url), nil)
	if err != nil {
		return err
	}
	defer sub.Close()
	reminders, err := sub.Subscribe(ctx, topic)
	if err != nil {
		return err
	}

	if _, err := remind(url, time.Now().AddDate(1, 0, 0)); err != nil {
		return err
	}
	fmt.Println("reminder set for next year")
	uuid, err := remind(url, at)
	if err != nil {
		return err
	}
	fmt.Println("reminder moved to", at.Format(time.RFC3339))

	for msg := range reminders {
		msg.Ack()
		if msg.UUID == uuid { // An interrupted run leaves its reminder behind.
			fmt.Printf("%s past its time: %s\n", example.Since(at), msg.Payload)
			break
		}
	}
	return nil
}

// remind replaces whatever reminder is pending for the certificate.
func remind(url string, at time.Time) (uuid string, err error) {
	pub, err := millpond.NewPublisher(millpond.NewQueueConfig(url), nil)
	if err != nil {
		return "", err
	}
	defer pub.Close()
	msg := message.NewMessage(watermill.NewUUID(), []byte("renew the certificate"))
	delay.Message(msg, delay.Until(at))
	schedule.Message(msg, schedule.Latest("certificate"))
	return msg.UUID, pub.Publish(topic, msg)
}
