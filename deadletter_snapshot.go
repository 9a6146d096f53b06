package millpond

import (
	"context"
	"iter"
	"sync"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/letters"
)

// DeadLetterSnapshot is a private copy of a queue's dead letters, to be listed
// many times at no cost to the broker. It is safe for concurrent use, and owns
// a temporary file until it is closed.
type DeadLetterSnapshot struct {
	owner  *DeadLetters
	queue  string
	copied *letters.Snapshot
	close  sync.Once
}

// Snapshot returns as soon as it knows how many dead letters the queue has,
// and ctx bounds only that. The copying goes on in the background, and the
// letters are back in the queue when it is over.
func (d *DeadLetters) Snapshot(ctx context.Context, queue string) (*DeadLetterSnapshot, error) {
	var copied *letters.Snapshot
	_, err := d.call(ctx, "copy", queue, func(ctx context.Context) (_ int, err error) {
		copied, err = d.service.Snapshot(ctx, queue, letters.Selection{})
		return 0, err
	})
	if err != nil {
		return nil, err
	}
	return &DeadLetterSnapshot{owner: d, queue: queue, copied: copied}, nil
}

// Progress says how many letters have been copied, and of how many. Once the
// copy is whole the two are equal.
func (s *DeadLetterSnapshot) Progress() Progress {
	read, total := s.copied.Progress()
	return Progress{Step: "reading", Done: read, Total: total}
}

// Err is what cut the copying short, or nil.
func (s *DeadLetterSnapshot) Err() error { return s.copied.Err() }

// List is [DeadLetters.List] on the copy. With a Limit it waits only for as
// much of the copy as it needs, and otherwise for all of it.
func (s *DeadLetterSnapshot) List(ctx context.Context, filter DeadLetterFilter) iter.Seq2[DeadLetter, error] {
	return s.owner.decodeAll(ctx, s.queue, filter, func(ctx context.Context, selection letters.Selection) iter.Seq2[amqp091.Delivery, error] {
		return s.copied.Letters(ctx, selection)
	})
}

// Close stops the copying and frees the copy. Listings of it that are under
// way fail. It may be called again.
func (s *DeadLetterSnapshot) Close() error {
	s.close.Do(s.copied.Close)
	return nil
}
