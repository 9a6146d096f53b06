package consume

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

// Under some rules a key's messages take turns, and its dispatcher releases the next
// only when it hears that the last is done. For such a message a session:
//
//   - asks before it starts one, unless that is fresh from the dispatcher;
//   - keeps saying that it holds it, so that its key is not taken for abandoned;
//   - hands every copy of it back to the dispatcher, where it keeps its place;
//   - says that it is done, and has that confirmed, before it settles it for good.

// Dispatchers is a subscription's way to the dispatcher of its queue.
type Dispatchers interface {
	// Store returns once the broker has confirmed the requests.
	Store(ctx context.Context, to plan.Destination, requests []keyed.Item) error
	Ask(to plan.Destination) keyed.Asker
}

// turn is what a job must tell the dispatcher.
type turn struct {
	wire.Turn
	wire.Entry
	// ackedEarly is set if the message was acked before its handler failed.
	ackedEarly atomic.Bool
}

// turnOf returns nil unless a delivery takes turns in this very queue.
func turnOf(j *job) *turn {
	queue := j.session.config.Back.Key
	if !rule.TakesTurns(j.record.Entry.Rule) || j.delivery.Exchange != "" || j.delivery.RoutingKey != queue {
		return nil
	}
	return &turn{Turn: j.record.Turn, Entry: j.record.Entry}
}

func (t *turn) call(op keyed.Op) *keyed.Call {
	return &keyed.Call{Op: op, Topic: t.Topic, Key: t.Key, ID: t.ID, Time: int64(t.Index)}
}

// workQueue is the destination to which the messages that take turns are published.
func (s *session) workQueue() plan.Destination {
	return plan.Destination{Mode: plan.Hold, Key: s.config.Back.Key}
}

func (s *session) tellDispatcher(ctx context.Context, requests ...keyed.Item) error {
	return s.config.Dispatchers.Store(ctx, s.workQueue(), requests)
}

// claimTurn asks the dispatcher whether a handler may start the message, unless the message
// carries a grant that has not expired. If it may not, o is what to do with it. A duplicate of a
// settled message is acked, and one with no place in its key's line, such as a requeued dead
// letter, is handed back to join it.
func (j *job) claimTurn() (o outcome, mayStart bool) {
	s := j.session
	if !j.repeated && time.Since(time.UnixMilli(j.turn.Granted)) < keyed.GrantLasts {
		return unhandled, true
	}
	o = j.keepTrying(func(ctx context.Context) (outcome, error) {
		result := keyed.Result{Refusal: keyed.NoTurn}
		if j.turn.ID != 0 {
			var err error
			result, err = s.config.Dispatchers.Ask(s.workQueue())(ctx, *j.turn.call(keyed.Claim))
			if err != nil {
				return unhandled, err
			}
		}
		switch {
		case result.Found:
			mayStart = true
			return unhandled, nil
		case result.Refusal == keyed.NoTurn:
			return copied, j.handBack(ctx, j.copy(j.record, 0))
		case result.Refusal != 0:
			return unhandled, keyed.ErrNoDispatcher
		}
		return copied, nil // Another copy of it has been settled.
	})
	return o, mayStart
}

// handBack gives the dispatcher a copy of the message, to release when its wait is over and it is its turn.
func (j *job) handBack(ctx context.Context, m backend.Message) error {
	s := j.session
	request := keyed.NewPass(wire.Fit(m.Publishing, s.traits.Frame), s.workQueue(), time.Now(), m.Wait)
	request.Op = keyed.Return
	request.ID = keyed.NewID()
	request.Topic = j.turn.Topic
	request.Key = j.turn.Key
	request.Rule = j.turn.Rule
	if uuid := j.uuid(); len(uuid) <= plan.MaxName {
		request.UUID = uuid
	}
	// An ack has ended its turn, so the copy must join the line anew.
	if !j.turn.ackedEarly.Load() {
		request.Turn = wire.Turn{ID: j.turn.ID, Index: j.turn.Index}
	}
	return s.tellDispatcher(ctx, request)
}

// endTurn starts a task that tells the dispatcher that a job is done, if o is final and the job
// takes turns. The task then settles the job with o again.
func (s *session) endTurn(j *job, o outcome) (started bool) {
	isFinal := o == handled || o == deadLettered || o == discarded
	if !isFinal || j.turn == nil || j.turn.ID == 0 || j.turnEnded {
		return false
	}
	s.startTask(j, func() outcome {
		told := j.keepTrying(func(ctx context.Context) (outcome, error) { return o, s.tellDispatcher(ctx, j.turn.call(keyed.Done)) })
		j.turnEnded = told == o
		return told
	})
	return true
}

// touchTurns keeps telling the dispatcher which of its messages the session holds, until
// there are none or the session ends.
func (s *session) touchTurns() {
	ctx := s.helpers.Context()
	for transport.Sleep(ctx, keyed.TouchEvery) {
		touches := s.nextTouches()
		if len(touches) == 0 {
			return
		}
		_ = s.tellDispatcher(ctx, touches...) // The next Touch may succeed. A lasting failure is reported by endTurn.
	}
}

// nextTouches has a Touch for each held message that takes turns. If there is none, the
// next such message starts touchTurns again.
func (s *session) nextTouches() (touches []keyed.Item) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, j := range s.held {
		if j.turn != nil && j.turn.ID != 0 {
			touches = append(touches, j.turn.call(keyed.Touch))
		}
	}
	s.touching = len(touches) > 0
	return touches
}
