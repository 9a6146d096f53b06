package main

import (
	"context"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond/schedule"
)

func (d demo) cancelAndMove(ctx context.Context, topic string) error {
	messages, err := d.sub.Subscribe(ctx, topic)
	if err != nil {
		return err
	}
	setTimeout := func(order string, wait time.Duration) error {
		msg := message.NewMessage(watermill.NewUUID(), []byte(order))
		delay.Message(msg, delay.For(wait))
		schedule.Message(msg, schedule.Latest(order))
		return d.pub.Publish(topic, msg)
	}
	fmt.Println("\nKeys, to find, cancel and move a message:")
	for _, order := range []string{"order-1", "order-2"} {
		if err := setTimeout(order, 30*time.Minute); err != nil {
			return err
		}
	}
	for entry, err := range d.pub.Pending(ctx, topic, "order-") {
		if err != nil {
			return err
		}
		fmt.Printf("  %s times out in %s\n", entry.Key, time.Until(entry.Due).Round(time.Minute))
	}

	cancelled, err := d.pub.Cancel(ctx, topic, "order-1")
	if err != nil {
		return err
	}
	fmt.Println("  order-1 is paid, and its timeout is cancelled:", cancelled)
	moved := time.Now()
	if err := setTimeout("order-2", time.Second); err != nil {
		return err
	}
	fmt.Println("  order-2 is moved to 1s from now")
	msg, open := <-messages
	if !open {
		return context.Cause(ctx)
	}
	fmt.Printf("  %s timed out after %s\n", msg.Payload, time.Since(moved).Round(time.Millisecond))
	msg.Ack()
	return nil
}

func (d demo) recurring(ctx context.Context, topic string) error {
	messages, err := d.sub.Subscribe(ctx, topic)
	if err != nil {
		return err
	}
	const replicas, every = 3, 500 * time.Millisecond
	fmt.Printf("\nA recurring message, every %s, published %d times as replicas would:\n", every, replicas)
	began := time.Now()
	for range replicas {
		report := message.NewMessage(watermill.NewUUID(), nil)
		schedule.Message(report, schedule.Every("report", every))
		if err := d.pub.Publish(topic, report); err != nil {
			return err
		}
	}
	for tick := range 3 {
		msg, open := <-messages
		if !open {
			return context.Cause(ctx)
		}
		fmt.Printf("  tick %d after %s\n", tick+1, time.Since(began).Round(time.Millisecond))
		msg.Ack()
	}
	cancelled, err := d.pub.Cancel(ctx, topic, "report")
	if err == nil {
		fmt.Println("  cancelled:", cancelled)
	}
	return err
}
