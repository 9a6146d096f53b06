package letters

import (
	"context"
	"errors"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/progress"
)

// A batch ends at this many letters, or bytes of payload.
const (
	batchLetters = 512
	batchBytes   = 8 << 20
)

// Batch collects as many letters as are dealt with at a time.
type Batch struct {
	Entries []Entry
	size    int
}

// Add adds an entry.
func (b *Batch) Add(entry Entry) {
	b.Entries = append(b.Entries, entry)
	b.size += len(entry.Raw.Body)
}

// IsFull tells whether the batch should take no more.
func (b *Batch) IsFull() bool { return len(b.Entries) >= batchLetters || b.size >= batchBytes }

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
	t, err := s.take(ctx, queue)
	if err != nil {
		return 0, err
	}
	s.dropHead(queue)
	r := &removal{reader: t, selection: selection, step: step, act: act}
	err = func() error {
		defer close(t.released)
		return r.run(ctx)
	}()
	if putBackErr := t.await(ctx, r.read == t.Len()); !errors.Is(err, putBackErr) {
		err = errors.Join(err, putBackErr)
	}
	return r.removed, err
}

// removal is one call that takes letters out of a queue.
type removal struct {
	reader    Reader
	selection Selection
	step      string
	act       action

	read    int
	removed int
}

// run acts on each page as it comes. With a limit it must know the oldest first.
func (r *removal) run(ctx context.Context) error {
	for {
		more, err := r.round(ctx)
		if err != nil || !more || r.selection.Limit > 0 {
			return err
		}
	}
}

func (r *removal) round(ctx context.Context) (more bool, err error) {
	selected := newPile(r.selection, r.read)
	defer selected.close()
	for enough := false; !enough; {
		if ctx.Err() != nil {
			return false, context.Cause(ctx)
		}
		more, err = selected.addPage(r.reader)
		if err != nil {
			return false, err
		}
		r.read = selected.read
		enough = !more || r.selection.Limit == 0 || selected.hasOldest()
		if !enough {
			progress.Report(ctx, "reading", r.read, r.reader.Len())
		}
	}
	if err := r.drain(ctx, selected); err != nil {
		return false, err
	}
	if r.selection.Limit == 0 {
		progress.Report(ctx, r.step, r.read, r.reader.Len())
	}
	return more, nil
}

// drain acts on a pile, batch by batch. A batch that has begun is finished, so
// that the count is exact.
func (r *removal) drain(ctx context.Context, selected *pile) error {
	merged := newMerger(r.selection.NewestFirst && r.selection.Limit > 0)
	for ctx.Err() == nil {
		batch, err := r.nextBatch(merged, selected)
		if err != nil || len(batch) == 0 {
			return err
		}
		done, actErr := r.act(batch)
		positions := make([]int, len(done))
		for i, entry := range done {
			positions[i] = entry.Position
		}
		if err := r.reader.Remove(positions); err != nil {
			return errors.Join(actErr, err)
		}
		r.removed += len(done)
		if actErr != nil {
			return actErr
		}
		if r.selection.Limit > 0 {
			progress.Report(ctx, r.step, r.removed, min(r.selection.Limit, selected.matched))
		}
		if r.removed == r.selection.Limit {
			return nil
		}
	}
	return context.Cause(ctx)
}

func (r *removal) nextBatch(merged *merger, selected *pile) ([]Entry, error) {
	var batch Batch
	for !batch.IsFull() && (r.selection.Limit == 0 || r.removed+len(batch.Entries) < r.selection.Limit) {
		entry, err := merged.next(selected.runs)
		if err != nil {
			return nil, err
		}
		if entry == nil {
			break
		}
		batch.Add(*entry)
	}
	return batch.Entries, nil
}
