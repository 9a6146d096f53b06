package retry_test

import (
	"errors"
	"fmt"
	"time"

	"github.com/millpond-go/millpond/middleware/retry"
)

func ExampleNew() {
	_, err := retry.New(retry.Config{Schedule: []time.Duration{time.Second, time.Minute}, MaxRetries: 5})
	fmt.Println(err)
	// Output: retry: Schedule excludes MaxRetries, InitialInterval, MaxInterval, Multiplier and RandomizationFactor: set one kind
}

// A steered error still matches its cause.
func ExampleAfter() {
	errRateLimited := errors.New("rate limited")
	err := retry.After(30*time.Second, errRateLimited)
	fmt.Println(err, errors.Is(err, errRateLimited))
	// Output: rate limited true
}
