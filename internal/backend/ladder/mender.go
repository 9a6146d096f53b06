package ladder

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

const (
	mendBatch = 256
	// A message that is parked again waits twice as long each time, within these bounds.
	firstMendPause, lastMendPause = 50 * time.Millisecond, 5 * time.Second
)

// mend consumes the parked queue until the ladder closes.
func (s *Ladder) mend() {
	for pause := firstMendPause; ; pause = min(2*pause, lastMendPause) {
		link, err := s.conn.Await(s.ctx)
		if err != nil {
			return
		}
		began := time.Now()
		err = s.consumeParked(link)
		if err != nil && s.ctx.Err() == nil && !errors.Is(err, transport.ErrNotConnected) {
			s.config.Logger.Error("Cannot mend parked messages", err, watermill.LogFields{"queue": s.Prefix.Parked()})
		}
		if time.Since(began) > lastMendPause {
			pause = firstMendPause
		}
		transport.Sleep(s.ctx, pause)
	}
}

func (s *Ladder) consumeParked(link *transport.Link) error {
	if err := declare.Objects(s.ctx, link, s.Prefix.ParkedObjects()...); err != nil {
		return err
	}
	var deliveries <-chan amqp091.Delivery
	ch, err := link.Open(s.ctx, func(ch *amqp091.Channel) (err error) {
		if err = ch.Qos(mendBatch, 0, false); err == nil {
			deliveries, err = ch.Consume(s.Prefix.Parked(), "", false, false, false, false, nil)
		}
		return err
	})
	if err != nil {
		return err
	}
	defer link.Finish(ch, func() {})

	for {
		batch := s.gather(deliveries)
		if len(batch) == 0 {
			return nil
		}
		parked := 0
		for _, d := range batch {
			parked = max(parked, wire.Read(d.Headers).Parked)
		}
		if parked > 0 {
			transport.Sleep(s.ctx, min(firstMendPause<<min(parked-1, 10), lastMendPause))
		}
		outcome, err := s.Mend(s.ctx, link, batch)
		if err != nil {
			return err
		}
		s.config.Logger.Info("Mended parked messages", watermill.LogFields{
			"scheduled": outcome.Scheduled, "still_parked": outcome.StillParked, "unaddressed": outcome.Unaddressed,
		})
		if outcome.Refusal != nil {
			s.config.Logger.Error("Cannot declare the route of a parked message", outcome.Refusal, nil)
		}
		if err := batch[len(batch)-1].Ack(true); err != nil {
			return err
		}
	}
}

// gather waits for one delivery, and adds those that follow closely.
func (s *Ladder) gather(deliveries <-chan amqp091.Delivery) (batch []amqp091.Delivery) {
	var enough <-chan time.Time
	for len(batch) < mendBatch {
		select {
		case d, open := <-deliveries:
			if !open {
				return nil
			}
			if batch = append(batch, d); enough == nil {
				enough = time.After(20 * time.Millisecond)
			}
		case <-enough:
			return batch
		case <-s.ctx.Done():
			return nil
		}
	}
	return batch
}

// Mended is what became of some parked messages.
type Mended struct {
	// Scheduled messages are on their way again.
	Scheduled int
	// StillParked messages went to the back of the parked queue, because the
	// broker refused what they need. Refusal is one such answer.
	StillParked int
	Refusal     error
	// Unaddressed messages lack our headers, and are now dead letters of the parked queue.
	Unaddressed int
}

// Mend schedules parked messages for their original due time. Once it returns
// nil each has a confirmed copy, and the caller acks them.
func (s *Ladder) Mend(ctx context.Context, link *transport.Link, parked []amqp091.Delivery) (Mended, error) {
	// Other programs' messages need not fit our backend, our fixed delays or
	// our limit, and their lanes are not ours to keep up.
	config := s.config
	config.Config = plan.Config{Prefix: s.Prefix, Backend: plan.Ladder{}, MaxRounding: min(s.MaxRounding, plan.DefaultMaxRounding), MaxDestinations: math.MaxInt}
	guest := New(s.conn, config)
	defer guest.Close()
	s.objects.forget()

	var outcome Mended
	batch := &routed{}
	for _, raw := range parked {
		r := wire.Read(raw.Headers)
		d, _ := wire.Open(raw, s.Prefix.Parked())
		if r.Mode == "" || r.Due.IsZero() {
			outcome.Unaddressed++
			letter := wire.SealDeadLetter(d, wire.Death{
				Cause: wire.CauseUndecodable, At: time.Now(),
				Reason: "the message names no due time or no destination in its headers",
			})
			batch.add(deadLetter(s.Prefix.Parked(), letter), plan.DeadObjects(s.Prefix.Parked(), false)...)
			continue
		}
		r.Parked++
		route, err := guest.Route(min(time.Until(r.Due), plan.MaxDelay), r.Destination(), plan.IsUrgent(d.Priority))
		if err == nil {
			// The route that failed is restored too, for the messages behind this one.
			err = guest.objects.ensure(ctx, link, append(plan.RungHops(raw.RoutingKey), route.Hops()...), nil)
		}
		switch {
		case err == nil:
			outcome.Scheduled++
			batch.addRoute(wire.Copy(d, r), &route)
		case transport.Code(err) != 0 && !errors.Is(err, transport.ErrNotConnected):
			outcome.StillParked, outcome.Refusal = outcome.StillParked+1, err
			batch.add(transport.Message{Publishing: wire.Copy(d, r), Exchange: s.Prefix.Parked(), IfUnroutable: transport.Fail})
		default:
			return Mended{}, err
		}
	}
	if err := guest.send(ctx, link, batch); err != nil {
		return Mended{}, fmt.Errorf("schedule parked messages: %w", err)
	}
	return outcome, nil
}
