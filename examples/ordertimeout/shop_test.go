package main

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/millpondtest"
)

// openShop runs a shop with no broker, and returns what becomes of its timeouts.
// Inside synctest.Test, its half hour takes milliseconds.
func openShop(t *testing.T) (*shop, <-chan string) {
	broker := millpondtest.NewBroker(t)
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	require.NoError(t, err)
	outcomes := make(chan string, 2)
	shop, err := newShop(shopConfig{
		Router: router, Publisher: broker.Publisher(), Subscriber: broker.Subscriber(millpondtest.SubscriberConfig{}),
		Timeout:   30 * time.Minute,
		OnTimeout: func(id string, s status) { outcomes <- id + " " + string(s) },
	})
	require.NoError(t, err)
	go func() { assert.NoError(t, router.Run(t.Context())) }()
	<-router.Running()
	return shop, outcomes
}

func TestAnExtensionPutsOffATimeoutAndNeverBringsOneBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shop, outcomes := openShop(t)
		require.NoError(t, shop.place(t.Context(), "A"))
		require.NoError(t, shop.place(t.Context(), "B"))
		time.Sleep(20 * time.Minute)
		_, err := shop.pay(t.Context(), "A")
		require.NoError(t, err)
		for id, want := range map[string]bool{"A": false, "B": true} {
			extended, err := shop.extend(t.Context(), id)
			require.NoError(t, err)
			assert.Equal(t, want, extended, id)
		}

		time.Sleep(30*time.Minute - time.Second)
		assert.Empty(t, outcomes)
		time.Sleep(2 * time.Second)
		require.Len(t, outcomes, 1)
		assert.Equal(t, "B cancelled", <-outcomes)
	})
}

func TestAnOrderIsCancelledAfterThirtyMinutesUnlessPaid(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shop, outcomes := openShop(t)
		require.NoError(t, shop.place(t.Context(), "A"))
		require.NoError(t, shop.place(t.Context(), "B"))
		synctest.Wait()
		entry, err := shop.Publisher.Lookup(t.Context(), timeouts, "A")
		require.NoError(t, err)
		assert.WithinDuration(t, time.Now().Add(30*time.Minute), entry.Due, 0)

		time.Sleep(30*time.Minute - time.Second)
		withdrawn, err := shop.pay(t.Context(), "A")
		require.NoError(t, err)
		assert.True(t, withdrawn)
		assert.Empty(t, outcomes)

		time.Sleep(2 * time.Second)
		require.Len(t, outcomes, 1)
		assert.Equal(t, "B cancelled", <-outcomes)
		withdrawn, err = shop.pay(t.Context(), "B")
		require.NoError(t, err)
		assert.False(t, withdrawn)
	})
}
