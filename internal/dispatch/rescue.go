package dispatch

import (
	"errors"
	"fmt"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// listenForExpired takes what a catch-all policy has pushed out of the inbox.
// The broker holds that for as long as it has nowhere to go. A lasting queue
// would be under the same policy, so it goes to the client's own.
//
// A client that may not declare has the shield, which is part of the export.
func (t *term) listenForExpired() {
	if t.client.config.WithoutDeclare || t.rescuer.alive() {
		return
	}
	l, err := t.client.listen(t.ctx, t.link)
	if err == nil {
		err = t.client.provide(t.ctx, t.link, plan.Object{Kind: plan.Binding, Source: t.Prefix.Keyed(), Name: l.address, Key: t.Expired()})
	}
	if err == nil {
		t.rescuer = l
	} else if transport.Code(err) != 0 {
		t.client.report(t.Name(), err)
	}
}

// rescue puts an expired message back into its inbox.
func (c *Client) rescue(link *transport.Link, inbox plan.Inbox, d amqp091.Delivery) {
	batch := backend.Batch{Messages: []backend.Message{{Publishing: keyed.Rescue(d), To: inbox.Destination(), Handling: backend.Mandatory}}}
	for {
		err := c.config.Ladder.SendOn(c.work, link, batch)
		if err == nil {
			return
		}
		passing := errors.Is(err, transport.ErrTimeout) || errors.Is(err, transport.ErrRejected)
		if !passing || !transport.Sleep(c.open, time.Second) {
			c.report(inbox.Name(), fmt.Errorf("a message that a policy pushed out of the inbox may be lost: %w", err))
			return
		}
	}
}
