package millpond_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond"
)

// On SIGTERM, a program lets the handler at work finish before it closes its router.
func ExampleSubscriber_Drain() {
	config, queue := millpond.NewQueueConfig(brokerURL()), unique("invoices")
	pub := must(millpond.NewPublisher(config, nil))
	defer pub.Close()
	sub := must(millpond.NewSubscriber(config, nil))

	started := make(chan struct{})
	router := message.NewDefaultRouter(nil)
	router.AddConsumerHandler("print", queue, sub, func(msg *message.Message) error {
		close(started)
		select {
		case <-time.After(200 * time.Millisecond):
			fmt.Println("printed", msg.UUID)
			return nil
		case <-msg.Context().Done():
			return context.Cause(msg.Context())
		}
	})
	go func() { check(router.Run(context.Background())) }()
	<-router.Running()
	check(pub.Publish(queue, message.NewMessage("invoice-1", nil)))
	<-started

	ctx, cancel := context.WithTimeout(context.Background(), 25*time.Second)
	defer cancel()
	check(sub.Drain(ctx))
	fmt.Println("drained")
	check(router.Close())
	// Output:
	// printed invoice-1
	// drained
}

// A readiness probe says why a replica takes no work.
func ExampleSubscriber_Ready() {
	sub := must(millpond.NewSubscriber(millpond.NewQueueConfig(brokerURL()), nil))
	defer sub.Close()

	readyz := func(w http.ResponseWriter, _ *http.Request) {
		if err := sub.Ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ready")
	}
	probe := func() {
		response := httptest.NewRecorder()
		readyz(response, httptest.NewRequest(http.MethodGet, "/readyz", nil))
		fmt.Print(response.Code, " ", response.Body)
	}

	probe()
	check(sub.Drain(context.Background()))
	probe()
	// Output:
	// 200 ready
	// 503 millpond: the subscriber is draining, and takes no more messages
}
