package letters

import (
	"context"
	"sync"
	"time"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/background"
)

// putBackGrace is how long a call that stopped early waits for the letters to be
// back. With few letters they then are by the time it returns.
const putBackGrace = 250 * time.Millisecond

// Config is what a Service works with.
type Config struct {
	Store Store
	// Backend carries requeued letters.
	Backend backend.Backend
	// OnError is told when letters could not be put back properly. It may be nil.
	OnError func(queue string, err error)
}

// Service works on dead letters, and is safe for concurrent use. It owns one
// goroutine for each reading, which lasts until its letters are back.
type Service struct {
	config  Config
	workers *background.Group
	// firstPages has, by queue, the *Snapshot of a listing with a limit whose reading is
	// still putting back. Until that is over nobody can remove a letter, so the
	// oldest are the same, and another such listing need not wait.
	firstPages sync.Map
}

// New returns a service that stops when ctx ends. Its owner must close it.
func New(ctx context.Context, config Config) *Service {
	return &Service{config: config, workers: background.NewGroup(ctx)}
}

// Close stops reading, and waits until all that was read is back in its place.
func (s *Service) Close() { s.workers.Close() }

// reading is the sole use of a queue's dead letters, until release is called.
type reading struct {
	Reader
	// release lets the store put the letters back.
	release func()
	// ended is done once it has, and err is then what went wrong.
	ended context.Context
	err   error
}

// startReading waits until no other reader has the queue. The store runs in the
// background, so that a caller who has what it wants need not wait for the put-back.
func (s *Service) startReading(ctx context.Context, queue string) (*reading, error) {
	released, release := context.WithCancel(context.Background())
	ended, end := context.WithCancel(context.Background())
	r := &reading{release: release, ended: ended}
	readers := make(chan Reader)
	started := s.workers.Go(func() {
		defer end()
		r.err = s.config.Store.Read(ctx, queue, func(reader Reader) {
			readers <- reader
			<-released.Done()
		})
		if r.err != nil && released.Err() != nil && s.config.OnError != nil {
			s.config.OnError(queue, r.err)
		}
	})
	if !started {
		return nil, context.Cause(s.workers.Context())
	}
	select {
	case r.Reader = <-readers:
		return r, nil
	case <-ended.Done():
		return nil, r.err
	}
}

// awaitPutBack waits for as long as it takes if the reading went through all the
// letters, and otherwise for a moment. A later failure goes to OnError.
func (r *reading) awaitPutBack(ctx context.Context, readAll bool) error {
	var giveUp <-chan time.Time
	if !readAll {
		giveUp = time.After(putBackGrace)
	}
	select {
	case <-r.ended.Done():
		return r.err
	case <-giveUp:
	case <-ctx.Done():
	}
	return nil
}
