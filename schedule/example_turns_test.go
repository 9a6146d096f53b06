package schedule_test

import (
	"context"
	"fmt"
	"log"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond/millpondtest"
	"github.com/millpond-go/millpond/schedule"
)

// workQueue returns the two ends of a queue in the test kit. Its subscriber hands out several messages at once.
func workQueue() (publish func(uuid string, rule schedule.Rule), messages <-chan *message.Message) {
	broker := millpondtest.NewBroker(new(testing.T))
	messages, err := broker.Subscriber(millpondtest.SubscriberConfig{Concurrency: 8}).Subscribe(context.Background(), "work")
	if err != nil {
		log.Panic(err)
	}
	return func(uuid string, rule schedule.Rule) {
		msg := message.NewMessage(uuid, nil)
		schedule.Message(msg, rule)
		if err := broker.Publisher().Publish("work", msg); err != nil {
			log.Panic(err)
		}
	}, messages
}

// A key's next message waits until the one before it is acked. Other keys do not wait.
func ExampleInOrder() {
	publish, messages := workQueue()

	publish("order-1 placed", schedule.InOrder("order-1"))
	publish("order-1 paid", schedule.InOrder("order-1"))
	placed := <-messages
	fmt.Println(placed.UUID)

	publish("order-2 placed", schedule.InOrder("order-2"))
	fmt.Println((<-messages).UUID)

	placed.Ack()
	fmt.Println((<-messages).UUID)
	// Output:
	// order-1 placed
	// order-2 placed
	// order-1 paid
}

// While one rebuild runs, three more are asked for. Only the newest runs, and only afterwards.
// With First in place of Latest, all three would be dropped.
func ExampleRule_UntilDone() {
	publish, messages := workQueue()
	rule := schedule.Latest("search-index").UntilDone()

	publish("rebuild 1", rule)
	running := <-messages
	fmt.Println(running.UUID)

	publish("rebuild 2", rule)
	publish("rebuild 3", rule)
	publish("rebuild 4", rule)
	running.Ack()
	fmt.Println((<-messages).UUID)
	// Output:
	// rebuild 1
	// rebuild 4
}
