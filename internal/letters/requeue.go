package letters

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// spreadSteps is the fewest arrival times that a spread has, where its length allows.
// The first is at least one such step from now.
const spreadSteps = 100

// Requeue moves the selected letters back to their queue, to arrive over the
// period spread. It returns how many, also with an error. A letter is removed
// once its copy is confirmed. ctx stops it only between batches.
func (s *Service) Requeue(ctx context.Context, queue string, selection Selection, spread time.Duration) (int, error) {
	if _, err := s.config.Backend.Round(spread); err != nil {
		return 0, err
	}
	back, err := s.config.Store.WayBack(ctx, queue)
	if err != nil {
		return 0, err
	}
	if spread > 0 && !back.IsQueue() {
		return 0, errors.New("a requeue to an exclusive queue cannot be spread")
	}
	return s.remove(ctx, queue, selection, "requeuing", func(entries []Entry) ([]Entry, error) {
		batch := make([]backend.Message, len(entries))
		for i, entry := range entries {
			batch[i] = CopyBack(entry.Raw, back, spread)
		}
		err := s.config.Backend.Send(s.workers.Context(), batch)
		// A queue that fills up takes a part, which must not stay to be sent again.
		var stored []Entry
		for i, entry := range entries {
			if err == nil || batch[i].Stored {
				stored = append(stored, entry)
			}
		}
		return stored, err
	})
}

// CopyBack is a dead letter on its way back, with no failures to its name.
func CopyBack(raw amqp091.Delivery, back plan.Destination, spread time.Duration) backend.Message {
	d, death := wire.ParseDeadLetter(raw)
	wait := plan.Jitter(spread/spreadSteps, spread, spreadSteps, rand.Int64N)
	record := wire.Record{Due: time.Now().Add(wait), Mode: back.Mode, Queue: back.Key, Exchange: d.Exchange, Key: d.RoutingKey, Entry: death.Entry}
	if !back.IsQueue() {
		record.Mode = plan.ToQueue
	}
	m := backend.Copy(d, record, wait)
	if spread == 0 {
		m.Handling = backend.Mandatory
	}
	if !back.IsQueue() {
		m.To = back
	}
	return m
}
