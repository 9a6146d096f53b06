// Command projection keeps a table of balances from CQRS events. Accounts are
// handled side by side, and each keeps its order when one of its events is retried.
package main

import (
	"context"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"
	"golang.org/x/sync/errgroup"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/examples/internal/example"
)

var (
	accounts = []string{"A", "B"}
	// failsOnce is the interest of account A.
	failsOnce = Header{Account: "A", Version: 2}
)

// history is the same for every account.
func history(account string) []event {
	return []event{
		Deposited{Header: Header{account, 1}, Amount: 100},
		InterestPaid{Header: Header{account, 2}, Percent: 10},
		Deposited{Header: Header{account, 3}, Amount: 50},
	}
}

func main() { example.Main(run) }

func run(ctx context.Context, url string) error {
	config := millpond.NewQueueConfig(url)
	pub, err := millpond.NewPublisher(config, nil)
	if err != nil {
		return err
	}
	defer pub.Close()
	sub, err := millpond.NewSubscriber(config, nil, millpond.WithConcurrency(8))
	if err != nil {
		return err
	}
	defer sub.Close()

	bus, err := newEventBus(pub)
	if err != nil {
		return err
	}
	balances := newTable(failsOnce)
	router := message.NewDefaultRouter(nil)
	if err := addProjection(router, sub, balances); err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return router.Run(ctx) })
	group.Go(func() error {
		select {
		case <-router.Running():
		case <-ctx.Done():
			return nil
		}
		defer router.Close()
		return publishHistories(ctx, bus, balances.written)
	})
	return group.Wait()
}

// publishHistories publishes every event, and prints how each balance grew.
func publishHistories(ctx context.Context, bus *cqrs.EventBus, written <-chan row) error {
	began := time.Now()
	total := 0
	for _, account := range accounts {
		for _, e := range history(account) {
			if err := bus.Publish(ctx, e); err != nil {
				return err
			}
			total++
		}
	}

	balances := map[string][]int{}
	took := map[string]time.Duration{}
	for range total {
		select {
		case r := <-written:
			balances[r.Account] = append(balances[r.Account], r.balance)
			took[r.Account] = example.Since(began)
		case <-ctx.Done():
			return nil
		}
	}
	for _, account := range accounts {
		fmt.Printf("account %s went through %v within %s\n", account, balances[account], took[account])
	}
	return nil
}
