package admin

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// releases returns the seconds at which a lane that is looked at every 2 s is released.
func releases(look func(second int) (held int, blocked bool)) (seconds []int) {
	watch := newLaneWatch()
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
	assert.Equal(t, []int{60}, releases(func(second int) (int, bool) {
		if second >= 66 { // The statistics lag.
			return 0, false
		}
		return 40, second < 60
	}))
}

func TestALaneThatIsStuckForNoVisibleReasonIsReleasedEverLessOften(t *testing.T) {
	assert.Equal(t, []int{8, 22, 50, 106}, releases(func(second int) (int, bool) { return 40 + second, false }))
}

func TestALaneThatIsMerelyBusyIsLeftAlone(t *testing.T) {
	samples := []int{3, 9, 1, 0, 31, 250, 12, 0, 4}
	assert.Empty(t, releases(func(second int) (int, bool) { return samples[second/5%len(samples)], false }))
}
