package millpondtest_test

import (
	"context"
	"fmt"
	"log"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond/millpondtest"
	"github.com/millpond-go/millpond/schedule"
)

// A test sees what its program has scheduled, with no RabbitMQ and no waiting.
// To let the half hour pass, run the same inside synctest.Test.
func Example() {
	t := new(testing.T) // A test passes its own.
	broker := millpondtest.NewBroker(t)
	pub := broker.Publisher()

	for _, order := range []string{"order-1", "order-2"} {
		timeout := message.NewMessage("timeout-of-"+order, nil)
		delay.Message(timeout, delay.For(30*time.Minute))
		schedule.Message(timeout, schedule.Latest(order))
		if err := pub.Publish("orders.timeout", timeout); err != nil {
			log.Panic(err)
		}
	}
	if _, err := pub.Cancel(context.Background(), "orders.timeout", "order-1"); err != nil {
		log.Panic(err)
	}

	for _, waiting := range broker.Scheduled("orders.timeout") {
		fmt.Println(waiting.Key, "times out in", time.Until(waiting.Due).Round(10*time.Minute))
	}
	// Output: order-2 times out in 30m0s
}
