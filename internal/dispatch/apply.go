package dispatch

import (
	"context"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/keyed"
)

const (
	// batchBytes bounds how much of the inbox one batch takes.
	batchBytes = 1 << 20
	// batchTags is the most messages that a batch waits for. Three are under way at
	// once, and must not use the prefetch up.
	batchTags = keyed.Prefetch / 4
	// proofLasts is how long a dispatcher trusts that it is still in office. After
	// a partition the broker can elect a deposed one again, and tells it nothing.
	proofLasts = 2 * time.Second
	// sizeEvery spaces out the reports of how many keys there are.
	sizeEvery = time.Second
)

// batch is messages of the inbox that are sent and committed together.
type batch struct {
	tags  []uint64
	bytes int
	// doubt is set if the batch counts in its term's doubts.
	doubt       bool
	heldAnswers []keyed.Answer

	keyed.Output
	flushed time.Time
	// committed, if not nil, is closed once it is.
	committed chan struct{}
}

// applyAll returns nil once the client is closing and the last batch is handed on.
func (t *term) applyAll(first amqp091.Delivery) error {
	flushDue := time.NewTimer(0)
	defer flushDue.Stop()
	var sizeDue <-chan time.Time
	err := t.apply(first)
	for err == nil {
		if sizeDue == nil && t.changed {
			sizeDue = time.After(sizeEvery)
		}
		// A nil channel leaves its case out.
		deliveries := t.requests.deliveries
		if t.batchIsFull() {
			deliveries = nil
		}
		senderIdle := t.senderIdle
		if wait := t.untilFlush(); wait > 0 {
			flushDue.Reset(wait)
			senderIdle = nil
		}

		select {
		case <-t.client.open.Done():
			return t.handOn(t.machine.Flush)
		case <-t.ctx.Done():
			err = context.Cause(t.ctx)
		case d, open := <-deliveries:
			if !open {
				return t.lost()
			}
			err = t.apply(d)
		case <-senderIdle:
			t.flush(t.machine.Flush)
		case <-flushDue.C:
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

func (t *term) batchIsFull() bool { return t.gathering.bytes >= batchBytes || t.machine.Full() }

// untilFlush is how long the batch may go on gathering, even if the sender is idle.
func (t *term) untilFlush() time.Duration {
	b := &t.gathering
	switch {
	case len(b.tags) == 0:
		return time.Until(t.machine.NextFlush(time.Now()))
	case len(b.tags) >= batchTags, t.batchIsFull(), b.doubt, len(b.heldAnswers) > 0:
		return 0
	}
	return time.Until(t.machine.FlushBy())
}

func (t *term) apply(d amqp091.Delivery) error {
	input, err := keyed.ParseInput(d, t.Inbox, time.Now())
	switch {
	case err != nil:
		err = t.setAside(d, err)
	case len(input.Items) > 0:
		err = t.applyInput(input)
	}
	t.gathering.tags = append(t.gathering.tags, d.DeliveryTag)
	t.gathering.bytes += len(d.Body)
	return err
}

func (t *term) applyInput(input keyed.Input) error {
	if err := t.proveOffice(); err != nil {
		return err
	}
	answers, doubt := t.machine.Apply(time.Now(), []keyed.Input{input})
	if doubt && !t.gathering.doubt {
		t.gathering.doubt = true
		t.doubts.Add(1)
	}
	if t.doubts.Load() > 0 {
		t.gathering.heldAnswers = append(t.gathering.heldAnswers, answers...)
		return nil
	}
	return t.answer(answers)
}

// proveOffice keeps a dispatcher from acting on keys that another has changed since.
func (t *term) proveOffice() error {
	if time.Since(t.began)-time.Duration(t.index.provenAt.Load()) < proofLasts {
		return nil
	}
	committed := make(chan struct{})
	t.gathering.committed = committed
	if err := t.handOn(t.machine.Touch); err != nil {
		return err
	}
	select {
	case <-committed:
		return nil
	case <-t.ctx.Done():
		return context.Cause(t.ctx)
	}
}

// handOn waits for the sender, and gives it the batch.
func (t *term) handOn(output func(time.Time) keyed.Output) error {
	select {
	case <-t.senderIdle:
		t.flush(output)
		return nil
	case <-t.ctx.Done():
		return context.Cause(t.ctx)
	}
}

// flush gives the batch to a sender that is idle.
func (t *term) flush(output func(time.Time) keyed.Output) {
	b := t.gathering
	t.gathering = batch{}
	b.flushed = time.Now()
	b.Output = output(b.flushed)
	t.changed = t.changed || b.Chunk != nil
	t.toSend <- b
}
