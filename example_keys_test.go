package millpond_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/schedule"
)

// An order's timeout is found, and then cancelled because the order was paid.
func ExamplePublisher_Cancel() {
	ctx, topic := context.Background(), unique("orders.timeout")
	pub := must(millpond.NewPublisher(millpond.NewQueueConfig(brokerURL()), nil))
	defer pub.Close()

	msg := message.NewMessage("timeout-1", nil)
	delay.Message(msg, delay.For(30*time.Minute))
	schedule.Message(msg, schedule.Latest("order-123"))
	check(pub.Publish(topic, msg))

	entry := must(pub.Lookup(ctx, topic, "order-123"))
	fmt.Println(entry.UUID, "is due in", time.Until(entry.Due).Round(10*time.Minute))
	fmt.Println("cancelled:", must(pub.Cancel(ctx, topic, "order-123")))
	_, err := pub.Lookup(ctx, topic, "order-123")
	fmt.Println("gone:", errors.Is(err, schedule.ErrNotFound))
	// Output:
	// timeout-1 is due in 30m0s
	// cancelled: true
	// gone: true
}

// Publishing under the same key again replaces a reminder, here tomorrow's with one for almost now.
func Example_replace() {
	config, topic := millpond.NewQueueConfig(brokerURL()), unique("reminders")
	pub := must(millpond.NewPublisher(config, nil))
	defer pub.Close()
	sub := must(millpond.NewSubscriber(config, nil))
	defer sub.Close()
	reminders := must(sub.Subscribe(context.Background(), topic))

	for _, wait := range []time.Duration{24 * time.Hour, 100 * time.Millisecond} {
		msg := message.NewMessage(watermill.NewUUID(), []byte("after "+wait.String()))
		delay.Message(msg, delay.For(wait))
		schedule.Message(msg, schedule.Latest("meeting-7"))
		check(pub.Publish(topic, msg))
	}
	reminder := <-reminders
	fmt.Println(string(reminder.Payload))
	reminder.Ack()

	_, err := pub.Lookup(context.Background(), topic, "meeting-7")
	fmt.Println("nothing is left for tomorrow:", errors.Is(err, schedule.ErrNotFound))
	// Output:
	// after 100ms
	// nothing is left for tomorrow: true
}

// Latest keeps the last message under a key, and First the first.
func ExamplePublisher_Pending() {
	ctx, topic := context.Background(), unique("mails")
	pub := must(millpond.NewPublisher(millpond.NewQueueConfig(brokerURL()), nil))
	defer pub.Close()

	for _, change := range []string{"change-1", "change-2", "change-3"} {
		for _, rule := range []schedule.Rule{schedule.Latest("user-7/cart"), schedule.First("user-7/digest")} {
			msg := message.NewMessage(change, nil)
			delay.Message(msg, delay.For(time.Hour))
			schedule.Message(msg, rule)
			check(pub.Publish(topic, msg))
		}
	}
	for entry, err := range pub.Pending(ctx, topic, "user-7/") {
		check(err)
		fmt.Println(entry.Key, entry.UUID)
	}
	// Output:
	// user-7/cart change-3
	// user-7/digest change-1
}

// However many replicas publish a schedule, there is one.
func Example_recurring() {
	ctx, topic := context.Background(), unique("reports")
	pub := must(millpond.NewPublisher(millpond.NewQueueConfig(brokerURL()), nil))
	defer pub.Close()
	berlin := must(time.LoadLocation("Europe/Berlin"))

	for range 3 {
		report := message.NewMessage(watermill.NewUUID(), []byte("sales"))
		schedule.Message(report, schedule.Cron("nightly", "0 4 * * *", berlin))
		check(pub.Publish(topic, report))
	}
	for entry, err := range pub.Pending(ctx, topic, "") {
		check(err)
		fmt.Println(entry.Key, "is next due at", entry.Due.In(berlin).Format("15:04"))
	}
	must(pub.Cancel(ctx, topic, "nightly"))
	// Output: nightly is next due at 04:00
}
