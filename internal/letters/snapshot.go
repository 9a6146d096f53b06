package letters

import (
	"context"
	"iter"
	"maps"
	"sync/atomic"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/progress"
)

// Snapshot is a private copy of dead letters. It fills at the store's pace and
// gives the letters back at once, so those who read it hold nothing up. It owns
// its buffer until the last of its users has closed it.
type Snapshot struct {
	reading *reading
	// buffer belongs to the goroutine that fills it. Everyone else looks at state.
	buffer      *buffer
	state       atomic.Pointer[fillState]
	stopFilling context.CancelFunc
	// users counts those who have yet to let go, the filling goroutine among them.
	users atomic.Int32
}

// fillState is a snapshot after some page. It never changes.
type fillState struct {
	runs runs
	// read of total letters have been read. total shrinks if some expire meanwhile.
	read, total int
	done        bool
	err         error
	// replaced is closed when there is a newer state.
	replaced chan struct{}
}

// List yields the selected letters, and leaves them in place. An error is the last thing it yields.
func (s *Service) List(ctx context.Context, queue string, selection Selection) iter.Seq2[amqp091.Delivery, error] {
	return func(yield func(amqp091.Delivery, error) bool) {
		snapshot, err := s.firstPageOrSnapshot(ctx, queue, selection)
		if err != nil {
			yield(amqp091.Delivery{}, err)
			return
		}
		defer snapshot.Close()
		for raw, err := range snapshot.Letters(ctx, Selection{Limit: selection.Limit, NewestFirst: selection.NewestFirst}) {
			if !yield(raw, err) || err != nil {
				snapshot.stopFilling()
				_ = snapshot.reading.awaitPutBack(ctx, false)
				return
			}
		}
		read, total := snapshot.Progress()
		if err := snapshot.reading.awaitPutBack(ctx, read == total); err != nil {
			yield(amqp091.Delivery{}, err)
		}
	}
}

func (s *Service) firstPageOrSnapshot(ctx context.Context, queue string, selection Selection) (*Snapshot, error) {
	if kept, found := s.firstPages.Load(queue); found && selection.Match == nil && selection.oldestOnly() > 0 {
		page := kept.(*Snapshot)
		if selection.Limit <= page.buffer.selection.Limit && page.share() {
			return page, nil
		}
	}
	return s.Snapshot(ctx, queue, selection)
}

// share adds a user, unless the letters are back and may have changed.
func (s *Snapshot) share() bool {
	s.users.Add(1)
	if s.reading.ended.Err() != nil {
		s.Close()
		return false
	}
	return true
}

// Snapshot starts to copy the selected letters, and returns once it is known
// how many there are to read. ctx bounds only that. The caller must close it.
func (s *Service) Snapshot(ctx context.Context, queue string, selection Selection) (*Snapshot, error) {
	r, err := s.startReading(ctx, queue)
	if err != nil {
		return nil, err
	}
	filling, stopFilling := context.WithCancel(s.workers.Context())
	snapshot := &Snapshot{reading: r, buffer: newBuffer(selection, 0), stopFilling: stopFilling}
	snapshot.state.Store(&fillState{total: r.Len(), replaced: make(chan struct{})})
	snapshot.users.Store(2)
	// Close waits for this goroutine through the reading, which lasts until it is released.
	go func() {
		snapshot.fill(filling)
		if selection.Match == nil && snapshot.buffer.hasOldest() {
			s.firstPages.Store(queue, snapshot)
		}
		context.AfterFunc(r.ended, func() {
			s.firstPages.CompareAndDelete(queue, snapshot)
			snapshot.Close()
		})
		r.release()
	}()
	return snapshot, nil
}

func (s *Snapshot) fill(ctx context.Context) {
	for state := s.state.Load(); !state.done; {
		more := false
		err := context.Cause(ctx)
		if err == nil {
			more, err = s.buffer.addPage(s.reading)
		}
		state = &fillState{
			runs: maps.Clone(s.buffer.runs), read: s.buffer.read, total: state.total,
			done: !more || err != nil || s.buffer.hasOldest(), err: err, replaced: make(chan struct{}),
		}
		if !more && err == nil {
			state.total = state.read
		}
		close(s.state.Swap(state).replaced)
	}
}

// Progress is how many letters have been read, and of how many.
func (s *Snapshot) Progress() (read, total int) {
	state := s.state.Load()
	return state.read, state.total
}

// Err is what cut the filling short, or nil.
func (s *Snapshot) Err() error { return s.state.Load().err }

// Letters yields the selected letters of the snapshot. Unless only the oldest are wanted,
// it first waits until the snapshot is whole. An error is the last thing it yields.
func (s *Snapshot) Letters(ctx context.Context, selection Selection) iter.Seq2[amqp091.Delivery, error] {
	return func(yield func(amqp091.Delivery, error) bool) {
		merged := newMerger(selection.NewestFirst)
		for yielded := 0; selection.Limit == 0 || yielded < selection.Limit; {
			entry, err := s.next(ctx, merged, selection.oldestOnly() > 0)
			switch {
			case err != nil:
				yield(amqp091.Delivery{}, err)
				return
			case entry == nil:
				return
			case !selection.matches(entry.Raw):
			case !yield(entry.Raw, nil):
				return
			default:
				yielded++
			}
		}
	}
}

// next returns nil at the end. If eager, it does not wait for letters that
// could come first only by having a priority that none has shown so far.
func (s *Snapshot) next(ctx context.Context, merged *merger, eager bool) (*Entry, error) {
	for ctx.Err() == nil {
		state := s.state.Load()
		if state.err != nil {
			return nil, state.err
		}
		if state.done || eager && state.runs.isUsual() {
			entry, err := merged.next(state.runs)
			if entry != nil || err != nil || state.done {
				return entry, err
			}
		}
		progress.Report(ctx, "reading", state.read, state.total)
		select {
		case <-state.replaced:
		case <-ctx.Done():
		}
	}
	return nil, context.Cause(ctx)
}

// Close stops the filling, and lets go of the snapshot. Each user calls it once.
func (s *Snapshot) Close() {
	s.stopFilling()
	if s.users.Add(-1) == 0 {
		s.buffer.close()
	}
}
