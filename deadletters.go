package millpond

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/letters"
	"github.com/millpond-go/millpond/internal/letters/rabbit"
	"github.com/millpond-go/millpond/internal/wire"
)

// DeadLetters counts, lists, requeues, purges and imports dead letters. It is
// safe for concurrent use. Its methods take the name of the queue in which the
// messages failed, and report to a context from [ReportProgress].
//
// A call covers all the letters that are there when its turn comes, or fails.
// Calls on one queue take turns, across processes too. Memory is constant:
// letters beyond a few MiB pass through a temporary file.
type DeadLetters struct {
	client
	store     rabbit.Store
	service   *letters.Service
	unmarshal func(amqp091.Delivery) (*message.Message, error)
}

// NewDeadLetters connects to the broker. Of config it uses the Connection and
// the Marshaler. Give it the [WithPrefix] of your subscribers. A nil logger is silent.
func NewDeadLetters(config amqp.Config, logger watermill.LoggerAdapter, options ...Option) (*DeadLetters, error) {
	if config.Marshaler == nil {
		config.Marshaler = Marshaler{}
	}
	d := &DeadLetters{unmarshal: unmarshaler(config.Marshaler)}
	// Its Config need not describe the queues, so nothing that it requeues may wait in one.
	options = slices.Concat(options, []Option{newOption(func(s *settings) { s.InQueue = false })})
	if err := d.init(config, logger, options, nil, consuming); err != nil {
		return nil, err
	}
	d.store = rabbit.Store{Conn: d.main, Prefix: d.settings.Plan.Prefix, WithoutDeclare: d.settings.WithoutDeclare}
	d.service = letters.New(d.calls, letters.Config{Store: d.store, Backend: d.backend, OnError: d.logPutBack})
	return d, nil
}

func (d *DeadLetters) logPutBack(queue string, err error) {
	d.logger.Error("Cannot put dead letters back in order", err, watermill.LogFields{"queue": queue})
}

// Count returns how many dead letters a queue has. It fails with [ErrMissing]
// if there is no such queue.
func (d *DeadLetters) Count(ctx context.Context, queue string) (int, error) {
	return d.call(ctx, "count", queue, func(ctx context.Context) (int, error) { return d.store.Count(ctx, queue) })
}

// List yields dead letters, oldest first, and leaves them in that order. An
// error is the last thing it yields.
//
// It copies the letters and gives them back before it yields any, so a slow
// caller holds nobody up. With a Limit it yields as soon as it has the oldest.
// The broker may then need the rest to be read and put back too, which goes on
// in the background.
func (d *DeadLetters) List(ctx context.Context, queue string, filter DeadLetterFilter) iter.Seq2[DeadLetter, error] {
	return d.decodeAll(ctx, queue, filter, func(ctx context.Context, selection letters.Selection) iter.Seq2[amqp091.Delivery, error] {
		return d.service.List(ctx, queue, selection)
	})
}

// Close gives calls under way 3 seconds to finish, and ends listings. It then
// waits until what was read is back in order. It may be called again.
func (d *DeadLetters) Close() error {
	d.close()
	d.service.Close()
	return nil
}

// decodeAll runs a listing. Close does not wait for it, since its pace is the caller's.
func (d *DeadLetters) decodeAll(ctx context.Context, queue string, filter DeadLetterFilter,
	list func(context.Context, letters.Selection) iter.Seq2[amqp091.Delivery, error],
) iter.Seq2[DeadLetter, error] {
	return func(yield func(DeadLetter, error) bool) {
		_, err := d.run(ctx, "list", queue, func(ctx context.Context) (int, error) {
			selection, err := d.selection(filter)
			if err != nil {
				return 0, err
			}
			for raw, err := range list(ctx, selection) {
				if err != nil || !yield(decodeDeadLetter(raw, d.unmarshal), nil) {
					return 0, err
				}
			}
			return 0, nil
		})
		if err != nil {
			yield(DeadLetter{}, err)
		}
	}
}

func (d *DeadLetters) selection(filter DeadLetterFilter) (letters.Selection, error) {
	selection := letters.Selection{Limit: filter.Limit, NewestFirst: filter.NewestFirst}
	if conditions := filter.conditions(time.Now()); len(conditions) > 0 {
		selection.Match = func(raw amqp091.Delivery) bool {
			letter := decodeDeadLetter(raw, d.unmarshal)
			for _, holds := range conditions {
				if !holds(letter) {
					return false
				}
			}
			return true
		}
	}
	return selection, filter.validate()
}

// call is run, with Close waiting for it.
func (d *DeadLetters) call(ctx context.Context, verb, queue string, do func(context.Context) (int, error)) (int, error) {
	if d.busy.Enter() { // If it is closed, run says so.
		defer d.busy.Done()
	}
	return d.run(ctx, verb, queue, do)
}

// run checks the queue's name, lets Close cancel the work, and says in an error what failed.
func (d *DeadLetters) run(ctx context.Context, verb, queue string, do func(context.Context) (int, error)) (n int, err error) {
	defer sayWhatFailed(&err, verb+" the dead letters of", queue)
	if queue == "" {
		return 0, fmt.Errorf("%w: the queue's name is empty", ErrInvalidMessage)
	}
	if err := wire.CheckName("queue name", queue); err != nil {
		return 0, err
	}
	if d.Closed() {
		return 0, ErrClosed
	}
	ctx, stop := d.untilAborted(ctx)
	defer stop()
	return do(ctx)
}
