package letters

import (
	"context"
	"sync"
	"time"

	"github.com/millpond-go/millpond/internal/backend"
)

// putBackPatience is how long a call that stopped early waits for the letters
// to be back. With few letters they then are by the time it returns.
const putBackPatience = 250 * time.Millisecond

// Config is what a Service works with.
type Config struct {
	Store Store
	// Backend carries requeued letters.
	Backend backend.Backend
	// OnError is told when letters could not be put back properly. It may be nil.
	OnError func(queue string, err error)
}

// Service works on dead letters, and is safe for concurrent use. It owns the
// goroutines that fill snapshots and put letters back.
type Service struct {
	config Config

	// open ends with the service, which stops snapshots from filling and copies from being sent.
	open       context.Context
	stop       context.CancelFunc
	background sync.WaitGroup

	mu sync.Mutex
	// heads has, by queue, the oldest letters of a listing that is still putting back.
	heads map[string]*Snapshot
}

// New returns a service that stops when ctx ends. Its owner must close it.
func New(ctx context.Context, config Config) *Service {
	open, stop := context.WithCancel(ctx)
	return &Service{config: config, open: open, stop: stop, heads: map[string]*Snapshot{}}
}

// Close stops reading, and waits until all that was read is back in its place.
func (s *Service) Close() {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.background.Wait()
}

// Count is how many dead letters a queue has.
func (s *Service) Count(ctx context.Context, queue string) (int, error) {
	return s.config.Store.Count(ctx, queue)
}

// turn is one reader's hold on a queue's dead letters.
type turn struct {
	Reader
	// released is closed by the holder, and lets the store put the letters back.
	released chan struct{}
	// over is closed once it has, and err is then what went wrong.
	over chan struct{}
	err  error
}

// take waits for a turn. The store runs in the background, so that a caller
// who has what it wants need not wait for the rest to be put back.
func (s *Service) take(ctx context.Context, queue string) (*turn, error) {
	t := &turn{released: make(chan struct{}), over: make(chan struct{})}
	readers := make(chan Reader)
	read := func() {
		defer close(t.over)
		t.err = s.config.Store.Read(ctx, queue, func(reader Reader) error {
			readers <- reader
			<-t.released
			return nil
		})
		if t.err != nil && isClosed(t.released) && s.config.OnError != nil {
			s.config.OnError(queue, t.err)
		}
	}
	if err := s.spawn(read); err != nil {
		return nil, err
	}
	select {
	case t.Reader = <-readers:
		return t, nil
	case <-t.over:
		return nil, t.err
	}
}

// await waits until the letters are back: for as long as it takes if the turn
// went through all of them, and otherwise for a moment.
func (t *turn) await(ctx context.Context, readAll bool) error {
	var impatience <-chan time.Time
	if !readAll {
		impatience = time.After(putBackPatience)
	}
	select {
	case <-t.over:
		return t.err
	case <-impatience:
	case <-ctx.Done():
	}
	return nil
}

func (s *Service) spawn(work func()) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := context.Cause(s.open); err != nil {
		return err
	}
	s.background.Go(work)
	return nil
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
