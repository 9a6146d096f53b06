package retry

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"

	"github.com/millpond-go/millpond/internal/attempt"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// jitterSteps is the fewest waits that jitter picks among, where its range allows.
const jitterSteps = 5

// policy is a Config with its defaults filled in.
type policy struct {
	Config
	// warnings is Logger, or the default slog logger if that was left out.
	warnings watermill.LoggerAdapter
}

func newPolicy(c Config) (*policy, error) {
	if err := c.validate(); err != nil {
		return nil, err
	}
	c.Schedule = slices.Clone(c.Schedule)
	c.MaxRetries = cmp.Or(len(c.Schedule), c.MaxRetries, 15)
	c.MaxInterval = cmp.Or(c.MaxInterval, max(time.Hour, c.InitialInterval))
	c.InitialInterval = cmp.Or(c.InitialInterval, min(time.Second, c.MaxInterval))
	c.Multiplier = cmp.Or(c.Multiplier, 2)
	c.RandomizationFactor = max(cmp.Or(c.RandomizationFactor, 0.1), 0)
	p := &policy{Config: c, warnings: c.Logger}
	if c.Logger == nil {
		p.Logger = watermill.NopLogger{}
		p.warnings = watermill.NewSlogLogger(nil)
	}
	return p, nil
}

// wait is the time before a retry. The first has the number 1. pick is the
// source of jitter, and returns a number below its argument.
func (p *policy) wait(retry int, pick func(int64) int64) time.Duration {
	if len(p.Schedule) > 0 {
		return p.Schedule[min(retry, len(p.Schedule))-1]
	}
	// Floats saturate where a Duration would wrap round.
	longest := float64(p.MaxInterval)
	wait := min(float64(p.InitialInterval)*math.Pow(p.Multiplier, float64(retry-1)), longest)
	low := wait * (1 - p.RandomizationFactor)
	high := min(wait*(1+p.RandomizationFactor), longest)
	return plan.Jitter(max(time.Duration(low), 1), min(time.Duration(high), p.MaxInterval), jitterSteps, pick)
}

// decide says what becomes of a failed delivery.
func (p *policy) decide(d attempt.Delivery, err error) (verdict attempt.Verdict) {
	defer func() {
		// The user's callbacks may run on the subscriber's goroutine, outside any Recoverer.
		if recovered := recover(); recovered != nil {
			verdict = attempt.Verdict{Cause: wire.CauseFailed, Reason: fmt.Sprintf("the retry policy panicked with %q on: %v", fmt.Sprint(recovered), err)}
		}
	}()
	retry := attempt.Verdict{Reason: err.Error(), Wait: p.wait(d.Number, rand.Int64N)}
	dead := attempt.Verdict{Reason: retry.Reason, Cause: wire.CauseFailed}
	var decision *decisionError
	if errors.As(err, &decision) {
		if decision.permanent {
			return dead
		}
		retry.Wait = decision.wait
		retry.Snooze = decision.snooze
		if decision.snooze {
			return retry
		}
	}
	if p.ShouldRetry != nil && !p.ShouldRetry(middleware.RetryParams{Err: err, RetryNum: d.Number - 1, Delay: retry.Wait}) {
		return dead
	}
	elapsed := time.Duration(0)
	if !d.FailedAt.IsZero() {
		elapsed = max(time.Since(d.FailedAt), 0)
	}
	if d.Number > p.MaxRetries || p.MaxElapsedTime > 0 && retry.Wait > p.MaxElapsedTime-elapsed {
		if p.OnRetriesExhausted != nil {
			p.OnRetriesExhausted(middleware.RetriesExhaustedParams{Err: err, RetryNum: d.Number})
		}
		return dead
	}
	p.Logger.Error("The handler failed, and will be retried", err,
		watermill.LogFields{"message_uuid": d.UUID, "retry_no": d.Number, "max_retries": p.MaxRetries, "wait_time": retry.Wait})
	if p.OnRetryHook != nil {
		p.OnRetryHook(d.Number, retry.Wait)
	}
	return retry
}
