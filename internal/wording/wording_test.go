package wording

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestDurationsTakeDaysAndWeeks(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "1h30m": 90 * time.Minute, "7d": 7 * day, "1.5d": 36 * time.Hour, "2w1d50ms": 15*day + 50*time.Millisecond, "0": 0,
	} {
		got, err := ParseDuration(text)
		assert.NoError(t, err)
		assert.Equal(t, want, got, text)
		again, err := ParseDuration(FormatDuration(want))
		assert.NoError(t, err)
		assert.Equal(t, want, again)
	}
	for _, text := range []string{"", "30", "-1s", "1M", "1y", "1h30", "d", "1..2s", "200000d", "100000d100000d"} {
		_, err := ParseDuration(text)
		assert.Error(t, err, text)
	}
}

func TestABriefReasonKeepsItsCause(t *testing.T) {
	reason := `Get "https://stock.example/` + strings.Repeat("ü/", 100) + `": dial tcp: connection refused`
	brief := Brief(reason, 60)
	assert.Regexp(t, `^Get "https://stock.*\.\.\..*: dial tcp: connection refused$`, brief)
	assert.Len(t, []rune(brief), 63)
	assert.Equal(t, "panic: oh no...", Brief("panic: oh no\ngoroutine 1", 60))
}
