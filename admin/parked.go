package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/progress"
	"github.com/millpond-go/millpond/internal/wording"
)

const (
	mendBatch = 256
	// mendLull is a pause in deliveries which means that running programs have taken the rest.
	mendLull = time.Second
)

// mend schedules the messages that were parked when the survey was made.
func (c *Client) mend(ctx context.Context, s *survey, done *Repaired) error {
	total := s.ready(c.prefix.Parked())
	if total == 0 {
		return nil
	}
	out, err := c.pair.Publish.Link(ctx)
	if err != nil {
		return err
	}
	lanes := c.newLadder()
	defer lanes.Close()
	var deliveries <-chan amqp091.Delivery
	ch, err := s.link.Open(ctx, func(ch *amqp091.Channel) (err error) {
		if err := ch.Qos(min(total, mendBatch), 0, false); err != nil {
			return err
		}
		deliveries, err = ch.Consume(c.prefix.Parked(), "", false, false, false, false, nil)
		return err
	})
	if err != nil {
		return err
	}
	defer s.link.Finish(ch, func() {})

	var refusal error
	for seen := 0; seen < total && ctx.Err() == nil; {
		batch := gather(deliveries, min(total-seen, mendBatch))
		if len(batch) == 0 {
			break
		}
		// A batch that has begun is finished, so that cancelling duplicates nothing.
		mended, err := lanes.Mend(context.WithoutCancel(ctx), out, batch)
		if err != nil {
			return err
		}
		if err := batch[len(batch)-1].Ack(true); err != nil {
			return err
		}
		seen += len(batch)
		done.Scheduled += mended.Scheduled
		done.StillParked += mended.StillParked
		done.Unaddressed += mended.Unaddressed
		refusal = cmp.Or(refusal, mended.Refusal)
		progress.Report(ctx, "scheduling parked messages", seen, total)
	}
	if refusal != nil {
		refusal = fmt.Errorf("%s still parked: %w", wording.Counted(done.StillParked, "message"), refusal)
	}
	return errors.Join(context.Cause(ctx), refusal)
}

func gather(deliveries <-chan amqp091.Delivery, most int) (batch []amqp091.Delivery) {
	for len(batch) < most {
		select {
		case d, open := <-deliveries:
			if !open {
				return nil
			}
			batch = append(batch, d)
		case <-time.After(mendLull):
			return batch
		}
	}
	return batch
}
