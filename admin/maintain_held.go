package admin

import (
	"cmp"
	"context"
	"regexp"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/cenkalti/backoff/v5"
)

const (
	// longestRetryPause spaces out the tries of a lane that stays held, or is just busy.
	longestRetryPause = 30 * time.Second
	// mostNamedLanes keeps a policy's pattern short. Above it the pattern takes every queue of ours.
	mostNamedLanes = 32
)

// laneRetries decides when the held messages of one lane are tried again.
type laneRetries struct {
	// wasBlocked says that the last look found no route to the destination.
	wasBlocked bool
	// notBefore is when held messages alone are reason enough again.
	notBefore time.Time
	pauses    backoff.ExponentialBackOff
}

func newLaneRetries() *laneRetries {
	return &laneRetries{pauses: backoff.ExponentialBackOff{InitialInterval: surveyEvery, Multiplier: 2, MaxInterval: longestRetryPause}}
}

// isDue is told what a look has found, and tells whether to try the lane now.
// A recovery does not wait for the count of held messages, which lags. The count
// covers an outage that fell between two looks, or that bindings do not show.
func (r *laneRetries) isDue(now time.Time, held int, blocked bool) bool {
	recovered := r.wasBlocked && !blocked
	r.wasBlocked = blocked
	if blocked || now.Sub(r.notBefore) > longestRetryPause {
		r.pauses.Reset()
	}
	if !recovered && (blocked || held == 0 || now.Before(r.notBefore)) {
		return false
	}
	r.notBefore = now.Add(r.pauses.NextBackOff())
	return true
}

// releaseHeld has the broker try held messages again, for MaintainParams.Release. That
// costs two changes of policy, so each lane and rung has a backoff.
func (m *maintainer) releaseHeld(ctx context.Context, s *survey) error {
	known := map[string]*laneRetries{}
	var due, recovered []string
	retriesOf := func(queue string) *laneRetries {
		known[queue] = cmp.Or(m.retries[queue], newLaneRetries())
		return known[queue]
	}
	// A rung finds no route while a node with Mnesia starts, and then holds up all behind it.
	for _, rung := range s.rungs() {
		if retriesOf(rung.Name).isDue(time.Now(), rung.Held, false) {
			due = append(due, regexp.QuoteMeta(rung.Name))
		}
	}
	for _, l := range s.lanes() {
		retries := retriesOf(l.Name)
		wasBlocked := retries.wasBlocked
		if !retries.isDue(time.Now(), l.Held, s.gone(l) || s.unbound(l.to.Exchange, l.to.Key)) {
			continue
		}
		due = append(due, regexp.QuoteMeta(l.Name))
		if wasBlocked {
			recovered = append(recovered, l.destination)
		}
	}
	m.retries = known
	if len(due) == 0 {
		return nil
	}
	pattern := "^(" + strings.Join(due, "|") + ")$"
	if len(due) > mostNamedLanes {
		pattern = s.prefix.Shield(m.client.api.vhost).Pattern
	}
	if err := m.client.retryHeld(ctx, pattern); err != nil {
		return err
	}
	for _, destination := range recovered {
		m.logger.Info("Released a lane whose destination is back", watermill.LogFields{"destination": destination})
	}
	return nil
}
