package dispatch

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/transport"
)

// quietYields is how often a sender yields with no new call before it goes on.
const quietYields = 3

// mailbox lets concurrent calls share a message to the inbox. A call that finds
// it idle waits for no one.
type mailbox struct {
	mu        sync.Mutex
	gathering *parcel
	// sending is set while a sender runs. Calls gather until it comes for them.
	sending bool
	posted  atomic.Uint64
}

// parcel is a bundle, and what its callers wait for.
type parcel struct {
	bundle keyed.Bundle
	size   int
	calls  int
	// asked counts the items that will get a result.
	asked int

	stored chan struct{} // closed once err is set
	err    error

	answered chan struct{} // closed once results is set
	results  []keyed.Result
}

func newParcel() *parcel {
	return &parcel{bundle: keyed.Bundle{ID: rand.Uint64()}, stored: make(chan struct{}), answered: make(chan struct{})}
}

// add returns the place of the first item's result in the answer.
func (p *parcel) add(items []*keyed.Item) (place int) {
	place = p.asked
	p.calls++
	p.bundle.Items = append(p.bundle.Items, items...)
	for _, item := range items {
		p.size += item.Size()
		if item.Op.HasResult() {
			p.asked++
		}
	}
	return place
}

func (p *parcel) finish(err error) {
	p.err = err
	close(p.stored)
}

func (p *parcel) awaitStored(ctx context.Context) error {
	select {
	case <-p.stored:
		return p.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// store returns once the broker has confirmed the items, which keep their order.
func (in *inbox) store(ctx context.Context, items []*keyed.Item) error {
	runs := keyed.Split(items, keyed.BundleSize)
	if len(runs) > 1 || items[0].Size() > keyed.BundleSize {
		// These gain nothing by sharing, and the broker's refusal of one would fail others.
		return in.send(ctx, bundles(runs)...)
	}
	p, _ := in.post(items, "")
	return p.awaitStored(ctx)
}

func bundles(runs [][]*keyed.Item) []keyed.Bundle {
	all := make([]keyed.Bundle, len(runs))
	for i, run := range runs {
		all[i] = keyed.Bundle{ID: rand.Uint64(), Items: run}
	}
	return all
}

// post adds items to the next parcel. With replyTo the caller must call
// answers.forget when it has ceased to wait.
func (in *inbox) post(items []*keyed.Item, replyTo string) (p *parcel, place int) {
	m := &in.mailbox
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.gathering == nil {
		m.gathering = newParcel()
	}
	m.posted.Add(1)
	p = m.gathering
	place = p.add(items)
	if replyTo != "" {
		p.bundle.ReplyTo = replyTo
		in.client.answers.expect(p)
	}
	// Two pages in one answer could make it too large.
	isPage := items[0].Op == keyed.Page || items[0].Op == keyed.PageAll
	switch {
	case !m.sending:
		in.startSender()
	case p.size >= keyed.BundleSize, isPage:
		in.sendApart()
	}
	return p, place
}

// sendApart sends the gathering parcel at once, past the sender. It is called with the mailbox locked.
func (in *inbox) sendApart() {
	p := in.mailbox.take()
	if !in.client.spawn(func() { p.finish(in.send(in.client.work, p.bundle)) }) {
		p.finish(transport.ErrClosed)
	}
}

// startSender is called with the mailbox locked.
func (in *inbox) startSender() {
	m := &in.mailbox
	p := m.take()
	m.sending = in.client.spawn(func() { in.sendInTurn(p) })
	if !m.sending {
		p.finish(transport.ErrClosed)
	}
}

// sendInTurn sends p, and then each parcel that has gathered meanwhile.
func (in *inbox) sendInTurn(p *parcel) {
	m := &in.mailbox
	for p != nil {
		began := time.Now()
		err := in.send(in.client.work, p.bundle)
		p.finish(err)
		if err == nil && p.calls > 1 {
			m.awaitRegulars(time.Since(began))
		}

		m.mu.Lock()
		p = m.take()
		if p != nil && errors.Is(err, transport.ErrTimeout) {
			p.finish(err) // Its callers have waited on the same silent broker.
			p = nil
		}
		m.sending = p != nil
		m.mu.Unlock()
	}
}

// awaitRegulars lets the callers that were just answered call again. They would
// otherwise miss the next parcel by microseconds, and wait for two confirms each.
// It yields, since a timer would take a millisecond.
func (m *mailbox) awaitRegulars(atMost time.Duration) {
	deadline := time.Now().Add(atMost)
	for quiet := 0; quiet < quietYields && time.Now().Before(deadline); {
		before := m.posted.Load()
		runtime.Gosched()
		quiet++
		if m.posted.Load() != before {
			quiet = 0
		}
	}
}

// take is called with the mailbox locked.
func (m *mailbox) take() *parcel {
	p := m.gathering
	m.gathering = nil
	return p
}
