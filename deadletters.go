package millpond

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/letters"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

// DeadLetters counts, lists, requeues and purges dead letters, in constant
// memory. Its methods take the name of the queue in which the messages failed,
// and cover the dead letters that are there when they begin. While one runs,
// other readers do not see what it has read so far.
type DeadLetters struct {
	client
}

// NewDeadLetters connects to the broker. Of config it uses the Connection and
// the Marshaler. A nil logger is silent.
func NewDeadLetters(config amqp.Config, logger watermill.LoggerAdapter, options ...Option) (*DeadLetters, error) {
	if config.Marshaler == nil {
		config.Marshaler = Marshaler{}
	}
	d := &DeadLetters{}
	if err := d.init(config, logger, options, role{check: func(amqp.Config) error { return nil }, main: consuming}); err != nil {
		return nil, err
	}
	return d, nil
}

// Count returns how many dead letters a queue has. It fails with [ErrMissing]
// if there is no such queue.
func (d *DeadLetters) Count(ctx context.Context, queue string) (n int, err error) {
	err = d.call(ctx, "count", queue, func(ctx context.Context, link *transport.Link) (err error) {
		n, err = letters.Count(ctx, link, queue)
		return err
	})
	return n, err
}

// List yields dead letters, oldest first, and leaves them in that order. An
// error is the last thing it yields.
func (d *DeadLetters) List(ctx context.Context, queue string, filter DeadLetterFilter) iter.Seq2[DeadLetter, error] {
	return func(yield func(DeadLetter, error) bool) {
		wanted := true
		// Close does not wait for a listing, whose pace is the caller's.
		err := d.run(ctx, "list", queue, func(ctx context.Context, link *transport.Link) error {
			_, err := d.scan(ctx, link, queue, filter, func(page []DeadLetter) (bool, error) {
				for _, letter := range page {
					if wanted = yield(letter, nil); !wanted {
						return false, letters.ErrStop
					}
				}
				return false, nil
			})
			return err
		})
		if err != nil && wanted {
			yield(DeadLetter{}, err)
		}
	}
}

// Purge deletes dead letters, and returns how many.
func (d *DeadLetters) Purge(ctx context.Context, queue string, filter DeadLetterFilter) (n int, err error) {
	err = d.call(ctx, "purge", queue, func(ctx context.Context, link *transport.Link) (err error) {
		n, err = d.scan(ctx, link, queue, filter, func([]DeadLetter) (bool, error) { return true, nil })
		return err
	})
	return n, err
}

// RequeueParams says which dead letters to requeue, and how.
type RequeueParams struct {
	Filter DeadLetterFilter
	// Spread makes the messages arrive over this period. They wait in the
	// broker, so Requeue returns at once. Default 0: all at once.
	Spread time.Duration
	// OnProgress is told how many have been requeued so far. It may be nil.
	OnProgress func(requeued int)
}

// Requeue moves dead letters back to their queue, and to no other, with a
// fresh budget of attempts. It returns how many, also with an error. Each is
// removed only once its copy is confirmed, so a crash can duplicate some.
func (d *DeadLetters) Requeue(ctx context.Context, queue string, params RequeueParams) (n int, err error) {
	err = d.call(ctx, "requeue", queue, func(ctx context.Context, link *transport.Link) error {
		if params.Spread < 0 {
			return fmt.Errorf("%w: Spread is %s", ErrInvalidDelay, params.Spread)
		}
		requeuer, err := letters.NewRequeuer(ctx, link, d.scheduler, queue, params.Spread)
		if err != nil {
			return err
		}
		n, err = d.scan(ctx, link, queue, params.Filter, func(page []DeadLetter) (bool, error) {
			deliveries := make([]amqp091.Delivery, len(page))
			for i, letter := range page {
				deliveries[i] = letter.Delivery
			}
			// A page that has begun is finished, so that cancelling duplicates nothing.
			if err := requeuer.Send(d.calls, deliveries); err != nil {
				return false, err
			}
			if n += len(page); params.OnProgress != nil {
				params.OnProgress(n)
			}
			return true, nil
		})
		return err
	})
	return n, err
}

// Add stores dead letters that List gave earlier, such as from a backup. It
// reads their Delivery, not their Message.
func (d *DeadLetters) Add(ctx context.Context, queue string, dead ...DeadLetter) error {
	return d.call(ctx, "add to", queue, func(ctx context.Context, _ *transport.Link) error {
		sealed := make([]amqp091.Publishing, len(dead))
		for i, letter := range dead {
			if err := errors.Join(wire.CheckName("exchange name", letter.Delivery.Exchange),
				wire.CheckName("routing key", letter.Delivery.RoutingKey)); err != nil {
				return err
			}
			sealed[i] = wire.SealDeadLetter(letter.Delivery, letters.Letter(letter).Death())
		}
		return d.backend.StoreDeadLetters(ctx, plan.Back(queue, false), sealed...)
	})
}

// Close ends listings, and gives other calls 3 seconds to finish. It may be called again.
func (d *DeadLetters) Close() error {
	d.close()
	return nil
}

// call is run, with Close waiting for it.
func (d *DeadLetters) call(ctx context.Context, verb, queue string, do func(context.Context, *transport.Link) error) error {
	if d.enter() == nil {
		defer d.busy.Done()
	}
	return d.run(ctx, verb, queue, do)
}

func (d *DeadLetters) run(ctx context.Context, verb, queue string, do func(context.Context, *transport.Link) error) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("millpond: %s the dead letters of %s: %w", verb, plan.Quote(queue), err)
		}
	}()
	if queue == "" {
		return fmt.Errorf("%w: the queue's name is empty", ErrInvalidMessage)
	}
	if err := wire.CheckName("queue name", queue); err != nil {
		return err
	}
	if d.Closed() {
		return ErrClosed
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(d.calls, func() { cancel(ErrClosed) })()
	link, err := d.main.Link(ctx)
	if err != nil {
		return err
	}
	return do(ctx, link)
}

// scan passes each page of matching letters to act, which says whether to
// remove them. It returns how many were removed.
func (d *DeadLetters) scan(ctx context.Context, link *transport.Link, queue string, filter DeadLetterFilter,
	act func([]DeadLetter) (remove bool, err error),
) (removed int, err error) {
	if filter.Limit < 0 || filter.OlderThan < 0 || filter.NewerThan < 0 {
		return 0, errors.New("the filter's Limit, OlderThan and NewerThan cannot be negative")
	}
	if n, err := letters.Count(ctx, link, queue); n == 0 {
		return 0, err
	}
	matches, unmarshal, matched := filter.matcher(time.Now()), unmarshaler(d.config.Marshaler), 0
	err = letters.Scan(ctx, link, plan.DeadName(queue), func(page []amqp091.Delivery) (taken []amqp091.Delivery, err error) {
		var selected []DeadLetter
		for _, raw := range page {
			letter := DeadLetter(letters.Read(raw, unmarshal))
			if matches(letter) && (filter.Limit == 0 || matched < filter.Limit) {
				matched, selected, taken = matched+1, append(selected, letter), append(taken, raw)
			}
		}
		if len(selected) == 0 {
			return nil, nil
		}
		remove, err := act(selected)
		if err == nil && matched == filter.Limit {
			err = letters.ErrStop
		}
		if !remove {
			return nil, err
		}
		removed += len(taken)
		return taken, err
	})
	return removed, err
}
