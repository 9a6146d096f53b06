package transport

import (
	"context"
	"errors"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

// A node that is cut off from the majority of its cluster can keep its clients
// connected, though it can neither confirm a message of a quorum queue nor deliver
// one. Heartbeats do not show that, so a Conn that has other nodes to go to asks.

// errCutOff is why a Conn left a node.
var errCutOff = errors.New("the node makes no progress, as on the minority's side of a partition, and another node does")

// watchNode returns the index of a better address than the link's own, once there is
// one. It returns false when the link ends first.
func (c *Conn) watchNode(link *Link, own int) (better int, found bool) {
	ctx := link.workers.Context()
	for pause := time.Duration(0); ; pause = c.config.Timeout { // The node may be cut off already.
		stalled := false
		select {
		case <-time.After(pause):
		case <-link.stalled:
			stalled = true
		case <-ctx.Done():
			return 0, false
		}
		// An alarm is the whole cluster's, so moving would not help.
		if link.alarm.Load() != nil || !stalled && link.reachesMajority(ctx) {
			continue
		}
		urls := c.config.urls()
		for step := 1; step < len(urls); step++ {
			other := (own + step) % len(urls)
			if !c.isHealthy(ctx, urls[other]) {
				continue
			}
			// The cluster may only have been electing a leader, or the link been busy.
			if stalled || !c.isHealthy(ctx, urls[own]) {
				return other, ctx.Err() == nil
			}
			break
		}
	}
}

// isHealthy asks a node over a new connection.
func (c *Conn) isHealthy(ctx context.Context, address string) bool {
	link, err := c.config.dialOne(ctx, "probe", address)
	if err != nil {
		return false
	}
	defer closeWithin(sideGrace, link.socket, link.close)
	return link.reachesMajority(ctx)
}

// reachesMajority removes a binding that does not exist. That changes nothing, but
// under Khepri, the default store from RabbitMQ 4.2, it takes a majority of the nodes.
// A user who may not do it learns nothing, and gives the node the benefit of the doubt.
func (l *Link) reachesMajority(ctx context.Context) bool {
	if l.mayNotProbe.Load() {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, l.Timeout()/3)
	defer cancel()
	exchange := l.config.ProbeExchange
	err := l.Request(ctx, func(ch *amqp091.Channel) error { return ch.ExchangeUnbind(exchange, "probe", exchange, false, nil) })
	if isChannelError(err) {
		l.mayNotProbe.Store(true) // Each refusal is an error in the broker's log.
		return true
	}
	return err == nil
}

// noteStall follows a confirm that did not come in time. If no other came meanwhile,
// the fault may be the node's, whatever reachesMajority can tell.
func (l *Link) noteStall() {
	if time.Since(time.Unix(0, l.lastConfirm.Load())) >= l.Timeout() {
		select {
		case l.stalled <- struct{}{}:
		default:
		}
	}
}
