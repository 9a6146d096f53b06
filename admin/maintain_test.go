package admin

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// releases returns the seconds at which a lane that is looked at every 2 s is released.
func releases(look func(second int) (held int, blocked bool)) (seconds []int) {
	watch := newLaneRetries()
	start := time.Now()
	for second := 0; second < 120; second += 2 {
		held, blocked := look(second)
		if watch.isDue(start.Add(time.Duration(second)*time.Second), held, blocked) {
			seconds = append(seconds, second)
		}
	}
	return seconds
}

func TestALaneIsReleasedWhenItsDestinationRecoversAndNotBefore(t *testing.T) {
	assert.Empty(t, releases(func(int) (int, bool) { return 40, true }))
	assert.Empty(t, releases(func(int) (int, bool) { return 0, false }))
	assert.Equal(t, []int{60}, releases(func(second int) (int, bool) { return 0, second < 60 }), "before the statistics show anything")
}

func TestALaneThatStaysHeldIsReleasedEverLessOften(t *testing.T) {
	assert.Equal(t, []int{0, 2, 6, 14, 30, 60, 90}, releases(func(int) (int, bool) { return 40, false }))
}
