package millpond_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond/millpondtest"
	"github.com/millpond-go/millpond/schedule"
)

// Move extends a timeout that is pending, and never brings back one that was cancelled.
func ExamplePublisher_Move() {
	ctx, topic := context.Background(), "orders.timeout"
	pub := millpondtest.NewBroker(new(testing.T)).Publisher() // It has the calls of a Publisher, and needs no RabbitMQ.

	msg := message.NewMessage("timeout-1", nil)
	delay.Message(msg, delay.For(30*time.Minute))
	schedule.Message(msg, schedule.First("order-123"))
	check(pub.Publish(topic, msg))

	fmt.Println("moved:", must(pub.Move(ctx, topic, "order-123", time.Now().Add(time.Hour))))
	entry := must(pub.Lookup(ctx, topic, "order-123"))
	fmt.Println(entry.UUID, "is due in", time.Until(entry.Due).Round(10*time.Minute))

	must(pub.Cancel(ctx, topic, "order-123"))
	fmt.Println("moved after the cancel:", must(pub.Move(ctx, topic, "order-123", time.Now().Add(time.Hour))))
	// Output:
	// moved: true
	// timeout-1 is due in 1h0m0s
	// moved after the cancel: false
}
