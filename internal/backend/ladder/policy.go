package ladder

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

const (
	// verdictLasts is how long after a change of policy delays are still judged by the old one.
	verdictLasts = time.Second
	// noVerdictLasts spaces out the checks of a client that is refused the probe.
	noVerdictLasts = 10 * time.Minute
	// remindEvery spaces out the reports of a policy that stays.
	remindEvery = time.Minute
	// fullProbe is how many messages the probe holds while it rejects more.
	fullProbe = 2
)

// ErrUnshielded marks a vhost on which the ladder would lose messages.
var ErrUnshielded = errors.New("a policy sets `overflow: drop-head` on millpond's queues, so the broker can lose delayed messages")

var errUnshieldedAdvice = fmt.Errorf("%w: set the shield policy with `millpond repair --shield`, "+
	"or accept at most once with WithDiscardUnroutable", ErrUnshielded)

// policyCheck finds out whether a policy has replaced `x-overflow`, with which the
// broker silently gives up at-least-once dead-lettering.
type policyCheck struct {
	config  Config
	objects *declarations
	last    atomic.Pointer[verdict]

	lock     *transport.Lock // held during a check, and guards reported
	reported time.Time
}

type verdict struct {
	link      *transport.Link
	until     time.Time
	dropsHead bool
}

func (v *verdict) holds(link *transport.Link) bool {
	return v != nil && v.link == link && time.Now().Before(v.until)
}

func (v *verdict) err() error {
	if v.dropsHead {
		return errUnshieldedAdvice
	}
	return nil
}

func newPolicyCheck(config Config, objects *declarations) *policyCheck {
	return &policyCheck{config: config, objects: objects, lock: transport.NewLock()}
}

// check fails with ErrUnshielded, or because the broker does not answer.
func (p *policyCheck) check(ctx context.Context, link *transport.Link) error {
	if v := p.last.Load(); v.holds(link) {
		return v.err()
	}
	if err := p.lock.Acquire(ctx, link); err != nil {
		return err
	}
	defer p.lock.Release()
	if v := p.last.Load(); v.holds(link) {
		return v.err()
	}

	dropsHead, err := p.dropsHead(ctx, link)
	lasts := verdictLasts
	switch {
	case err == nil:
	case !isRefusal(err):
		return err
	default:
		p.config.Logger.Info("Cannot check for a drop-head policy", watermill.LogFields{"reason": err.Error()})
		lasts = noVerdictLasts
	}
	v := &verdict{link: link, until: time.Now().Add(lasts), dropsHead: dropsHead}
	p.last.Store(v)
	if dropsHead && time.Since(p.reported) > remindEvery {
		p.reported = time.Now()
		p.config.report(ctx, "keep delayed messages and retries safe", "", v.err())
	}
	return v.err()
}

func (p *policyCheck) dropsHead(ctx context.Context, link *transport.Link) (bool, error) {
	depth, err := p.depth(ctx, link)
	if errors.Is(err, transport.ErrMissing) && !p.config.WithoutDeclare {
		p.objects.forget(p.config.Prefix.ProbeObjects())
		depth, err = p.depth(ctx, link)
	}
	if err != nil || depth >= fullProbe || p.objects.leaderless(link)[p.config.Prefix.Probe()] {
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
	if err := p.objects.ensure(ctx, link, nil, p.config.Prefix.ProbeObjects()); err != nil {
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
