package ladder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

const (
	// policyLasts is how long after a change of policy delays are still judged by the old one.
	policyLasts = time.Second
	// refusedCheckLasts spaces out the checks of a client that is refused the probe.
	refusedCheckLasts = 10 * time.Minute
	// remindEvery spaces out the reports of a policy that stays.
	remindEvery = time.Minute
	// fullProbe is how many messages the probe holds while it rejects more.
	fullProbe = 2
)

// ErrUnshielded marks a vhost on which the ladder would lose messages.
var ErrUnshielded = errors.New("a policy sets `overflow: drop-head` on millpond's queues, so the broker can lose delayed messages")

var errUnshieldedAdvice = fmt.Errorf("%w: set the shield policy with `millpond repair --shield`, "+
	"or accept at most once with WithDiscardUnroutable", ErrUnshielded)

// CheckPolicy fails with ErrUnshielded if the broker would not keep a Refusable batch safe while
// it waits. Of any other batch it only reports that. SendVia calls it before a message takes a route.
func (l *Ladder) CheckPolicy(ctx context.Context, link *transport.Link, batch Batch) error {
	atLeastOnce := slices.ContainsFunc(batch.Messages, func(m backend.Message) bool {
		return m.To.Mode != plan.Discard && m.To.Mode != plan.ToTemporary
	})
	if !atLeastOnce {
		return nil
	}
	unsafe, err := l.dropsHead(ctx, link)
	if unsafe && batch.Refusable {
		return errUnshieldedAdvice
	}
	return err
}

// policyResult is the outcome of one check for drop-head.
type policyResult struct {
	dropsHead  bool
	validUntil time.Time
	// reported is when drop-head was last reported, by this check or an earlier one.
	reported time.Time
}

func (r *policyResult) isValid() bool { return r != nil && time.Now().Before(r.validUntil) }

// dropsHead tells whether a policy has replaced `x-overflow`, with which the broker silently
// gives up at-least-once dead-lettering. It fails only if the broker does not answer.
func (l *Ladder) dropsHead(ctx context.Context, link *transport.Link) (bool, error) {
	facts := l.facts.Of(link)
	if last := facts.policy.Load(); last.isValid() {
		return last.dropsHead, nil
	}
	if err := facts.policyLock.Acquire(ctx, link); err != nil {
		return false, err
	}
	defer facts.policyLock.Release()
	last := cmp.Or(facts.policy.Load(), &policyResult{})
	if last.isValid() {
		return last.dropsHead, nil
	}

	dropsHead, err := l.readProbe(ctx, link)
	result := policyResult{dropsHead: dropsHead, validUntil: time.Now().Add(policyLasts), reported: last.reported}
	if declare.IsRefusal(err) {
		l.config.Logger.Info("Cannot check for a drop-head policy", watermill.LogFields{"reason": err.Error()})
		result.validUntil = time.Now().Add(refusedCheckLasts)
	} else if err != nil {
		return false, err
	}
	if dropsHead && time.Since(last.reported) > remindEvery {
		result.reported = time.Now()
		defer l.config.Report(ctx, "keep delayed messages and retries safe", "", errUnshieldedAdvice) // A hook may publish.
	}
	facts.policy.Store(&result)
	return dropsHead, nil
}

// readProbe tells drop-head by the length of the probe, a queue that holds two messages, or one under that policy.
func (l *Ladder) readProbe(ctx context.Context, link *transport.Link) (bool, error) {
	depth, err := l.probeDepth(ctx, link)
	if errors.Is(err, transport.ErrMissing) && l.MayDeclare() {
		l.Declared.Forget(link, l.Prefix.ProbeObjects()...)
		depth, err = l.probeDepth(ctx, link)
	}
	if err != nil || depth >= fullProbe || l.Declared.Leaderless(link)[l.Prefix.Probe()] {
		return false, err
	}
	// Twice, since a message-ttl policy can leave one message too.
	for range 2 {
		if err := l.fillProbe(ctx, link); err != nil {
			return false, err
		}
		depth, err = l.probeDepth(ctx, link)
		if err != nil || depth != 1 {
			return false, err
		}
	}
	return true, nil
}

func (l *Ladder) probeDepth(ctx context.Context, link *transport.Link) (int, error) {
	if err := l.Declared.Ensure(ctx, link, nil, l.Prefix.ProbeObjects()...); err != nil {
		return 0, err
	}
	return link.Depth(ctx, l.Prefix.Probe())
}

// fillProbe uses a new channel, since a full queue marks the channels that it has rejected.
func (l *Ladder) fillProbe(ctx context.Context, link *transport.Link) error {
	return link.Do(ctx, func(ch *amqp091.Channel) error {
		if err := ch.Confirm(false); err != nil {
			return err
		}
		var confirms []*amqp091.DeferredConfirmation
		for range fullProbe {
			confirm, err := ch.PublishWithDeferredConfirm(l.Prefix.Entry(), plan.ProbeKey, false, false, amqp091.Publishing{})
			if err != nil {
				return err
			}
			confirms = append(confirms, confirm)
		}
		for _, confirm := range confirms {
			confirm.Wait()
		}
		return nil
	})
}
