package letters

import (
	"cmp"
	"context"
	"errors"
	"iter"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/progress"
)

// action deals with a batch, and returns the entries that may now be removed,
// also with an error.
type action func(batch []Entry) (done []Entry, err error)

// Purge deletes the selected letters and returns how many, also with an error.
// Unless keep is nil, it deletes each batch only after keep has returned nil for it.
func (s *Service) Purge(ctx context.Context, queue string, selection Selection, keep func([]amqp091.Delivery) error) (int, error) {
	return s.remove(ctx, queue, selection, "purging", func(batch []Entry) ([]Entry, error) {
		if keep == nil {
			return batch, nil
		}
		raw := make([]amqp091.Delivery, len(batch))
		for i, entry := range batch {
			raw[i] = entry.Raw
		}
		if err := keep(raw); err != nil {
			return nil, err
		}
		return batch, nil
	})
}

func (s *Service) remove(ctx context.Context, queue string, selection Selection, step string, act action) (int, error) {
	reading, err := s.startReading(ctx, queue)
	if err != nil {
		return 0, err
	}
	defer reading.release() // In case act panics.
	s.firstPages.Delete(queue)
	r := &removal{reader: reading, step: step, act: act, buffer: newBuffer(selection, 0)}
	err = r.run(ctx)
	r.buffer.close()
	reading.release()
	if putBackErr := reading.awaitPutBack(ctx, r.buffer.read == reading.Len()); !errors.Is(err, putBackErr) {
		err = errors.Join(err, putBackErr)
	}
	return r.removed, err
}

// removal is one call that takes letters out of a queue.
type removal struct {
	reader Reader
	// step names the action in reports of progress.
	step string
	act  action
	// buffer has the letters that were selected, and not yet acted on.
	buffer  *buffer
	removed int
}

// run acts on each page as it comes. With a limit it must first know which letters are within it.
func (r *removal) run(ctx context.Context) error {
	selection := r.buffer.selection
	for ctx.Err() == nil {
		more, err := r.buffer.addPage(r.reader)
		switch {
		case err != nil:
			return err
		case selection.Limit == 0:
			if err := r.drain(ctx); err != nil {
				return err
			}
			progress.Report(ctx, r.step, r.buffer.read, r.reader.Len())
			if !more {
				return nil
			}
			r.buffer.close()
			r.buffer = newBuffer(selection, r.buffer.read)
		case !more || r.buffer.hasOldest():
			return r.drain(ctx)
		default:
			progress.Report(ctx, "reading", r.buffer.read, r.reader.Len())
		}
	}
	return context.Cause(ctx)
}

// drain acts on the buffer, batch by batch. A batch that has begun is finished, so
// that the count is exact.
func (r *removal) drain(ctx context.Context) error {
	for batch, err := range Batches(ctx, r.buffer.entries()) {
		if err != nil {
			return err
		}
		done, actErr := r.act(batch)
		if err := r.reader.Remove(done); err != nil {
			return errors.Join(actErr, err)
		}
		r.removed += len(done)
		if actErr != nil {
			return actErr
		}
		if limit := r.buffer.selection.Limit; limit > 0 {
			progress.Report(ctx, r.step, r.removed, min(limit, r.buffer.matched))
		}
	}
	return nil
}

// Batches groups the entries that next gives until it returns nil, into as many as
// are dealt with at a time. It fails between two batches if ctx has ended.
func Batches(ctx context.Context, next func() (*Entry, error)) iter.Seq2[[]Entry, error] {
	const mostLetters, mostBytes = 512, 8 << 20
	return func(yield func([]Entry, error) bool) {
		var batch []Entry
		size := 0
		for {
			entry, err := next()
			if err := cmp.Or(err, context.Cause(ctx)); err != nil {
				yield(nil, err)
				return
			}
			if entry == nil {
				break
			}
			if len(batch) == mostLetters || size >= mostBytes {
				if !yield(batch, nil) {
					return
				}
				batch = nil
				size = 0
			}
			batch = append(batch, *entry)
			size += len(entry.Raw.Body)
		}
		if len(batch) > 0 {
			yield(batch, nil)
		}
	}
}
