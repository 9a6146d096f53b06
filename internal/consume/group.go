package consume

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond/internal/background"
	"github.com/millpond-go/millpond/internal/transport"
)

// ErrDraining marks a subscriber that takes no more messages.
var ErrDraining = errors.New("the subscriber is draining, and takes no more messages")

// Group is the subscriptions of one subscriber. It owns a goroutine for each.
type Group struct {
	// owner is the subscriber's. Its end ends every subscription, and it waits for them.
	owner *background.Group
	// The end of draining only stops their taking of messages.
	draining      context.Context
	drain         context.CancelFunc
	subscriptions subscriptionSet
}

// NewGroup returns a group whose subscriptions run in owner.
func NewGroup(owner *background.Group) *Group {
	draining, drain := context.WithCancel(context.Background())
	return &Group{owner: owner, draining: draining, drain: drain}
}

// Subscribe consumes a queue until ctx or the group ends. setUp bounds the call itself.
func (g *Group) Subscribe(ctx, setUp context.Context, config Config) (<-chan *message.Message, error) {
	if !g.owner.Enter() {
		return nil, transport.ErrClosed
	}
	if g.draining.Err() != nil {
		g.owner.Done()
		return nil, ErrDraining
	}
	ctx, cancel := context.WithCancel(ctx)
	sub := newSubscription(ctx, g, config)
	first, err := openSession(setUp, sub)
	if err != nil {
		cancel()
		g.owner.Done()
		return nil, err
	}
	g.subscriptions.Store(sub, nil)
	process.subscriptions.Store(sub, nil)
	go func() {
		defer g.owner.Done()
		defer context.AfterFunc(g.owner.Context(), cancel)()
		sub.run(first)
		// A Router closes its publisher when this channel closes, so a drain leaves it open.
		<-ctx.Done()
		process.subscriptions.Delete(sub)
		g.subscriptions.Delete(sub)
		close(sub.out)
	}()
	return sub.out, nil
}

// Ready says which subscriptions are not consuming, and why.
func (g *Group) Ready() error {
	if g.draining.Err() != nil {
		return ErrDraining
	}
	var errs []error
	for _, sub := range g.subscriptions.list() {
		errs = append(errs, sub.ready())
	}
	return errors.Join(errs...)
}

// Drain stops the taking of messages, and waits until those in hand are settled.
func (g *Group) Drain(ctx context.Context) error {
	g.drain()
	for _, sub := range g.subscriptions.list() {
		select {
		case <-sub.idle:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// Close calls shut, which must close the owner, and so waits for the subscriptions. It
// returns with shut, or after closeGrace if handlers are still at work: a Router
// waits for those by itself, and any other caller must not hang on them.
func (g *Group) Close(shut func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		shut()
	}()
	awaitWhile(done, func() bool { return !slices.ContainsFunc(g.subscriptions.list(), (*subscription).inOvertime) })
}

// awaitWhile returns when done is closed, or once closeGrace is over and keepWaiting is false.
func awaitWhile(done <-chan struct{}, keepWaiting func() bool) {
	const pollEvery = 100 * time.Millisecond
	for wait := closeGrace + pollEvery; ; wait = pollEvery {
		select {
		case <-done:
			return
		case <-time.After(wait):
		}
		if !keepWaiting() {
			return
		}
	}
}

// subscriptionSet has running subscriptions as its keys.
type subscriptionSet struct{ sync.Map }

func (s *subscriptionSet) list() (all []*subscription) {
	for sub := range s.Range {
		all = append(all, sub.(*subscription))
	}
	return all
}
