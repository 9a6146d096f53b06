package admin

import (
	"context"
	"regexp"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/cenkalti/backoff/v5"
)

const (
	// longestReleasePause spaces out the releases of a lane that stays held, or is just busy.
	longestReleasePause = 30 * time.Second
	// mostNamedLanes keeps a policy's pattern short. Above it the pattern takes every lane.
	mostNamedLanes = 32
)

// releaser has the broker route held messages again. That costs two changes of
// policy, so it does so only when there is a reason to.
type releaser struct {
	client *Client
	logger watermill.LoggerAdapter
	lanes  map[string]*laneWatch
}

// laneWatch decides when one lane is released.
type laneWatch struct {
	// wasBlocked says that the last look found no route to the destination.
	wasBlocked bool
	// notBefore is when held messages alone are reason enough again.
	notBefore time.Time
	pauses    backoff.ExponentialBackOff
}

func newLaneWatch() *laneWatch {
	return &laneWatch{pauses: backoff.ExponentialBackOff{InitialInterval: lookEvery, Multiplier: 2, MaxInterval: longestReleasePause}}
}

// isDue is told what a look has found, and tells whether to release the lane now.
// A recovery does not wait for the count of held messages, which lags. The count
// covers an outage that fell between two looks, or that bindings do not show.
func (w *laneWatch) isDue(now time.Time, held int, blocked bool) bool {
	recovered := w.wasBlocked && !blocked
	w.wasBlocked = blocked
	if blocked || now.Sub(w.notBefore) > longestReleasePause {
		w.pauses.Reset()
	}
	if !recovered && (blocked || held == 0 || now.Before(w.notBefore)) {
		return false
	}
	w.notBefore = now.Add(w.pauses.NextBackOff())
	return true
}

func (r *releaser) look(ctx context.Context, s *survey) error {
	watches := map[string]*laneWatch{}
	var due, recovered []string
	for _, l := range s.lanes() {
		watch := r.lanes[l.Name]
		if watch == nil {
			watch = newLaneWatch()
		}
		watches[l.Name] = watch
		wasBlocked := watch.wasBlocked
		if !watch.isDue(time.Now(), l.Held, s.gone(l) || s.unbound(l.to.Exchange, l.to.Key)) {
			continue
		}
		due = append(due, regexp.QuoteMeta(l.Name))
		if wasBlocked {
			recovered = append(recovered, l.destination)
		}
	}
	r.lanes = watches
	if len(due) == 0 {
		return nil
	}
	pattern := "^(" + strings.Join(due, "|") + ")$"
	if len(due) > mostNamedLanes {
		pattern = "^" + regexp.QuoteMeta(s.prefix.Lanes())
	}
	if err := r.client.release(ctx, pattern); err != nil {
		return err
	}
	for _, destination := range recovered {
		r.logger.Info("Released a lane whose destination is back", watermill.LogFields{"destination": destination})
	}
	return nil
}
