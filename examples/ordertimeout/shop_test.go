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

// This test needs no broker, and its half hour takes milliseconds.
func TestAnOrderIsCancelledAfterThirtyMinutesUnlessPaid(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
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

		require.NoError(t, shop.place(t.Context(), "A"))
		require.NoError(t, shop.place(t.Context(), "B"))
		synctest.Wait()
		entry, err := broker.Publisher().Lookup(t.Context(), timeouts, "A")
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
