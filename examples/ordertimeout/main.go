// Command ordertimeout cancels an order that is not paid in time, with a
// deferred CQRS command that a payment withdraws and a customer can put off.
package main

import (
	"context"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"golang.org/x/sync/errgroup"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/examples/internal/example"
)

const (
	timeout = 3 * time.Second
	// hesitation is how long the customers take to ask for more time.
	hesitation = 500 * time.Millisecond
)

func main() { example.Main(run) }

func run(ctx context.Context, url string) error {
	config := millpond.NewPubSubConfig(url, "shop")
	pub, err := millpond.NewPublisher(config, nil)
	if err != nil {
		return err
	}
	defer pub.Close()
	sub, err := millpond.NewSubscriber(config, nil)
	if err != nil {
		return err
	}
	defer sub.Close()
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	if err != nil {
		return err
	}

	ctx, finish := context.WithCancel(ctx)
	defer finish()
	var (
		began  time.Time
		placed = make(chan struct{})
	)
	shop, err := newShop(shopConfig{
		Router: router, Publisher: pub, Subscriber: sub, Timeout: timeout,
		OnTimeout: func(id string, s status) {
			<-placed
			fmt.Printf("timeout of order %s: %s after %s\n", id, s, example.Since(began))
			finish()
		},
	})
	if err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return router.Run(ctx) })
	group.Go(func() error {
		defer close(placed)
		select {
		case <-router.Running():
		case <-ctx.Done():
			return nil
		}
		began = time.Now()
		if err := shop.place(ctx, "A"); err != nil {
			return err
		}
		withdrawn, err := shop.pay(ctx, "A")
		if err != nil {
			return err
		}
		fmt.Println("order A is placed and paid; its timeout is withdrawn:", withdrawn)
		if err := shop.place(ctx, "B"); err != nil {
			return err
		}
		fmt.Println("order B is placed")

		time.Sleep(hesitation)
		for _, id := range []string{"A", "B"} {
			extended, err := shop.extend(ctx, id)
			if err != nil {
				return err
			}
			fmt.Printf("the timeout of order %s is extended: %t\n", id, extended)
		}
		return nil
	})
	return group.Wait()
}
