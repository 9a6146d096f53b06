package ladder

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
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

// Admit fails with ErrUnshielded if a batch may be refused, and the broker would not
// keep its messages safe while they wait. SendOn calls it for the messages that it delays.
func (l *Ladder) Admit(ctx context.Context, link *transport.Link, batch Batch) error {
	atLeastOnce := slices.ContainsFunc(batch.Messages, func(m backend.Message) bool {
		return m.To.Mode != plan.Discard && m.To.Mode != plan.ToTemporary
	})
	if !atLeastOnce {
		return nil
	}
	unsafe, err := l.learnt.Of(link).policy.isUnsafe(ctx, link)
	if unsafe && batch.Refusable {
		return errUnshieldedAdvice
	}
	return err
}

// policyCheck finds out, on one connection, whether a policy has replaced
// `x-overflow`, with which the broker silently gives up at-least-once dead-lettering.
type policyCheck struct {
	config  Config
	objects *declare.Cache
	last    atomic.Pointer[policyResult]

	lock     *transport.Lock // held during a check, and guards reported
	reported time.Time
}

// policyResult is the outcome of one check.
type policyResult struct {
	validUntil time.Time
	dropsHead  bool
}

func newPolicyCheck(config Config, objects *declare.Cache) *policyCheck {
	p := &policyCheck{config: config, objects: objects, lock: transport.NewLock()}
	p.last.Store(&policyResult{})
	return p
}

// isUnsafe fails only if the broker does not answer.
func (p *policyCheck) isUnsafe(ctx context.Context, link *transport.Link) (bool, error) {
	if last := p.last.Load(); time.Now().Before(last.validUntil) {
		return last.dropsHead, nil
	}
	if err := p.lock.Acquire(ctx, link); err != nil {
		return false, err
	}
	defer p.lock.Release()
	if last := p.last.Load(); time.Now().Before(last.validUntil) {
		return last.dropsHead, nil
	}

	dropsHead, err := p.dropsHead(ctx, link)
	lasts := policyLasts
	if declare.IsRefusal(err) {
		p.config.Logger.Info("Cannot check for a drop-head policy", watermill.LogFields{"reason": err.Error()})
		lasts = refusedCheckLasts
	} else if err != nil {
		return false, err
	}
	p.last.Store(&policyResult{validUntil: time.Now().Add(lasts), dropsHead: dropsHead})
	if dropsHead && time.Since(p.reported) > remindEvery {
		p.reported = time.Now()
		p.config.Report(ctx, "keep delayed messages and retries safe", "", errUnshieldedAdvice)
	}
	return dropsHead, nil
}

// dropsHead reads the length of the probe, a queue that holds two messages, or one under drop-head.
func (p *policyCheck) dropsHead(ctx context.Context, link *transport.Link) (bool, error) {
	depth, err := p.depth(ctx, link)
	if errors.Is(err, transport.ErrMissing) && !p.config.WithoutDeclare {
		p.objects.Forget(link, p.config.Prefix.ProbeObjects()...)
		depth, err = p.depth(ctx, link)
	}
	if err != nil || depth >= fullProbe || p.objects.Leaderless(link)[p.config.Prefix.Probe()] {
		return false, err
	}
	// Twice, since a message-ttl policy can leave one message too.
	for range 2 {
		if err := p.fill(ctx, link); err != nil {
			return false, err
		}
		depth, err = p.depth(ctx, link)
		if err != nil || depth != 1 {
			return false, err
		}
	}
	return true, nil
}

func (p *policyCheck) depth(ctx context.Context, link *transport.Link) (int, error) {
	if err := p.objects.Ensure(ctx, link, nil, p.config.Prefix.ProbeObjects()...); err != nil {
		return 0, err
	}
	return link.Depth(ctx, p.config.Prefix.Probe())
}

// fill uses a new channel, since a full queue marks the channels that it has rejected.
func (p *policyCheck) fill(ctx context.Context, link *transport.Link) error {
	return link.Do(ctx, func(ch *amqp091.Channel) error {
		if err := ch.Confirm(false); err != nil {
			return err
		}
		var confirms []*amqp091.DeferredConfirmation
		for range fullProbe {
			confirm, err := ch.PublishWithDeferredConfirm(p.config.Prefix.Entry(), plan.ProbeKey, false, false, amqp091.Publishing{})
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
