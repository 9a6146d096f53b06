package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// lookupsAtOnce keeps a survey quick over a slow network, and light on the broker.
const lookupsAtOnce = 8

// survey is a snapshot of a vhost's queues, exchanges and bindings, from which one
// call works. The management API lists them, and AMQP gives live counts. It belongs
// to the goroutine of that call, and borrows the client's link.
type survey struct {
	prefix plan.Prefix
	link   *transport.Link
	// apiErr says why the management API could not be read. The survey then
	// holds only the names that could be guessed, and no settings or bindings.
	apiErr error
	// noStatistics is true if the API has names and settings, but no held messages.
	noStatistics bool

	queues    map[string]*queueInfo
	exchanges map[string]plan.Object
	bindings  []plan.Object
	// hasBinding holds each binding's identity, and reachable the name of each
	// queue to which a binding can bring messages.
	hasBinding map[string]bool
	reachable  map[string]bool
	// owners is the cache of ownerOf.
	owners map[plan.Inbox]plan.Destination
}

// survey reads the vhost, with live counts for millpond's queues and for dead
// letters. guesses are more objects to look for without the management API.
func (c *Client) survey(ctx context.Context, guesses ...plan.Object) (*survey, error) {
	s, err := c.list(ctx)
	if err != nil {
		return nil, err
	}
	if s.apiErr != nil {
		return s, s.lookUpKnownNames(ctx, guesses)
	}
	return s, s.recount(ctx, s.queuesWhere(s.isOursOrDead))
}

// newSurvey returns an empty survey.
func (c *Client) newSurvey(ctx context.Context) (*survey, error) {
	link, err := c.link(ctx)
	if err != nil {
		return nil, err
	}
	return &survey{
		prefix: c.prefix, link: link, queues: map[string]*queueInfo{}, exchanges: map[string]plan.Object{},
		hasBinding: map[string]bool{}, reachable: map[string]bool{},
	}, nil
}

// list returns a survey with the management API's counts, or an empty one with apiErr set.
func (c *Client) list(ctx context.Context) (*survey, error) {
	s, err := c.newSurvey(ctx)
	if err != nil {
		return nil, err
	}
	reading, cancel := withHalfTheTime(ctx, context.DeadlineExceeded)
	defer cancel()
	if err := s.read(reading, c.api); err != nil {
		s.apiErr = fmt.Errorf("%w: %w", ErrNoManagement, err)
	}
	return s, context.Cause(ctx)
}

// withHalfTheTime bounds a step that the call can do without. If the step hangs,
// the caller still gets a partial result before its own deadline.
func withHalfTheTime(ctx context.Context, cause error) (context.Context, context.CancelFunc) {
	deadline, bounded := ctx.Deadline()
	if !bounded {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, time.Until(deadline)/2, cause)
}

