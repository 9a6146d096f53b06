package ladder

import (
	"context"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// The broker keeps count of lanes in slots, so that the bounds on them hold across
// restarts and replicas. See plan.Prefix.Slots.

var errNoSlot = errors.New("every slot for such a lane is taken")

// claimSlot takes the first of the slots that is free, or was claimed for these lanes
// before, and returns its place. It makes the lanes, and binds the slot to them so
// that it goes when they do. Each slot that it finds taken is a line in the broker's log.
func (l *Ladder) claimSlot(ctx context.Context, link *transport.Link, slots []plan.Object, lanes []plan.Hop) (int, error) {
	for i, slot := range slots {
		err := declare.Unsaved(ctx, link, slot)
		if transport.Code(err) == amqp091.PreconditionFailed {
			continue
		}
		if err == nil {
			err = l.Declared.Ensure(ctx, link, lanes)
		}
		for _, hop := range lanes {
			if err == nil {
				err = declare.Unsaved(ctx, link, plan.SlotBinding(slot, hop.Lane))
			}
		}
		return i, err
	}
	return len(slots) - 1, errNoSlot
}

// promote gives a busy flow the queues of its next standing.
func (l *Ladder) promote(link *transport.Link, id flowID, from standing) {
	first := plan.Hop{Rung: id.rung}
	if id.rung == (plan.Rung{}) {
		first = plan.Hop{Lane: l.Lane(id.lane)}
	}
	hops := []plan.Hop{first}
	for shard := uint8(1); from == oneQueue && shard < plan.Shards; shard++ {
		hops = append(hops, l.Shard(first, shard))
	}
	err := l.ensureBusyQueues(l.tasks.Context(), link, hops)
	if err == nil {
		l.traffic.grant(id, from+1)
		return
	}
	// Its messages lose nothing but speed.
	l.config.Logger.Info("A busy delay stays on its usual way", watermill.LogFields{"queue": l.Prefix.Queue(hops[0]), "reason": err.Error()})
	until := time.Now()
	if declare.IsRefusal(err) || errors.Is(err, errNoSlot) {
		until = until.Add(refusalLasts)
	}
	l.traffic.refuse(id, from, until)
}

// ensureBusyQueues makes the shards of a rung, or a busy lane and its shards, which need a slot.
func (l *Ladder) ensureBusyQueues(ctx context.Context, link *transport.Link, hops []plan.Hop) error {
	if !l.MayDeclare() || hops[0].Lane == nil {
		return l.Declared.Ensure(ctx, link, hops)
	}
	_, err := l.claimSlot(ctx, link, l.Prefix.BusySlots(hops[0].Lane), hops)
	for _, hop := range hops {
		if err == nil && !hop.Lane.Native {
			err = declare.Unsaved(ctx, link, l.Prefix.Shortcut(hop.Lane))
		}
	}
	return err
}
