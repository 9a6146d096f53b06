package ladder

import (
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

var errNoSlot = errors.New("every slot for a busy lane of this destination is taken")

// promote gives a flow the queues of its next standing.
func (l *Ladder) promote(link *transport.Link, id flowID, from standing) {
	hops, slots := l.nextQueues(id, from)
	err := l.provideInSlot(link, hops, slots)
	if err == nil {
		l.traffic.grant(id, from+1)
		return
	}
	// Its messages lose nothing but speed.
	l.config.Logger.Info("A busy delay stays on its usual way", watermill.LogFields{"queue": l.Prefix.Queue(hops[0]), "reason": err.Error()})
	until := time.Now()
	if isRefusal(err) || errors.Is(err, errNoSlot) {
		until = until.Add(refusalLasts)
	}
	l.traffic.refuse(id, from, until)
}

// nextQueues returns the hops of a flow's next standing, and the slots of which they need one, if any.
func (l *Ladder) nextQueues(id flowID, from standing) (hops []plan.Hop, slots []plan.Object) {
	first := plan.Hop{Rung: id.rung}
	if id.rung == (plan.Rung{}) {
		first = plan.Hop{Lane: l.Lane(id.lane)}
		slots = l.Prefix.BusySlots(first.Lane)
	}
	hops = []plan.Hop{first}
	for shard := uint8(1); from == oneQueue && shard < plan.Shards; shard++ {
		hops = append(hops, l.Shard(first, shard))
	}
	return hops, slots
}

// provideInSlot has the broker keep the count of busy lanes, so that the bound holds
// across restarts and replicas.
func (l *Ladder) provideInSlot(link *transport.Link, hops []plan.Hop, slots []plan.Object) error {
	if !l.MayDeclare() || slots == nil {
		return l.objects.ensure(l.open, link, hops, nil)
	}
	for _, slot := range slots {
		err := declare.Unsaved(l.open, link, slot)
		if transport.Code(err) == amqp091.PreconditionFailed {
			continue
		}
		if err != nil {
			return err
		}
		if err := l.objects.ensure(l.open, link, hops, nil); err != nil {
			return err
		}
		for _, hop := range hops {
			if err := declare.Unsaved(l.open, link, plan.SlotBinding(slot, hop.Lane), l.Prefix.Shortcut(hop.Lane)); err != nil {
				return err
			}
		}
		return nil
	}
	return errNoSlot
}
