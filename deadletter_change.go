package millpond

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
)

// RequeueParams says which dead letters to requeue, and how.
type RequeueParams struct {
	Filter DeadLetterFilter
	// Spread makes the messages arrive over this period. They wait in the
	// broker, so Requeue returns at once, and they cannot be called back.
	// Default 0: all at once.
	Spread time.Duration
	// Pace moves them a few at a time over this period, and Requeue returns after
	// the last. Until its turn each is a dead letter, and stays one if the context
	// ends or the program does. Set Spread or Pace, not both.
	Pace time.Duration
}

// Requeue moves dead letters back to their queue, and to no other, with a
// fresh budget of attempts. It returns how many, also with an error: a queue
// that fills up takes some, and the rest stay dead letters with [ErrRejected].
// Each is removed only once its copy is confirmed, so a crash can duplicate some.
func (d *DeadLetters) Requeue(ctx context.Context, queue string, params RequeueParams) (int, error) {
	return d.call(ctx, "requeue", queue, func(ctx context.Context) (int, error) {
		if params.Spread < 0 || params.Pace < 0 || params.Spread > 0 && params.Pace > 0 {
			return 0, fmt.Errorf("%w: Spread is %s and Pace %s; set at most one, above zero", ErrInvalidDelay, params.Spread, params.Pace)
		}
		if params.Pace > 0 {
			return d.requeuePaced(ctx, queue, params.Filter, params.Pace)
		}
		selection, err := d.selection(params.Filter)
		if err != nil {
			return 0, err
		}
		return d.service.Requeue(ctx, queue, selection, params.Spread)
	})
}

// Purge deletes dead letters. It returns how many, also with an error.
func (d *DeadLetters) Purge(ctx context.Context, queue string, filter DeadLetterFilter) (int, error) {
	return d.purge(ctx, queue, filter, nil)
}

// Backup is where letters are kept before they are deleted. An *os.File is one.
type Backup interface {
	io.Writer
	// Sync returns once all that was written would survive a crash.
	Sync() error
}

// PurgeWithBackup is Purge that deletes only what it has written to backup, as
// [ExportDeadLetters] does, and synced. After an error the backup may also have
// letters that were not deleted.
func (d *DeadLetters) PurgeWithBackup(ctx context.Context, queue string, filter DeadLetterFilter, backup Backup) (int, error) {
	return d.purge(ctx, queue, filter, func(batch []amqp091.Delivery) error {
		for _, raw := range batch {
			if err := writeRecord(backup, decodeDeadLetter(raw, d.unmarshal)); err != nil {
				return err
			}
		}
		return backup.Sync()
	})
}

func (d *DeadLetters) purge(ctx context.Context, queue string, filter DeadLetterFilter, keep func([]amqp091.Delivery) error) (int, error) {
	return d.call(ctx, "purge", queue, func(ctx context.Context) (int, error) {
		selection, err := d.selection(filter)
		if err != nil {
			return 0, err
		}
		return d.service.Purge(ctx, queue, selection, keep)
	})
}

// Add stores dead letters that List gave earlier. It reads their Delivery, not
// their Message.
func (d *DeadLetters) Add(ctx context.Context, queue string, dead ...DeadLetter) error {
	_, err := d.call(ctx, "add to", queue, func(ctx context.Context) (int, error) {
		batch := make([]amqp091.Publishing, len(dead))
		for i, letter := range dead {
			sealed, err := letter.seal()
			if err != nil {
				return 0, err
			}
			batch[i] = sealed
		}
		return 0, d.backend.StoreDeadLetters(ctx, plan.Back(queue, false), batch...)
	})
	return err
}
