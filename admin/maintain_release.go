package admin

import (
	"context"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/cenkalti/backoff/v5"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

const (
	// The broker takes statistics every 5 s. A count that lasts for steadyFor is in two samples,
	// and whatever was held before a recovery shows within showsWithin.
	steadyFor   = 7 * time.Second
	showsWithin = 15 * time.Second
	// brokerRetry is how often the broker tries held messages by itself.
	brokerRetry = 180 * time.Second
	// inFlight is how many messages a lane passes on at a time. As many held ones stop it.
	inFlight = 32
)

// releaser has the broker try held lanes again. A quorum queue does so on any
// change of its policy, so the releaser sets one on the lane, or takes it away.
// Each change sends again what is in flight, so it waits for a sign that nothing is.
type releaser struct {
	client *Client
	logger watermill.LoggerAdapter
	lanes  map[string]*laneWatch
	// set has the names of its policies that are on the broker. It is nil before the first look.
	set map[string]bool
}

func newReleaser(c *Client, logger watermill.LoggerAdapter) *releaser {
	return &releaser{client: c, logger: logger, lanes: map[string]*laneWatch{}}
}

// laneWatch decides when one lane is released.
type laneWatch struct {
	// blockedAt is when the destination was last seen to take nothing, until that has led to a release.
	blockedAt time.Time
	held      int
	// stuckAt is when the count, if it goes on showing no progress, leads to a release.
	stuckAt time.Time
	pauses  backoff.ExponentialBackOff
}

func newLaneWatch() *laneWatch {
	return &laneWatch{pauses: backoff.ExponentialBackOff{InitialInterval: steadyFor, Multiplier: 2, MaxInterval: brokerRetry}}
}

// isDue is told what a look has found, and tells whether to release the lane now.
func (w *laneWatch) isDue(now time.Time, held int, blocked bool) bool {
	moving := held < w.held || held > w.held && w.held < inFlight
	w.held = held
	if held == 0 || blocked || moving {
		w.pauses.Reset()
		w.stuckAt = now.Add(w.pauses.NextBackOff())
	}
	if blocked {
		w.blockedAt = now
	}
	recovered := now.Sub(w.blockedAt) < showsWithin
	if held == 0 || blocked || !recovered && now.Before(w.stuckAt) {
		return false
	}
	w.blockedAt = time.Time{}
	w.stuckAt = now.Add(w.pauses.NextBackOff())
	return true
}

func (r *releaser) look(ctx context.Context, s *survey) error {
	if r.set == nil {
		r.set = r.leftovers(ctx)
	}
	lanes := s.lanes()
	if err := s.recount(ctx, s.fullDestinations(lanes)); err != nil {
		return err
	}
	var errs []error
	watches := map[string]*laneWatch{}
	unneeded := map[string]bool{}
	for name := range r.set {
		unneeded[name] = true
	}
	for _, l := range lanes {
		watch := r.lanes[l.Name]
		if watch == nil {
			watch = newLaneWatch()
		}
		watches[l.Name] = watch
		held := l.Held
		if s.noStatistics && !watch.blockedAt.IsZero() {
			held = 1 // Nothing tells, so every recovery counts.
		}
		if held > 0 {
			delete(unneeded, r.policyName(l.Name))
		}
		if watch.isDue(time.Now(), held, s.isBlocked(l)) {
			errs = append(errs, r.release(ctx, l))
		}
	}
	r.lanes = watches
	for name := range unneeded {
		errs = append(errs, r.remove(ctx, name))
	}
	return errors.Join(errs...)
}

func (r *releaser) policyName(lane string) string {
	return r.client.prefix.Root() + "release." + lane[strings.LastIndexByte(lane, '.')+1:]
}

// leftovers finds the policies of a process that was killed.
func (r *releaser) leftovers(ctx context.Context) map[string]bool {
	set := map[string]bool{}
	for _, p := range r.client.api.policies(ctx).all {
		if strings.HasPrefix(p.Name, r.policyName("")) {
			set[p.Name] = true
		}
	}
	return set
}

func (r *releaser) release(ctx context.Context, l lane) error {
	nudge := r.client.prefix.Shield(r.client.api.vhost)
	nudge.Name = r.policyName(l.Name)
	nudge.Pattern = "^" + regexp.QuoteMeta(l.Name) + "$"
	nudge.Priority++
	var err error
	if r.set[nudge.Name] {
		err = r.remove(ctx, nudge.Name)
	} else {
		err = r.client.api.putPolicy(ctx, nudge)
		r.set[nudge.Name] = err == nil
	}
	if err == nil {
		r.logger.Info("Released a held lane", watermill.LogFields{"destination": l.destination(), "held": l.Held})
	}
	return err
}

func (r *releaser) remove(ctx context.Context, policy string) error {
	if r.set[policy] {
		if err := r.client.api.deletePolicy(ctx, policy); err != nil {
			return err
		}
	}
	delete(r.set, policy)
	return nil
}

// tidy takes every policy of the releaser away.
func (r *releaser) tidy(ctx context.Context) error {
	var errs []error
	for name := range r.set {
		errs = append(errs, r.remove(ctx, name))
	}
	return errors.Join(errs...)
}

// isBlocked is true while a lane's messages can be seen to have nowhere to go.
func (s *survey) isBlocked(l lane) bool {
	return s.gone(l) || s.unbound(l.to.Exchange, l.to.Key) ||
		slices.ContainsFunc(s.queuesBehind(l), func(q *queueInfo) bool { return q.isFull() || q.isDown() })
}

// fullDestinations lists the queues whose stale count would put off a release.
func (s *survey) fullDestinations(lanes []lane) []*queueInfo {
	var full []*queueInfo
	for _, l := range lanes {
		if l.Held == 0 {
			continue
		}
		for _, q := range s.queuesBehind(l) {
			if q.isFull() && !slices.Contains(full, q) {
				full = append(full, q)
			}
		}
	}
	return full
}

// queuesBehind lists the queues that a lane's messages go to directly.
func (s *survey) queuesBehind(l lane) []*queueInfo {
	if q := s.queues[l.queue()]; q != nil {
		return []*queueInfo{q}
	}
	var queues []*queueInfo
	for _, b := range s.bindingsFor(l.to.Exchange, l.to.Key) {
		if q := s.queues[b.Name]; q != nil && !b.ToExchange {
			queues = append(queues, q)
		}
	}
	return queues
}

func (q *queueInfo) isDown() bool {
	return !q.hasMajority() || slices.Contains([]string{"down", "stopped", "crashed", "minority"}, q.Status)
}

// isFull is true of a queue that rejects messages for its length.
func (q *queueInfo) isFull() bool {
	var byPolicy map[string]wire.Field
	_ = json.Unmarshal(q.Effective, &byPolicy) // Whatever is not an object is no policy.
	rejects := func(overflow wire.Field) bool { return strings.HasPrefix(wire.Text(overflow), "reject-publish") }
	reached := func(n int64, limit wire.Field) bool {
		most, set := wire.Integer(limit)
		return set && n >= most
	}
	ready := int64(q.MessagesReady)
	return (rejects(q.Arguments[plan.ArgOverflow]) || rejects(byPolicy["overflow"])) &&
		(reached(ready, q.Arguments[plan.ArgMaxLength]) || reached(ready, byPolicy["max-length"]) ||
			reached(q.MessagesBytesReady, q.Arguments["x-max-length-bytes"]) || reached(q.MessagesBytesReady, byPolicy["max-length-bytes"]))
}
