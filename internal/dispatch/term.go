package dispatch

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/observe"
)

const (
	// shortestAge bounds how often the index is written again.
	shortestAge = 250 * time.Millisecond
)

// term is a candidate's time as dispatcher. Three goroutines work on a batch
// each. The first applies the inbox to the machine and answers, the second sends
// what a batch causes, and the third commits one: it writes the chunk and acks.
// A batch grows for as long as the second is busy.
type term struct {
	*candidate
	// link carries all of the term's work, so that a deposed dispatcher can do none.
	link     *transport.Link
	ctx      context.Context
	end      context.CancelCauseFunc // ends ctx, and with it the goroutines
	requests *source
	probes   *time.Timer

	began   time.Time
	index   *index
	machine *keyed.Machine
	// gathering is the batch that the first goroutine has.
	gathering batch
	// senderIdle has a token while toSend will take a batch at once.
	senderIdle       chan struct{}
	toSend, toCommit chan batch
	// doubts counts the uncommitted batches for which answers must wait.
	doubts atomic.Int32
	// rescuer is the listener whose queue takes what a policy pushes out of the inbox.
	rescuer *listener
	// changed is set if the keys may have changed since their size was reported.
	changed  bool
	reported observe.Duty
}

// serve returns when the client closes, or with the reason why it cannot go on.
func (t *term) serve(first amqp091.Delivery) (err error) {
	t.index, err = t.openIndex()
	if err != nil {
		return err
	}
	defer t.index.close()
	config := t.client.config
	restored, err := t.index.load(keyed.Config{Waiter: config.Ladder, Limits: t.limits, Random: rand.Uint64, Name: t.client.name, WithEvents: config.WithEvents})
	if err != nil {
		return err
	}
	if restored.Damage != nil {
		t.client.report(t.Index(), restored.Damage)
	}
	if slices.Max(restored.Seqs) == 0 {
		t.limits = keyed.DefaultLimits // What looked like a timeout was a deletion.
	}
	t.machine = restored.Machine
	config.Logger.Info("Dispatching keyed messages", watermill.LogFields{"queue": t.Name()})
	t.reportSize()
	defer t.reportDuty(observe.Duty{})

	t.listenForExpired()

	var stages sync.WaitGroup
	stages.Go(func() {
		defer close(t.toCommit)
		if err := t.sendAll(); err != nil {
			t.end(err)
		}
	})
	stages.Go(func() { t.end(t.commitAll()) })
	if err := t.applyAll(first); err != nil {
		t.end(err)
	}
	close(t.toSend)
	stages.Wait()
	err = context.Cause(t.ctx)
	t.learnTimeout(err)
	return err
}

// learnTimeout makes the next term compact sooner, if the broker would not wait.
// A client cannot ask what the consumer timeout is.
func (t *term) learnTimeout(err error) {
	timedOut := transport.Code(err) == amqp091.PreconditionFailed && strings.Contains(err.Error(), "timed out")
	if timedOut || errors.Is(err, errCancelled) && t.link.AtLeast(4, 3) {
		t.limits.MaxAge = max(min(t.limits.MaxAge, t.index.heldFor())/3, shortestAge)
	}
}

func (t *term) reportSize() {
	keys, schedules := t.machine.Size()
	t.reportDuty(observe.Duty{Active: true, Keys: keys, Schedules: schedules})
}

func (t *term) reportDuty(duty observe.Duty) {
	if duty != t.reported {
		t.client.config.Hooks.Dispatcher(observe.Dispatcher{Inbox: t.Name(), Duty: duty, Previous: t.reported})
		t.reported = duty
	}
}

// lost returns the reason for a consumer's end, which its source is about to give.
func (t *term) lost() error {
	<-t.ctx.Done()
	return context.Cause(t.ctx)
}
