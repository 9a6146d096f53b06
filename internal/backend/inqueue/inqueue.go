// Package inqueue lets the delays and retries of a quorum work queue wait in that
// queue itself, on a broker with native delay. Every other message, and any about
// whose queue there is doubt, takes the ladder.
package inqueue

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/backend/ladder"
	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/topology"
	"github.com/millpond-go/millpond/internal/transport"
)

// checkLasts is how long a queue is taken to stay as it was found.
const checkLasts = time.Minute

// Check refuses the settings of a queue in which a message could not wait unharmed.
func Check(queue amqp.QueueConfig) error {
	var errs []error
	if queue.GenerateName != nil && !plan.IsQuorum(queue.Arguments) {
		errs = append(errs, errors.New("WithDelayInQueue needs quorum queues, since others deliver at once: use a millpond preset, or drop the option"))
	}
	for _, limit := range []string{plan.ArgMessageTTL, plan.ArgExpires, plan.ArgMaxLength, plan.ArgMaxLengthBytes} {
		if _, set := queue.Arguments[limit]; set {
			errs = append(errs, fmt.Errorf("WithDelayInQueue would let the queue's %s drop or refuse messages while they wait: drop one of the two", limit))
		}
	}
	return errors.Join(errs...)
}

// Delayer is a ladder that leaves what it can to the user's own queues. It owns nothing.
type Delayer struct {
	*ladder.Ladder
	// Config has passed Check.
	Config amqp.Config
}

// Ways implements ladder.Delayer.
func (d Delayer) Ways(ctx context.Context, link *transport.Link, messages []backend.Message) []ladder.Way {
	ways := d.Ladder.Ways(ctx, link, messages)
	var (
		queue string
		clock time.Time // zero if queue cannot hold messages
	)
	for i := range messages {
		m := &messages[i]
		toOneQueue := m.To.Exchange == "" && m.To.Mode != plan.ToTemporary && m.To.Mode != plan.Discard
		if ways[i] != ladder.AnyRoute || !toOneQueue || !d.FitsNative(m.Wait) {
			continue
		}
		if m.To.Key != queue {
			queue = m.To.Key
			clock = d.NativeClock(ctx, link)
			if !clock.IsZero() && !d.isAsConfigured(ctx, link, queue) {
				clock = time.Time{}
			}
		}
		if !clock.IsZero() {
			ladder.SetDeliveryTime(m, clock)
			ways[i] = ladder.StraightOrRoute // If the queue has gone, the ladder takes over.
		}
	}
	return ways
}

// queueCheck is what isAsConfigured found.
type queueCheck struct {
	matches bool
	at      time.Time
}

// checked has the latest queueCheck of each queue, by its name.
var checked transport.PerLink[sync.Map]

// isAsConfigured tells whether a queue exists with the Config's settings. Another
// program may have made it a classic one, which would deliver at once.
func (d Delayer) isAsConfigured(ctx context.Context, link *transport.Link, name string) bool {
	stored, _ := checked.Of(link).Load(name)
	if last, _ := stored.(queueCheck); time.Since(last.at) < checkLasts {
		return last.matches
	}
	objects := topology.Queue{Name: name, Config: d.Config}.Objects()
	queue := objects[len(objects)-1] // It has no exchange, so it comes last.
	// Declaring what exists changes nothing, and makes the broker compare.
	matches := queue.IsQuorumQueue() && declare.Verify(ctx, link, queue) == nil && declare.Unsaved(ctx, link, queue) == nil
	checked.Of(link).Store(name, queueCheck{matches: matches, at: time.Now()})
	return matches
}
