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
		"10 minutes": 10 * time.Minute, "2 Hours": 2 * time.Hour, "1 hour, 30 mins": 90 * time.Minute, "1 day and 2 hrs": 26 * time.Hour,
		"45\u00a0sec": 45 * time.Second, ".5H": 30 * time.Minute, "3 weeks": 21 * day, "010s": 10 * time.Second,
	} {
		got, err := ParseDuration(text)
		assert.NoError(t, err)
		assert.Equal(t, want, got, text)
		again, err := ParseDuration(FormatDuration(want))
		assert.NoError(t, err)
		assert.Equal(t, want, again)
	}
	for _, text := range []string{"", "30", "-1s", "1M", "1 month", "1,5 hours", "1 000 s", "1y", "1h30", "d", "1..2s", "200000d", "100000d100000d"} {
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

func TestABriefReasonShowsEveryJoinedError(t *testing.T) {
	assert.Equal(t, "charge failed; card declined", Brief("charge failed\r\ncard declined\n", 60))
	long := strings.Repeat("step: ", 40)
	assert.Regexp(t, `no stock; .*card declined; .*timeout$`, Brief(long+"no stock\n"+long+"card declined\n"+long+"timeout", 120))
}

func TestTheNearestNameIsALikelyOne(t *testing.T) {
	names := []string{"Cancel", "invoices_billing", "orders", "q1"}
	for name, want := range map[string]string{
		"ordres": "orders", "ORDERS": "orders", "Cancle": "Cancel", "invoices": "invoices_billing", "payments": "", "zz": "", "orders": "",
	} {
		assert.Equal(t, want, Nearest(name, names), name)
	}
}

func TestTimesReadAsPeopleSayThem(t *testing.T) {
	for ahead, want := range map[time.Duration]string{
		0: "now", 59600 * time.Millisecond: "in 1 min", 12 * time.Minute: "in 12 min", -3 * time.Hour: "3 h ago", 3650 * day: "in 3650 days",
	} {
		assert.Equal(t, want, Relative(ahead))
	}
}