func (s *survey) read(ctx context.Context, api *management) error {
	queues, err := s.readQueues(ctx, api)
	if err != nil {
		return err
	}
	exchanges, err := listOf[rabbithole.ExchangeInfo](ctx, api, "exchanges")
	if err != nil {
		return err
	}
	bindings, err := listOf[rabbithole.BindingInfo](ctx, api, "bindings")
	if err != nil {
		return err
	}
	// A queue that is only new has had no time to hold a message for long.
	if slices.ContainsFunc(queues, func(q queueInfo) bool { return !q.hasStatistics() }) {
		var overview struct {
			DisableStats bool `json:"disable_stats"`
		}
		if err := api.request(ctx, http.MethodGet, "overview", nil, &overview); err != nil {
			return err
		}
		s.noStatistics = overview.DisableStats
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
	for _, found := range bindings {
		if found.Source == "" {
			continue // Every queue is bound to the default exchange, for good.
		}
		b := plan.Object{
			Kind: plan.Binding, Source: found.Source, Name: found.Destination, Key: found.RoutingKey,
			ToExchange: found.DestinationType == string(plan.Exchange), Arguments: found.Arguments,
		}
		s.bindings = append(s.bindings, b)
		s.hasBinding[b.String()] = true
		s.reachable[b.Name] = s.reachable[b.Name] || s.bringsMessages(b)
	}
	return nil
}

// readQueues lists the queues, and checks one of them over AMQP, since the default port
// may belong to another broker on the same host.
func (s *survey) readQueues(ctx context.Context, api *management) ([]queueInfo, error) {
	parked := plan.Object{Kind: plan.Queue, Name: s.prefix.Parked()}
	for range 2 { // The queue may be made or deleted between the two questions.
		queues, err := api.queues(ctx)
		if err != nil {
			return nil, err
		}
		listed := slices.ContainsFunc(queues, func(q queueInfo) bool { return q.Name == parked.Name })
		lookup := declare.Verify(ctx, s.link, parked)
		if contradicts := listed && errors.Is(lookup, transport.ErrMissing) || !listed && lookup == nil; !contradicts {
			return queues, nil
		}
	}
	return nil, fmt.Errorf("%s lists other queues than the broker has; is it another broker's?", api.endpoint)
}

// bringsMessages tells whether a binding routes messages to a queue. A slot's only ties it to its lane.
func (s *survey) bringsMessages(b plan.Object) bool {
	return !b.ToExchange && !strings.HasPrefix(b.Source, s.prefix.Slots())
}

// recount replaces the API's stale counts with live ones, where the user may ask.
func (s *survey) recount(ctx context.Context, queues []*queueInfo) error {
	group, ctx := errgroup.WithContext(ctx) // The first timeout ends them all.
	group.SetLimit(lookupsAtOnce)
	for _, q := range queues {
		if q.Exclusive || !q.hasMajority() {
			q.countErr = errUnavailable
			continue
		}
		group.Go(func() error {
			q.countErr = s.count(ctx, q)
			return unlessRefused(q.countErr)
		})
	}
	return group.Wait()
}

// recountHops counts the rungs and lanes again, with any that have been declared since the survey.
func (s *survey) recountHops(ctx context.Context, api *management) error {
	listing, cancel := withHalfTheTime(ctx, context.DeadlineExceeded)
	defer cancel()
	queues, _ := api.queues(listing) // Those that are known will do.
	for i, q := range queues {
		if s.queues[q.Name] == nil && plan.IsHop(q.Name) {
			s.queues[q.Name] = &queues[i]
		}
	}
	return s.recount(ctx, s.queuesWhere(func(name string) bool { return s.owns(name) && plan.IsHop(name) }))
}

// renewalLasts is well above how long the consumer of a renewal is attached, unless it stays.
const renewalLasts = time.Second

var errUnavailable = errors.New("the queue is unavailable")

// count asks AMQP for a queue's ready messages and its consumers.
func (s *survey) count(ctx context.Context, q *queueInfo) error {
	live, err := s.link.Inspect(ctx, q.Name)
	if in, isInbox := s.prefix.ParseInbox(q.Name); isInbox && live.Consumers > 0 {
		live, err = s.countDispatchers(ctx, in)
	}
	if renewers := s.prefix.Renewers(q.Name).Name; plan.IsDead(q.Name) && live.Consumers > 0 && (s.apiErr != nil || s.queues[renewers] != nil) {
		renewing, _ := s.link.Inspect(ctx, renewers) // One that is missing has no consumers.
		live.Consumers = max(live.Consumers-renewing.Consumers, 0)
	}
	if err == nil {
		q.MessagesReady = live.Messages
		q.Consumers = live.Consumers
	}
	return err
}

// countDispatchers counts an inbox again, and leaves out the consumers that only renew it. Those
// take no message, and may stay on an inbox that has some. A dispatcher holds all of the inbox's
// index. A renewal that passes by an empty index looks the same, but only for a moment.
func (s *survey) countDispatchers(ctx context.Context, in plan.Inbox) (amqp091.Queue, error) {
	wasHeld := false
	for first := true; ; first = false {
		index, _ := s.link.Inspect(ctx, in.Index()) // One that is missing is not held.
		held := index.Consumers > 0 && index.Messages == 0
		live, err := s.link.Inspect(ctx, in.Name())
		switch {
		case err != nil || live.Consumers == 0, held && (wasHeld || live.Messages == 0):
			return live, err
		case !held && !first:
			if live.Messages+index.Messages > 0 {
				live.Consumers = 0
			}
			return live, nil
		}
		wasHeld = held
		transport.Sleep(ctx, renewalLasts) // By then a new dispatcher holds the index, too.
	}
}

// unlessRefused drops an error by which the broker refused one request.
func unlessRefused(err error) error {
	if transport.Code(err) != 0 && !errors.Is(err, transport.ErrNotConnected) {
		return nil
	}
	return err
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

// lacks tells whether an object is known to be missing. Without the management API no binding is.
func (s *survey) lacks(o plan.Object) bool {
	if o.Kind == plan.Binding {
		return s.apiErr == nil && !s.hasBinding[o.String()]
	}
	_, exists := s.find(o)
	return !exists
}

// ready is how many messages a queue has for consumers, or 0 if it does not exist.
func (s *survey) ready(queue string) int {
	if q := s.queues[queue]; q != nil {
		return q.MessagesReady
	}
	return 0
}
