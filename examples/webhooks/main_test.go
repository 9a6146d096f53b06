package main

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/millpond-go/millpond/examples/internal/exampletest"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func TestEachTenantGetsItsEventsInOrderAndNoFasterThanItAsked(t *testing.T) {
	took := exampletest.Match(t, exampletest.Run(t),
		"acme got [1 2 3 4 5 6 7 8] within {}",
		"globex got [1 2 3] within {}",
		"initech got [1 2 3] within {}",
		"umbrella got [1] within {}")
	assert.GreaterOrEqual(t, took[0], 7*time.Second/5, "the rate")
	assert.GreaterOrEqual(t, took[1], 2*time.Second, "Retry-After")
}

func TestRetryAfterIsSecondsOrADateAndAnHourAtMost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inAMinute := time.Now().Add(time.Minute).UTC().Format(http.TimeFormat)
		for header, want := range map[string]time.Duration{"120": 2 * time.Minute, "86400": time.Hour, inAMinute: time.Minute} {
			wait, asked := retryAfter(header)
			assert.True(t, asked, header)
			assert.Equal(t, want, wait, header)
		}
		for _, header := range []string{"", "soon", "-1"} {
			_, asked := retryAfter(header)
			assert.False(t, asked, header)
		}
	})
}
