package main

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/examples/internal/exampletest"
	"github.com/millpond-go/millpond/millpondtest"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func TestTheProgramAppliesEachAccountsEventsInOrder(t *testing.T) {
	took := exampletest.Match(t, exampletest.Run(t),
		"account A went through [100 110 160] within {}",
		"account B went through [100 110 160] within {}")
	const leastAfterJitter = 450 * time.Millisecond
	assert.GreaterOrEqual(t, took[0], leastAfterJitter)
}

// This test needs no broker, and time stands still in it until it sleeps.
func TestARetryHoldsBackOnlyItsOwnAccount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker := millpondtest.NewBroker(t)
		balances := newTable(failsOnce)
		router := message.NewDefaultRouter(nil)
		require.NoError(t, addProjection(router, broker.Subscriber(millpondtest.SubscriberConfig{Concurrency: 8}), balances))
		go func() { assert.NoError(t, router.Run(t.Context())) }()
		<-router.Running()
		bus, err := newEventBus(broker.Publisher())
		require.NoError(t, err)
		for _, account := range accounts {
			for _, e := range history(account) {
				require.NoError(t, bus.Publish(t.Context(), e))
			}
		}

		written := func() map[string][]int {
			synctest.Wait()
			all := map[string][]int{}
			for range len(balances.written) {
				r := <-balances.written
				all[r.Account] = append(all[r.Account], r.balance)
			}
			return all
		}
		assert.Equal(t, map[string][]int{"A": {100}, "B": {100, 110, 160}}, written())
		time.Sleep(time.Second)
		assert.Equal(t, map[string][]int{"A": {110, 160}}, written())
	})
}
