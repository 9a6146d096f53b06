package admin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/millpond-go/millpond/internal/backend/plugin"
	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// lookupsAtOnce keeps a survey quick over a slow network, and light on the broker.
const lookupsAtOnce = 8

// survey is what is on a vhost.
type survey struct {
	prefix plan.Prefix
	link   *transport.Link
	// blind says why the management API could not be read. The survey then
	// holds only the names that could be guessed, and no settings or bindings.
	blind     error
	queues    map[string]*queueInfo
	exchanges map[string]plan.Object
	bindings  []plan.Object
	// bound holds each binding's identity, and fed the name of each bound queue.
	bound, fed map[string]bool
}

// survey reads the vhost. guesses are more objects to look for if it is blind.
func (c *Client) survey(ctx context.Context, guesses ...plan.Object) (*survey, error) {
	link, err := c.link(ctx)
	if err != nil {
		return nil, err
	}
	s := &survey{
		prefix: c.prefix, link: link, queues: map[string]*queueInfo{}, exchanges: map[string]plan.Object{},
		bound: map[string]bool{}, fed: map[string]bool{},
	}
	if err := s.list(ctx, c.api); err != nil {
		s.blind = fmt.Errorf("%w: %w", ErrNoManagement, err)
		return s, s.guess(ctx, guesses)
	}
	return s, s.recount(ctx)
}

func (s *survey) list(ctx context.Context, api *management) error {
	parked := plan.Object{Kind: plan.Queue, Name: s.prefix.Parked()}
	before := declare.Verify(ctx, s.link, parked)
	queues, err := api.queues(ctx)
	if err != nil {
		return err
	}
	// The default port may belong to another broker on the same host.
	listed := slices.ContainsFunc(queues, func(q queueInfo) bool { return q.Name == parked.Name })
	contradicts := func(lookup error) bool {
		return listed && errors.Is(lookup, transport.ErrMissing) || !listed && lookup == nil
	}
	if contradicts(before) && contradicts(declare.Verify(ctx, s.link, parked)) {
		return fmt.Errorf("%s lists other queues than the broker has; is it another broker's?", api.endpoint)
	}
	exchanges, err := api.client(ctx).ListExchangesIn(api.vhost)
	if err != nil {
		return err
	}
	if s.bindings, err = api.bindings(ctx); err != nil {
		return err
	}
	for i, q := range queues {
		s.queues[q.Name] = &queues[i]
	}
	for _, e := range exchanges {
		s.exchanges[e.Name] = plan.Object{
			Kind: plan.Exchange, Name: e.Name, Type: e.Type,
			Transient: !e.Durable, AutoDelete: bool(e.AutoDelete), Internal: e.Internal, Arguments: e.Arguments,
		}
	}
	for _, b := range s.bindings {
		s.bound[b.String()] = true
		s.fed[b.Name] = s.fed[b.Name] || !b.ToExchange
	}
	return nil
}

// recount replaces the API's stale counts with live ones, where the user may ask.
func (s *survey) recount(ctx context.Context) error {
	var group errgroup.Group
	group.SetLimit(lookupsAtOnce)
	for _, q := range s.queues {
		if (s.owns(q.Name) || plan.IsDead(q.Name)) && hasMajority(q) {
			group.Go(func() error {
				ready, err := s.link.Depth(ctx, q.Name)
				if err == nil {
					q.MessagesReady = ready
				}
				return unlessRefused(err)
			})
		}
	}
	return group.Wait()
}

// guess asks for each name that a ladder can have. Lanes have no such list.
func (s *survey) guess(ctx context.Context, more []plan.Object) error {
	candidates := append(slices.Clone(more), plugin.Exchange(s.prefix))
	for _, temporary := range []bool{false, true} {
		back, _ := s.prefix.WayBack(plan.Back("", temporary))
		candidates = append(candidates, back)
	}
	for _, rung := range allRungs() {
		candidates = append(candidates, s.prefix.HopObjects(plan.Hop{Rung: rung})...)
	}
	var (
		group errgroup.Group
		mu    sync.Mutex
	)
	group.SetLimit(lookupsAtOnce)
	for _, o := range plan.Unique(candidates) {
		group.Go(func() (err error) {
			q := &queueInfo{}
			if q.Name = o.Name; o.Kind == plan.Queue {
				q.MessagesReady, err = s.link.Depth(ctx, o.Name)
			} else {
				err = declare.Verify(ctx, s.link, o)
			}
			mu.Lock()
			defer mu.Unlock()
			switch {
			case errors.Is(err, transport.ErrMissing):
			case err != nil:
				return err
			case o.Kind == plan.Queue:
				s.queues[o.Name] = q
			case o.Kind == plan.Exchange:
				s.exchanges[o.Name] = o
			}
			return nil
		})
	}
	return group.Wait()
}

// unlessRefused drops an error by which the broker refused one request.
func unlessRefused(err error) error {
	if transport.Code(err) != 0 && !errors.Is(err, transport.ErrNotConnected) {
		return nil
	}
	return err
}

func allRungs() []plan.Rung {
	var rungs []plan.Rung
	for _, rung := range plan.Rungs(false) {
		rungs = append(rungs, rung, plan.Rung{Level: rung.Level, Digit: rung.Digit, Urgent: true})
	}
	return rungs
}

func hasMajority(q *queueInfo) bool { return len(q.Members) == 0 || 2*len(q.Online) > len(q.Members) }

// owns is true of the ladder's own names. Dead letters are never the ladder's.
func (s *survey) owns(name string) bool {
	return strings.HasPrefix(name, s.prefix.Root()) && !plan.IsDead(name)
}

// queuesWhere lists queues by name.
func (s *survey) queuesWhere(match func(name string) bool) []*queueInfo {
	var queues []*queueInfo
	for _, name := range slices.Sorted(maps.Keys(s.queues)) {
		if match(name) {
			queues = append(queues, s.queues[name])
		}
	}
	return queues
}

// find returns the queue or exchange of o's name.
func (s *survey) find(o plan.Object) (plan.Object, bool) {
	if o.Kind == plan.Exchange {
		found, exists := s.exchanges[o.Name]
		return found, exists
	}
	q, exists := s.queues[o.Name]
	if !exists {
		return plan.Object{}, false
	}
	return plan.Object{
		Kind: plan.Queue, Name: q.Name, Transient: !q.Durable, AutoDelete: bool(q.AutoDelete), Arguments: amqp091.Table(q.Arguments),
	}, true
}

// lacks is false of a binding that a blind survey cannot see.
func (s *survey) lacks(o plan.Object) bool {
	if o.Kind == plan.Binding {
		return s.blind == nil && !s.bound[o.String()]
	}
	_, exists := s.find(o)
	return !exists
}

func (s *survey) parked() int {
	if q := s.queues[s.prefix.Parked()]; q != nil {
		return q.MessagesReady
	}
	return 0
}

// unseen says that a blind survey missed these things, and why.
func (s *survey) unseen(what string) []string {
	if s.blind == nil {
		return []string{}
	}
	return []string{what + ": " + s.blind.Error()}
}
