// Command webhooks posts events to many tenants. Each gets its own in order and
// at a limited rate, and one that is flooded, busy or failing delays no other.
package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"golang.org/x/sync/errgroup"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/examples/internal/example"
	"github.com/millpond-go/millpond/middleware/retry"
)

// bursts are published one after the other, so acme's flood is ahead of everything else.
var bursts = []struct {
	tenant string
	events int
}{{"acme", 8}, {"globex", 3}, {"initech", 3}, {"umbrella", 1}}

func main() { example.Main(run) }

func run(ctx context.Context, url string) error {
	config := millpond.NewQueueConfig(url)
	pub, err := millpond.NewPublisher(config, nil)
	if err != nil {
		return err
	}
	defer pub.Close()
	sub, err := millpond.NewSubscriber(config, nil, millpond.WithConcurrency(16))
	if err != nil {
		return err
	}
	defer sub.Close()

	servers := &tenants{accepted: make(chan delivery, 100)}
	server := httptest.NewServer(servers)
	defer server.Close()
	webhooks := sender{client: &http.Client{Timeout: 10 * time.Second}, urls: map[string]string{}}
	for _, burst := range bursts {
		webhooks.urls[burst.tenant] = server.URL + "/" + burst.tenant
	}

	retries, err := retry.New(retry.Config{InitialInterval: 300 * time.Millisecond})
	if err != nil {
		return err
	}
	router := message.NewDefaultRouter(nil)
	router.AddMiddleware(retries)
	router.AddConsumerHandler("send_webhook", topic, sub, webhooks.send)

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return router.Run(ctx) })
	group.Go(func() error {
		select {
		case <-router.Running():
		case <-ctx.Done():
			return nil
		}
		// Closing waits for the handlers, so the last event is acked and not sent again.
		defer router.Close()
		return sendBursts(ctx, pub, servers.accepted)
	})
	return group.Wait()
}

// sendBursts publishes every event, and prints what each tenant got.
func sendBursts(ctx context.Context, pub message.Publisher, accepted <-chan delivery) error {
	began := time.Now()
	total := 0
	for _, burst := range bursts {
		for event := range burst.events {
			if err := enqueue(pub, burst.tenant, strconv.Itoa(event+1)); err != nil {
				return err
			}
			total++
		}
	}

	events := map[string][]string{}
	took := map[string]time.Duration{}
	for range total {
		select {
		case got := <-accepted:
			events[got.tenant] = append(events[got.tenant], got.event)
			took[got.tenant] = example.Since(began)
		case <-ctx.Done():
			return nil
		}
	}
	for _, burst := range bursts {
		fmt.Printf("%s got %v within %s\n", burst.tenant, events[burst.tenant], took[burst.tenant])
	}
	return nil
}
