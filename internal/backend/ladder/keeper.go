package ladder

import (
	"errors"
	"time"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

const (
	// glanceEvery spaces out the checks of the levels that follow a publish.
	glanceEvery = 250 * time.Millisecond
	// Sweeps come between these two intervals, further apart with more objects.
	shortestSweep, longestSweep = 15 * time.Second, time.Minute
	sweepPerObject              = 100 * time.Millisecond
)

// keep restores what parking cannot reveal. A rung whose level is gone parks
// nothing: it holds its messages. And an `expires` policy deletes a queue that
// has had no consumer, with its messages.
func (s *Ladder) keep() {
	sweep := time.NewTimer(shortestSweep)
	defer sweep.Stop()
	for {
		var err error
		select {
		case <-s.ctx.Done():
			return
		case <-s.used:
			err = s.glance()
			transport.Sleep(s.ctx, glanceEvery)
		case <-sweep.C:
			objects := s.objects.inUse()
			sweep.Reset(min(max(time.Duration(len(objects))*sweepPerObject, shortestSweep), longestSweep))
			err = s.sweep(objects)
		}
		if errors.Is(err, transport.ErrClosed) {
			return
		}
		if err != nil && s.ctx.Err() == nil && !errors.Is(err, transport.ErrNotConnected) {
			s.config.Logger.Error("Cannot keep the ladder's queues and exchanges up", err, nil)
		}
	}
}

// glance looks the exchanges up, and declares everything again if one is gone.
func (s *Ladder) glance() error {
	link, err := s.conn.Await(s.ctx)
	if err != nil {
		return err
	}
	objects := s.objects.inUse()
	for _, o := range objects {
		if o.Kind != plan.Exchange || o.AcceptExisting {
			continue
		}
		if err := declare.Verify(s.ctx, link, o); errors.Is(err, transport.ErrMissing) {
			s.objects.forget()
			return s.restore(link, objects)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (s *Ladder) sweep(objects []plan.Object) error {
	link, err := s.conn.Await(s.ctx)
	if err != nil {
		return err
	}
	var queues []string
	for _, o := range objects {
		if o.Kind == plan.Queue && plan.IsQuorum(o.Arguments) && o.Name != s.Prefix.Parked() && !o.AcceptExisting {
			queues = append(queues, o.Name)
		}
	}
	if err := s.restore(link, objects); err != nil || len(queues) == 0 {
		return err
	}
	return link.Renew(s.ctx, queues)
}

// restore declares objects again. It leaves dead-letter queues deleted until
// they are next needed.
func (s *Ladder) restore(link *transport.Link, objects []plan.Object) error {
	var first error
	for _, o := range objects {
		if plan.IsDead(o.Name) {
			continue
		}
		err := s.objects.provide(s.ctx, link, o)
		if err != nil && transport.Code(err) == 0 {
			return err
		}
		if first == nil {
			first = err
		}
	}
	return first
}
