package dispatch

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/transport"
)

// maxUnderWay is how many bundles may await their confirms before calls start
// to gather in the next one.
const maxUnderWay = 1

// mailbox lets concurrent calls share a message to the inbox. A call that finds
// it idle waits for no one.
type mailbox struct {
	mu        sync.Mutex
	gathering *parcel
	underWay  int
}

// parcel is a bundle, and what its callers wait for.
type parcel struct {
	bundle keyed.Bundle
	size   int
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
func (p *parcel) add(items []keyed.Item) (place int) {
	place = p.asked
	p.bundle.Items = append(p.bundle.Items, items...)
	for i := range items {
		p.size += items[i].Size()
		if items[i].Op.HasResult() {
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
func (in *inbox) store(ctx context.Context, items []keyed.Item) error {
	runs := keyed.Split(items, keyed.BundleSize)
	if len(runs) > 1 || items[0].Size() > keyed.BundleSize {
		// These gain nothing by sharing, and the broker's refusal of one would fail others.
		return in.send(ctx, bundles(runs)...)
	}
	p, _ := in.post(items, "")
	return p.awaitStored(ctx)
}

func bundles(runs [][]keyed.Item) []keyed.Bundle {
	all := make([]keyed.Bundle, len(runs))
	for i, run := range runs {
		all[i] = keyed.Bundle{ID: rand.Uint64(), Items: run}
	}
	return all
}

// post adds items to the next parcel. With replyTo the caller must call
// answers.forget when it has ceased to wait.
func (in *inbox) post(items []keyed.Item, replyTo string) (p *parcel, place int) {
	m := &in.mailbox
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.gathering == nil {
		m.gathering = newParcel()
	}
	p = m.gathering
	place = p.add(items)
	if replyTo != "" {
		p.bundle.ReplyTo = replyTo
		in.client.answers.expect(p)
	}
	// Two pages in one answer could make it too large.
	isPage := items[0].Op == keyed.Page || items[0].Op == keyed.PageAll
	if m.underWay < maxUnderWay || p.size >= keyed.BundleSize || isPage {
		in.sendGathered()
	}
	return p, place
}

// sendGathered is called with the mailbox locked.
func (in *inbox) sendGathered() {
	m := &in.mailbox
	p := m.gathering
	m.gathering = nil
	started := in.client.spawn(func() {
		err := in.send(in.client.work, p.bundle)
		p.finish(err)
		in.sent(err)
	})
	if started {
		m.underWay++
	} else {
		p.finish(transport.ErrClosed)
	}
}

func (in *inbox) sent(err error) {
	m := &in.mailbox
	m.mu.Lock()
	defer m.mu.Unlock()
	m.underWay--
	switch {
	case m.gathering == nil:
	case errors.Is(err, transport.ErrTimeout):
		// Its callers have waited on the same silent broker.
		m.gathering.finish(err)
		m.gathering = nil
	case m.underWay < maxUnderWay:
		in.sendGathered()
	}
}
