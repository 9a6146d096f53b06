package retry

import (
	"errors"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/attempt"
)

var errBoom = errors.New("boom")

func policyOf(t *testing.T, config Config) *policy {
	t.Helper()
	p, err := newPolicy(config)
	require.NoError(t, err)
	return p
}

func TestABadConfigIsRefusedByName(t *testing.T) {
	for name, config := range map[string]Config{
		"InitialInterval": {InitialInterval: -1}, "MaxInterval": {InitialInterval: time.Hour, MaxInterval: time.Minute},
		"Multiplier is 0.5": {Multiplier: 0.5}, "Multiplier is NaN": {Multiplier: math.NaN()}, "RandomizationFactor": {RandomizationFactor: 2},
		"Schedule[1]": {Schedule: []time.Duration{1, -1}}, "Schedule excludes": {Schedule: []time.Duration{1}, MaxRetries: 3},
		"MaxElapsedTime": {MaxElapsedTime: -1}, "Schedule is empty": {Schedule: []time.Duration{}},
	} {
		_, err := New(config)
		assert.ErrorContains(t, err, name)
	}
}

func TestBackoffGrowsToItsCapAndStaysThere(t *testing.T) {
	p := policyOf(t, Config{InitialInterval: time.Second, MaxInterval: time.Minute, RandomizationFactor: -1})
	for retry, want := range map[int]time.Duration{1: time.Second, 3: 4 * time.Second, 40: time.Minute, 64: time.Minute, 1100: time.Minute, math.MaxInt32: time.Minute} {
		assert.Equal(t, want, p.wait(retry, rand.Int64N))
	}
}

func TestJitterStaysWithinItsFactorAndTheCap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 5000 {
		config := Config{InitialInterval: time.Duration(1 + random.Int64N(1e11)), Multiplier: 1 + 3*random.Float64(), RandomizationFactor: random.Float64()}
		retry := 1 + random.IntN(2000)>>random.IntN(11)
		exact := min(float64(config.InitialInterval)*math.Pow(config.Multiplier, float64(retry-1)), float64(time.Hour))
		wait := policyOf(t, config).wait(retry, random.Int64N)
		require.InDelta(t, exact, float64(wait), exact*config.RandomizationFactor+1)
		require.True(t, wait > 0 && wait <= time.Hour)
	}
}

func TestTheDefaultsRetryFifteenTimesOverAboutFourHours(t *testing.T) {
	p, total, number := policyOf(t, Config{}), time.Duration(0), 1
	for v := p.decide(attempt.Delivery{Number: 1}, errBoom); v.Cause == ""; v = p.decide(attempt.Delivery{Number: number}, errBoom) {
		total += v.Wait
		number++
	}
	assert.Equal(t, 16, number)
	assert.InDelta(t, 4, total.Hours(), 0.5)
}

func TestThePredicateTheHooksAndTheTimeLimitAreHeeded(t *testing.T) {
	var retried, exhausted []int
	p := policyOf(t, Config{
		Schedule: []time.Duration{time.Second, time.Minute}, MaxElapsedTime: time.Hour,
		ShouldRetry:        func(params middleware.RetryParams) bool { return errors.Is(params.Err, errBoom) },
		OnRetryHook:        func(n int, _ time.Duration) { retried = append(retried, n) },
		OnRetriesExhausted: func(params middleware.RetriesExhaustedParams) { exhausted = append(exhausted, params.RetryNum) },
	})
	assert.Equal(t, attempt.Verdict{Reason: "boom", Wait: time.Minute}, p.decide(attempt.Delivery{Number: 2}, errBoom))
	assert.Equal(t, "failed", p.decide(attempt.Delivery{Number: 1}, errors.New("another")).Cause)
	assert.Equal(t, "failed", p.decide(attempt.Delivery{Number: 2, FailedAt: time.Now().Add(-3570 * time.Second)}, errBoom).Cause)
	assert.Equal(t, "failed", p.decide(attempt.Delivery{Number: 3}, After(time.Second, errBoom)).Cause)
	assert.True(t, p.decide(attempt.Delivery{Number: 3}, Snooze(time.Second)).Snooze)
	assert.Equal(t, []int{2}, retried)
	assert.Equal(t, []int{2, 3}, exhausted)
	assert.NoError(t, Permanent(nil))
	assert.Equal(t, []bool{true, false}, []bool{IsSnooze(Snooze(1)), IsSnooze(After(1, errBoom))})
}

func TestAnotherPubSubGetsItsErrorBackAndOneWarning(t *testing.T) {
	logger := watermill.NewCaptureLogger()
	retries, err := New(Config{Logger: logger})
	require.NoError(t, err)
	handler := retries(func(msg *message.Message) ([]*message.Message, error) {
		assert.Equal(t, 1, Attempt(msg.Context()))
		return nil, errBoom
	})
	for range 2 {
		_, err := handler(message.NewMessage("m", nil))
		assert.Equal(t, errBoom, err)
	}
	assert.Len(t, logger.Captured()[watermill.ErrorLogLevel], 1)
}
