package consume

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
)

// ErrDraining marks a subscriber that takes no more messages.
var ErrDraining = errors.New("the subscriber is draining, and takes no more messages")

// everyone is the subscriptions of this process, for [AwaitHandlers].
var everyone = newRegister()

// register is a set of running subscriptions.
type register struct {
	mu      sync.Mutex
	members map[*Subscription]bool
}

func newRegister() *register { return &register{members: map[*Subscription]bool{}} }

func (r *register) add(sub *Subscription) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.members[sub] = true
}

func (r *register) remove(sub *Subscription) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.members, sub)
}

func (r *register) list() []*Subscription {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.members))
}

// Group is the subscriptions of one subscriber.
type Group struct {
	// open ends every subscription. draining only ends their taking of messages.
	open     context.Context
	draining context.Context
	drain    context.CancelFunc
	running  *register
}

// NewGroup returns a group whose subscriptions end with open.
func NewGroup(open context.Context) *Group {
	draining, drain := context.WithCancel(context.Background())
	return &Group{open: open, draining: draining, drain: drain, running: newRegister()}
}

// Subscribe consumes a queue until ctx or the group ends. setUp bounds the call
// itself. ended is called once nothing of the subscription is left, also if it fails.
func (g *Group) Subscribe(ctx, setUp context.Context, config Config, ended func()) (<-chan *message.Message, error) {
	if g.draining.Err() != nil {
		ended()
		return nil, ErrDraining
	}
	sub, release := newSubscription(ctx, g.open, g.draining, config)
	first, err := sub.open(setUp, false)
	if err != nil {
		release()
		ended()
		return nil, err
	}
	g.running.add(sub)
	everyone.add(sub)
	go func() {
		defer ended()
		sub.run(first)
		// A Router closes its publisher when this channel closes, so a drain leaves it open.
		<-sub.running.Done()
		everyone.remove(sub)
		g.running.remove(sub)
		release()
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
	for _, sub := range g.running.list() {
		errs = append(errs, sub.ready())
	}
	return errors.Join(errs...)
}

// Drain stops the taking of messages, and waits until those in hand are settled.
func (g *Group) Drain(ctx context.Context) error {
	g.drain()
	for _, sub := range g.running.list() {
		select {
		case <-sub.idle:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// Close calls shut, which ends the group and waits for its subscriptions. It
// returns with shut, or after the grace if handlers are still at work: a Router
// waits for those by itself, and any other caller must not hang on them.
func (g *Group) Close(shut func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		shut()
	}()
	awaitWhile(done, func() bool { return !slices.ContainsFunc(g.running.list(), (*Subscription).inOvertime) })
}

func (sub *Subscription) inOvertime() bool { return sub.overtime.Load() > 0 }

// awaitWhile waits for done through the grace, and then for as long as patient says.
func awaitWhile(done <-chan struct{}, patient func() bool) {
	const glimpse = 100 * time.Millisecond
	for wait := closeGrace + glimpse; ; wait = glimpse {
		select {
		case <-done:
			return
		case <-time.After(wait):
		}
		if !patient() {
			return
		}
	}
}

// AwaitHandlers waits, for 30 s at most, until the subscriptions to this broker
// that are ending have settled their work in hand.
//
// A Router closes a publisher as soon as one handler that uses it has stopped.
// The others would then fail to publish the output of work that succeeded.
func AwaitHandlers(broker string) {
	deadline := time.Now().Add(cancelGrace)
	var all sync.WaitGroup
	for _, sub := range everyone.list() {
		if sub.config.Broker == broker && sub.running.Err() != nil {
			all.Go(func() { awaitWhile(sub.idle, func() bool { return sub.inOvertime() && time.Now().Before(deadline) }) })
		}
	}
	all.Wait()
}
