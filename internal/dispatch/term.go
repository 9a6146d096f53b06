package dispatch

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/observe"
)

const (
	// batchBytes bounds how much of the inbox one step takes.
	batchBytes = 1 << 20
	// proofLasts is how long a dispatcher trusts that it is still in office. After
	// a partition the broker can elect a deposed one again, and tells it nothing.
	proofLasts = 2 * time.Second
	// sizeEvery spaces out the reports of how many keys there are.
	sizeEvery = time.Second
	// shortestAge bounds how often the index is written again.
	shortestAge = 250 * time.Millisecond
)

// term is a candidate's time as dispatcher. It has two goroutines. The first
// steps the machine and sends what a batch causes, while the second commits
// the batch before: it writes the chunk, answers and acks.
type term struct {
	*candidate
	// link carries all of the term's work, so that a deposed dispatcher can do none.
	link     *transport.Link
	ctx      context.Context
	end      context.CancelCauseFunc // ends ctx, and with it both goroutines
	requests *source
	probes   *time.Timer

	began   time.Time
	index   *index
	machine *keyed.Machine
	commits chan commit
	// rescuer is the listener whose queue takes what a policy pushes out of the inbox.
	rescuer *listener
	// changed is set if the keys may have changed since their size was reported.
	changed  bool
	reported observe.Duty
}

// serve returns when the client closes, or with the reason why it cannot go on.
func (t *term) serve(first amqp091.Delivery) (err error) {
	t.began = time.Now()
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

	t.commits = make(chan commit)
	committed := make(chan struct{})
	go func() {
		defer close(committed)
		t.end(t.commitAll())
	}()
	if err := t.stepAll(first); err != nil {
		t.end(err)
	}
	close(t.commits)
	<-committed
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

func (t *term) stepAll(first amqp091.Delivery) error {
	compaction := time.NewTimer(0)
	defer compaction.Stop()
	var sizeDue <-chan time.Time
	err := t.step(t.gather(first))
	for err == nil && t.client.open.Err() == nil {
		if sizeDue == nil && t.changed {
			sizeDue = time.After(sizeEvery)
		}
		compaction.Reset(time.Until(t.machine.NextStep(time.Now())))
		select {
		case <-t.client.open.Done():
		case <-t.ctx.Done():
			err = context.Cause(t.ctx)
		case d, open := <-t.requests.deliveries:
			if !open {
				<-t.ctx.Done()
				return context.Cause(t.ctx)
			}
			err = t.step(t.gather(d))
		case <-compaction.C:
			err = t.step(nil)
		case <-t.probes.C:
			t.listenForExpired()
			err = t.sendProbe(t.ctx, t.link, t.probes)
		case <-sizeDue:
			sizeDue = nil
			t.changed = false
			t.reportSize()
		}
	}
	return err
}

// gather adds to a delivery those that are already waiting.
func (t *term) gather(first amqp091.Delivery) []amqp091.Delivery {
	batch := []amqp091.Delivery{first}
	for size, yielded := len(first.Body), false; size < batchBytes; {
		select {
		case d, open := <-t.requests.deliveries:
			if !open {
				return batch
			}
			batch = append(batch, d)
			size += len(d.Body)
			yielded = false
		default:
			if yielded {
				return batch
			}
			// amqp091 hands its buffer over from a goroutine, one at a time.
			runtime.Gosched()
			yielded = true
		}
	}
	return batch
}

func (t *term) step(batch []amqp091.Delivery) error {
	inputs := make([]keyed.Input, 0, len(batch))
	tags := make([]uint64, len(batch))
	for i, d := range batch {
		tags[i] = d.DeliveryTag
		input, err := keyed.ParseInput(d, t.Inbox, time.Now())
		if err != nil {
			if err := t.setAside(d, err); err != nil {
				return err
			}
		} else if len(input.Items) > 0 {
			inputs = append(inputs, input)
		}
	}
	if len(inputs) > 0 {
		if err := t.proveOffice(); err != nil {
			return err
		}
	}
	now := time.Now()
	out := t.machine.Step(now, inputs)
	t.changed = t.changed || out.Chunk != nil
	if err := t.send(now, out); err != nil {
		return err
	}
	return t.hand(commit{Output: out, tags: tags})
}

// proveOffice keeps a dispatcher from acting on keys that another has changed since.
func (t *term) proveOffice() error {
	if time.Since(t.began)-time.Duration(t.index.provenAt.Load()) < proofLasts {
		return nil
	}
	done := make(chan struct{})
	if err := t.hand(commit{Output: keyed.Output{Chunk: t.machine.Touch(time.Now())}, done: done}); err != nil {
		return err
	}
	select {
	case <-done:
		return nil
	case <-t.ctx.Done():
		return context.Cause(t.ctx)
	}
}

// hand passes a batch to the goroutine that commits.
func (t *term) hand(c commit) error {
	select {
	case t.commits <- c:
		return nil
	case <-t.ctx.Done():
		return context.Cause(t.ctx)
	}
}
