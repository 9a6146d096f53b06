package consume

import (
	"context"
	"time"

	"github.com/millpond-go/millpond/internal/transport"
)

const (
	// cancelGrace is how long acks are awaited after the subscription's context has
	// ended. It is the Router's default CloseTimeout.
	cancelGrace = 30 * time.Second
	// closeGrace is how long they are awaited after Close.
	closeGrace = 3 * time.Second
	// lossGrace is how long a handler has to notice that its message is gone,
	// before the next session begins beside it.
	lossGrace = 2 * time.Second
	// copyGrace is how much longer than the last handler a copy may take.
	copyGrace = 2500 * time.Millisecond
)

// stages is how a session winds down. It stops doing four things, in this order:
//
//	           on Drain  on a context's end  on Close     on a lost channel
//	taking     at once   at once             at once      at once
//	handling   never     at once             at once      at once
//	awaiting   never     cancelGrace         closeGrace   lossGrace
//	copying    never     + copyGrace         + copyGrace  at once
//
// The session ends, and all four with it, as soon as taking has ended and no
// worker or task has a job.
type stages struct {
	// taking is handing more messages to handlers.
	taking stage
	// handling is the parent of the messages' contexts.
	handling stage
	// awaiting is waiting for handlers to ack.
	awaiting stage
	// copying is storing retries, dead letters and moved messages.
	copying stage
}

// stage is a context that lasts for as long as a session does one thing.
type stage struct {
	context.Context
	end context.CancelCauseFunc
}

func newStage(parent context.Context) stage {
	ctx, end := context.WithCancelCause(parent)
	return stage{Context: ctx, end: end}
}

func (s stage) ended() bool { return s.Err() != nil }

func newStages(subscription context.Context) stages {
	handling := newStage(subscription)
	return stages{taking: newStage(handling), handling: handling, awaiting: newStage(context.Background()), copying: newStage(context.Background())}
}

// advance ends each stage in its time, and calls changed after each. It returns once all
// have ended. channel ends when the session's channel is lost.
func (s *stages) advance(channel context.Context, sub *subscription, changed func()) {
	defer context.AfterFunc(channel, func() {
		s.abandon(context.Cause(channel))
		changed()
	})()

	select {
	case <-sub.group.draining.Done():
		s.taking.end(nil)
	case <-s.taking.Done():
	}
	changed()

	<-s.handling.Done()
	s.waitOutGrace(channel, sub)
	s.awaiting.end(nil)
	changed()

	// Copying ends after a whole copyGrace at neither end of which a handler was in overtime.
	for hadOvertime := false; transport.Sleep(s.copying, copyGrace); hadOvertime = sub.inOvertime() {
		if !hadOvertime && !sub.inOvertime() {
			s.copying.end(nil)
		}
	}
}

// waitOutGrace returns when the shortest grace that applies is over.
func (s *stages) waitOutGrace(channel context.Context, sub *subscription) {
	grace, cancel := context.WithTimeout(s.awaiting, cancelGrace)
	defer cancel()
	var shorter time.Duration
	var sooner <-chan struct{} // A loss during a shutdown needs no grace, since no session follows.
	select {
	case <-sub.group.owner.Context().Done():
		shorter = closeGrace
		sooner = channel.Done()
	case <-channel.Done():
		shorter = lossGrace
		sooner = sub.ctx.Done()
	case <-grace.Done():
	}
	select {
	case <-time.After(shorter):
	case <-sooner:
	case <-grace.Done():
	}
}

// abandon stops all work on messages that can no longer be acked.
func (s *stages) abandon(cause error) {
	s.handling.end(cause)
	s.copying.end(nil)
}
