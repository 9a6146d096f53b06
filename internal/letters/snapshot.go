package letters

import (
	"context"
	"iter"
	"maps"
	"sync"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/progress"
)

// Snapshot is a private copy of dead letters. It fills at the store's pace and
// gives the letters back at once, so those who read it hold nothing up.
type Snapshot struct {
	turn *turn
	pile *pile
	// stopFilling ends the copying early.
	stopFilling context.CancelFunc

	mu    sync.Mutex
	state filling
	// users counts those who have yet to call Close. The one that fills it is among them.
	users int
}

// filling is how far a snapshot has come.
type filling struct {
	runs runs
	read int
	done bool
	// part is set if the copying stopped at the selection's limit.
	part bool
	err  error
	// changed is closed when there is a newer state.
	changed chan struct{}
}

// Snapshot starts to copy the selected letters, and returns once it is known
// how many there are to read. ctx bounds only that. The caller must close it.
func (s *Service) Snapshot(ctx context.Context, queue string, selection Selection) (*Snapshot, error) {
	t, err := s.take(ctx, queue)
	if err != nil {
		return nil, err
	}
	fillCtx, stopFilling := context.WithCancel(s.open)
	snapshot := &Snapshot{
		turn: t, pile: newPile(selection, 0), stopFilling: stopFilling,
		state: filling{changed: make(chan struct{})}, users: 2,
	}
	err = s.spawn(func() {
		defer snapshot.release()
		snapshot.fill(fillCtx)
		if selection.Match == nil && snapshot.pile.hasOldest() {
			s.setHead(queue, snapshot)
			defer s.dropHead(queue)
		}
		close(t.released)
		<-t.over
	})
	if err != nil {
		close(t.released)
		return nil, err
	}
	return snapshot, nil
}

func (s *Snapshot) fill(ctx context.Context) {
	for done := false; !done; {
		var more bool
		err := context.Cause(ctx)
		if err == nil {
			more, err = s.pile.addPage(s.turn)
		}
		done = !more || err != nil || s.pile.hasOldest()
		s.mu.Lock()
		close(s.state.changed)
		s.state = filling{runs: maps.Clone(s.pile.runs), read: s.pile.read, done: done, part: s.pile.hasOldest(), err: err, changed: make(chan struct{})}
		s.mu.Unlock()
	}
}

func (s *Snapshot) current() filling {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state
}

// Progress is how many letters have been read, and of how many.
func (s *Snapshot) Progress() (read, total int) {
	state := s.current()
	if state.done && state.err == nil && !state.part {
		return state.read, state.read // Some may have expired meanwhile.
	}
	return state.read, s.turn.Len()
}

// Err is what cut the filling short, or nil.
func (s *Snapshot) Err() error { return s.current().err }

// Letters yields the selected letters of the snapshot, oldest first. With no
// limit it first waits until the snapshot is whole. An error is the last thing it yields.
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
		state := s.current()
		if state.err != nil {
			return nil, state.err
		}
		if state.done || eager && state.runs.isUsual() {
			entry, err := merged.next(state.runs)
			if entry != nil || err != nil || state.done {
				return entry, err
			}
		}
		progress.Report(ctx, "reading", state.read, s.turn.Len())
		select {
		case <-state.changed:
		case <-ctx.Done():
		}
	}
	return nil, context.Cause(ctx)
}

// Close frees the snapshot. Call it once.
func (s *Snapshot) Close() {
	s.stopFilling()
	s.release()
}

func (s *Snapshot) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.users--
	if s.users == 0 {
		s.pile.close()
	}
}
