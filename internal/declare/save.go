package declare

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// autoSave is how long a broker takes to save a new name by itself: two ticks of
// a 500 ms timer, and time to write.
const autoSave = 1200 * time.Millisecond

// ErrCannotSave is a broker that refuses the scratch queue, for want of a
// permission or at a limit on queues.
var ErrCannotSave = errors.New("the broker refuses a scratch queue")

// saver lets the callers of one link share scratch queues. Each that it makes is a
// round, which saves the queues of every caller that came before it began.
type saver struct {
	begun    atomic.Uint64   // counts rounds
	lock     *transport.Lock // guards the fields below
	finished uint64          // the last round that succeeded
	refused  map[plan.Prefix]bool
}

var savers = transport.PerLink[saver]{New: func() *saver {
	return &saver{lock: transport.NewLock(), refused: map[plan.Prefix]bool{}}
}}

// Save returns once the quorum queues that exist now, whoever made them, would
// survive a kill of the broker. Where [TrySave] is refused, it waits until the
// broker has saved them by itself.
func Save(ctx context.Context, link *transport.Link, prefix plan.Prefix) error {
	err := TrySave(ctx, link, prefix)
	if !errors.Is(err, ErrCannotSave) {
		return err
	}
	if !transport.Sleep(ctx, autoSave) {
		return context.Cause(ctx)
	}
	return nil
}

// TrySave makes the broker write the names of its new quorum queues to disk.
//
// Ra keeps each new name in the write cache of a dets table for about a second. A
// broker that is killed meanwhile starts the queue afresh, empty and with no
// leader. Looking up a name that is not in that cache writes the cache out, and
// starting a quorum queue looks its name up. So this makes one, and deletes it.
func TrySave(ctx context.Context, link *transport.Link, prefix plan.Prefix) error {
	s := savers.Of(link)
	begunBefore := s.begun.Load()
	if err := s.lock.Acquire(ctx, link); err != nil {
		return err
	}
	defer s.lock.Release()
	if s.finished > begunBefore {
		return nil
	}
	if s.refused[prefix] {
		return ErrCannotSave
	}
	deleteAbandoned(ctx, link)
	round := s.begun.Add(1)
	err := makeScratch(ctx, link, prefix, plan.ScratchNames, On)
	switch transport.Code(err) {
	case amqp091.AccessRefused:
		s.refused[prefix] = true
		return ErrCannotSave
	case amqp091.PreconditionFailed:
		return ErrCannotSave
	}
	if err != nil {
		return fmt.Errorf("save new queues: %w", err)
	}
	s.finished = round
	return nil
}
