package retry

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"

	"github.com/millpond-go/millpond/internal/plan"
)

// Config is a retry policy. Its fields are named as in Watermill's
// middleware.Retry, and a zero field takes its default. Config{} retries 15
// times over about 4 hours.
type Config struct {
	// MaxRetries is how many tries follow the first. Negative means none. Default 15.
	MaxRetries int
	// InitialInterval is the first wait. Default 1 s, or MaxInterval if that is less.
	InitialInterval time.Duration
	// MaxInterval is the longest wait, jitter included. Default 1 h, or
	// InitialInterval if that is more.
	MaxInterval time.Duration
	// Multiplier is the growth from one wait to the next, at least 1. Default 2.
	Multiplier float64
	// RandomizationFactor moves each wait by up to this share of itself, either
	// way, at most 1. Negative means no jitter. Default 0.1.
	RandomizationFactor float64

	// Schedule gives one retry per entry, after exactly that wait. It excludes
	// the fields above. An empty one that is not nil is refused.
	Schedule []time.Duration

	// MaxElapsedTime allows no retry that would fall due later than this after
	// the first failure. Time spent in a [Snooze] does not count. Default 0: no limit.
	MaxElapsedTime time.Duration
	// ShouldRetry can send a failure straight to the dead letters by returning
	// false. RetryNum is 0 on the first failure. Besides a handler's errors it is
	// given [ErrNacked] and [ErrConsumerTimeout]. Default: retry every failure.
	ShouldRetry func(params middleware.RetryParams) bool
	// OnRetryHook is called when a retry is decided. retryNum starts at 1.
	OnRetryHook func(retryNum int, delay time.Duration)
	// OnRetriesExhausted is called when a message has no retries or time left.
	OnRetriesExhausted func(params middleware.RetriesExhaustedParams)
	// Logger gets each failure that is retried. Default: only the warning about
	// other Pub/Subs is logged, to the default slog logger.
	Logger watermill.LoggerAdapter
}

func (c Config) validate() error {
	var errs []error
	inRange := func(name string, d time.Duration) {
		if d < 0 || d > plan.MaxDelay {
			errs = append(errs, fmt.Errorf("%s is %s: use 0 to 3650 days", name, d))
		}
	}
	inRange("InitialInterval", c.InitialInterval)
	inRange("MaxInterval", c.MaxInterval)
	inRange("MaxElapsedTime", c.MaxElapsedTime)
	for i, wait := range c.Schedule {
		inRange(fmt.Sprintf("Schedule[%d]", i), wait)
	}
	if c.Schedule != nil && len(c.Schedule) == 0 {
		errs = append(errs, errors.New("Schedule is empty: give it a wait for each retry, set MaxRetries to -1 for none, or leave it nil for the default"))
	}
	if c.MaxInterval > 0 && c.MaxInterval < c.InitialInterval {
		errs = append(errs, fmt.Errorf("MaxInterval %s is below InitialInterval %s", c.MaxInterval, c.InitialInterval))
	}
	if c.Multiplier != 0 && (c.Multiplier < 1 || math.IsNaN(c.Multiplier) || math.IsInf(c.Multiplier, 0)) {
		errs = append(errs, fmt.Errorf("Multiplier is %g: use 1 or more", c.Multiplier))
	}
	if c.RandomizationFactor > 1 || math.IsNaN(c.RandomizationFactor) {
		errs = append(errs, fmt.Errorf("RandomizationFactor is %g: use at most 1", c.RandomizationFactor))
	}
	if len(c.Schedule) > 0 && (c.MaxRetries != 0 || c.InitialInterval != 0 || c.MaxInterval != 0 || c.Multiplier != 0 || c.RandomizationFactor != 0) {
		errs = append(errs, errors.New("Schedule excludes MaxRetries, InitialInterval, MaxInterval, Multiplier and RandomizationFactor: set one kind"))
	}
	return errors.Join(errs...)
}
