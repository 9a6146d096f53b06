package ladder

import (
	"context"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/transport"
)

const (
	// prefetch is also the largest batch.
	prefetch = 256
	// gatherFor is how long a batch waits for more after its first delivery.
	gatherFor = 20 * time.Millisecond
)

// feed is a consumer of one of the ladder's own queues. It owns its channel.
type feed struct {
	link       *transport.Link
	channel    *amqp091.Channel
	deliveries <-chan amqp091.Delivery
}

func consume(ctx context.Context, link *transport.Link, queue string) (*feed, error) {
	var deliveries <-chan amqp091.Delivery
	channel, err := link.Open(ctx, func(ch *amqp091.Channel) error {
		err := ch.Qos(prefetch, 0, false)
		if err == nil {
			deliveries, err = ch.Consume(queue, "", false, false, false, false, nil)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return &feed{link: link, channel: channel, deliveries: deliveries}, nil
}

// gather waits for one delivery, and adds those that follow closely. The batch is
// empty if until comes first. open is false once the feed or ctx has ended.
func (f *feed) gather(ctx context.Context, until <-chan time.Time) (batch []amqp091.Delivery, open bool) {
	for len(batch) < prefetch {
		select {
		case d, open := <-f.deliveries:
			if !open {
				return nil, false
			}
			if len(batch) == 0 {
				until = time.After(gatherFor)
			}
			batch = append(batch, d)
		case <-until:
			return batch, true
		case <-ctx.Done():
			return nil, false
		}
	}
	return batch, true
}

func (f *feed) close() { f.link.Finish(f.channel, func() {}) }
