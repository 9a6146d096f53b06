package dispatch

import (
	"cmp"
	"context"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

const (
	// maxOutlets bounds the channels on which a client's dispatchers publish at once.
	maxOutlets = 32
	// outletWindow bounds an outlet's unconfirmed messages. amqp091 scans them all for each confirm.
	outletWindow = 1024
)

// outlet is a publishing channel that learns the fate of each message. The
// transport's Send fails a whole call for one.
type outlet struct {
	link   *transport.Link
	ch     *amqp091.Channel
	opened time.Time
	// returns has room for a whole window, so the connection never waits for it.
	returns chan amqp091.Return
	closed  chan *amqp091.Error
}

// outlets is a pool of them.
type outlets struct {
	places chan struct{}
	mu     sync.Mutex
	idle   []*outlet
}

func newOutlets() outlets { return outlets{places: make(chan struct{}, maxOutlets)} }

// publish returns a verdict for each release. If the broker closes the channel,
// it returns the reason too, and what was not confirmed counts as having no queue.
func (c *Client) publish(ctx context.Context, link *transport.Link, releases []keyed.Release) ([]keyed.Verdict, error) {
	select {
	case c.outlets.places <- struct{}{}:
		defer func() { <-c.outlets.places }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	o, err := c.outlets.take(ctx, link)
	if err != nil {
		return nil, err
	}
	verdicts := make([]keyed.Verdict, len(releases))
	for i := range verdicts {
		verdicts[i] = keyed.NoQueue
	}
	for start := 0; start < len(releases) && err == nil; start += outletWindow {
		end := min(start+outletWindow, len(releases))
		err = link.Call(ctx, func() error { return o.publish(c.config.Prefix, releases[start:end], verdicts[start:end]) })
	}
	if err != nil && transport.Code(err) == 0 {
		o.close()
		return nil, err // The call may still be writing the verdicts.
	}
	rejected := slices.Contains(verdicts, keyed.Full)
	// A full quorum queue marks a channel, and never clears the mark if its limit is then removed.
	if err != nil || rejected && time.Since(o.opened) > time.Second {
		o.close()
	} else {
		c.outlets.put(o)
	}
	return verdicts, err
}

func (p *outlets) take(ctx context.Context, link *transport.Link) (*outlet, error) {
	p.mu.Lock()
	for len(p.idle) > 0 {
		o := p.idle[len(p.idle)-1]
		p.idle = p.idle[:len(p.idle)-1]
		if o.link == link && !o.ch.IsClosed() {
			p.mu.Unlock()
			return o, nil
		}
	}
	p.mu.Unlock()
	ch, err := link.Open(ctx, func(ch *amqp091.Channel) error { return ch.Confirm(false) })
	if err != nil {
		return nil, err
	}
	return &outlet{
		link: link, ch: ch, opened: time.Now(),
		returns: ch.NotifyReturn(make(chan amqp091.Return, outletWindow)), closed: ch.NotifyClose(make(chan *amqp091.Error, 1)),
	}, nil
}

func (p *outlets) put(o *outlet) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, o)
}

// close is called once no outlet is in use.
func (p *outlets) close() {
	var all sync.WaitGroup
	for _, o := range p.idle {
		all.Go(o.close)
	}
	all.Wait()
}

func (o *outlet) close() { o.link.Finish(o.ch, func() {}) }

// fingerprint finds a returned message again, since a return has no number.
// Messages that it cannot tell apart are all taken as returned.
type fingerprint struct {
	exchange, key string
	body          uint64
}

var fingerprintSeed = maphash.MakeSeed()

func (o *outlet) publish(prefix plan.Prefix, releases []keyed.Release, verdicts []keyed.Verdict) error {
	confirms := make([]*amqp091.DeferredConfirmation, 0, len(releases))
	var failure error
	for i := range releases {
		r := &releases[i]
		exchange, key := prefix.Address(r.To)
		mandatory := r.To.Mode != plan.Discard && r.To.Mode != plan.Filter
		confirm, err := o.ch.PublishWithDeferredConfirm(exchange, key, mandatory, false, r.Publishing)
		if err != nil {
			failure = err
			break
		}
		confirms = append(confirms, confirm)
	}
	for _, confirm := range confirms {
		confirm.Wait()
	}
	closed := o.ch.IsClosed()

	// A return comes before its confirm, so all are here by now.
	returned := map[fingerprint]bool{}
	for len(o.returns) > 0 {
		r := <-o.returns
		returned[fingerprint{r.Exchange, r.RoutingKey, maphash.Bytes(fingerprintSeed, r.Body)}] = true
	}
	for i, confirm := range confirms {
		exchange, key := prefix.Address(releases[i].To)
		switch {
		case len(returned) > 0 && returned[fingerprint{exchange, key, maphash.Bytes(fingerprintSeed, releases[i].Body)}]:
		case confirm.Acked():
			verdicts[i] = keyed.Taken
		case !closed:
			verdicts[i] = keyed.Full
		}
	}
	if closed {
		return cmp.Or(<-o.closed, amqp091.ErrClosed)
	}
	return failure
}
