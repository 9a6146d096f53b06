package keyed

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/millpond-go/millpond/internal/keyed/rule"
)

func TestABatchLingersOnlyAsLongAsItsMostPressingItemAllows(t *testing.T) {
	w := newWorld(t, 1)
	m := Restore(w.config, nil, w.now).Machine
	apply := func(after time.Duration, bundle Bundle) time.Duration {
		bundle.ID = w.random.Uint64()
		m.Apply(epoch.Add(after), []Input{{Bundle: bundle}})
		return m.FlushBy().Sub(epoch)
	}
	latest := func(delay time.Duration) Bundle {
		return Bundle{Items: []*Item{w.request("k", rule.Latest, "m", delay)}}
	}

	assert.Equal(t, longestLinger, apply(0, latest(time.Hour)))
	assert.Equal(t, longestLinger, apply(40*ms, latest(time.Hour)), "a later request does not put the batch off")
	assert.Equal(t, 2*ms, apply(0, latest(2*time.Second)))
	assert.Zero(t, apply(0, latest(0)))

	due := m.Flush(epoch).Carriers[0].Bundle
	assert.Equal(t, longestLinger, apply(0, Bundle{Items: []*Item{{Op: Lookup, Topic: "t", Key: "k"}}}), "a new batch starts afresh")
	assert.Zero(t, apply(0, due), "a release goes at once")
}

func TestARushLingersLongerButWithinTheRoundingOfItsWait(t *testing.T) {
	w := newWorld(t, 1)
	m := Restore(w.config, nil, w.now).Machine
	for i := range rush {
		m.Apply(epoch, []Input{{Bundle: Bundle{ID: uint64(i), Items: []*Item{w.request("k", rule.Latest, "m", 2*time.Second)}}}})
	}
	assert.Equal(t, 10*ms, m.FlushBy().Sub(epoch))
}
