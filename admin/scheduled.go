package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wording"
	"github.com/millpond-go/millpond/schedule"
)

// ErrAmbiguous is a topic and a key that are pending under several exchanges.
var ErrAmbiguous = errors.New("the key is pending under more than one exchange")

// Scope says where to look for keys. The zero value looks everywhere, which
// takes the management API.
type Scope struct {
	Topic string
	// Exchange looks only under this exchange. Without the management API it is
	// needed for a topic that is the name of neither its queue nor its exchange.
	Exchange string
	// OnlyDispatched leaves out the inboxes that have no dispatcher, so that looking releases nothing.
	OnlyDispatched bool
}

// Scheduled yields what is pending under the keys that start with keyPrefix.
// Those of one exchange come in order of topic and key. An error ends it.
//
// It works when no program runs, as do [Client.Lookup] and [Client.Cancel]. Each
// is then the dispatcher for as long as it lasts, and releases what is due.
func (c *Client) Scheduled(ctx context.Context, scope Scope, keyPrefix string) iter.Seq2[schedule.Entry, error] {
	return func(yield func(schedule.Entry, error) bool) {
		inboxes, err := c.inboxesIn(ctx, scope)
		if err != nil {
			yield(schedule.Entry{}, fmt.Errorf("list keys: %w", err))
			return
		}
		dispatchers := c.newDispatchers()
		defer dispatchers.close()
		for _, in := range inboxes {
			entries := dispatchers.ask(in).All(ctx, keyPrefix)
			if scope.Topic != "" {
				entries = dispatchers.ask(in).Pending(ctx, scope.Topic, keyPrefix)
			}
			for entry, err := range entries {
				if !yield(entry, err) || err != nil {
					return
				}
			}
		}
	}
}

// Lookup returns what is pending under a key of the scope's topic, or schedule.ErrNotFound.
func (c *Client) Lookup(ctx context.Context, scope Scope, key string) (schedule.Entry, error) {
	dispatchers := c.newDispatchers()
	defer dispatchers.close()
	inboxes, err := c.inboxesIn(ctx, scope)
	if err != nil {
		return schedule.Entry{}, keyError("look up", scope, key, err)
	}
	_, entry, err := dispatchers.find(ctx, inboxes, scope.Topic, key)
	return entry, keyError("look up", scope, key, err)
}

// Cancel cancels what is pending under a key of the scope's topic, and tells
// whether anything was. True means that it will never be delivered.
func (c *Client) Cancel(ctx context.Context, scope Scope, key string) (bool, error) {
	dispatchers := c.newDispatchers()
	defer dispatchers.close()
	inboxes, err := c.inboxesIn(ctx, scope)
	if err != nil {
		return false, keyError("cancel", scope, key, err)
	}
	in, _, err := dispatchers.find(ctx, inboxes, scope.Topic, key)
	if errors.Is(err, schedule.ErrNotFound) {
		return false, nil
	}
	if err != nil {
		return false, keyError("cancel", scope, key, err)
	}
	cancelled, err := dispatchers.ask(in).Cancel(ctx, scope.Topic, key)
	return cancelled, keyError("cancel", scope, key, err)
}

func keyError(verb string, scope Scope, key string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s key %s of %s: %w", verb, plan.Quote(key), plan.Quote(scope.Topic), err)
}

// find returns the one inbox in which a key is pending.
func (d dispatchers) find(ctx context.Context, inboxes []inbox, topic, key string) (inbox, schedule.Entry, error) {
	var (
		holder inbox
		entry  schedule.Entry
		names  []string
	)
	for _, in := range inboxes {
		found, err := d.ask(in).Lookup(ctx, topic, key)
		if errors.Is(err, schedule.ErrNotFound) {
			continue
		}
		if err != nil {
			return inbox{}, schedule.Entry{}, err
		}
		holder = in
		entry = found
		names = append(names, in.Name())
	}
	switch len(names) {
	case 0:
		return inbox{}, schedule.Entry{}, schedule.ErrNotFound
	case 1:
		return holder, entry, nil
	}
	return inbox{}, schedule.Entry{}, fmt.Errorf("%w, so name one: see the inboxes %s", ErrAmbiguous, wording.Quoted(names))
}

// DefaultExchange is the Exchange of a Scope that looks only at the topic's own queue.
const DefaultExchange = "amq.default"

// inboxesIn lists the inboxes that may hold a scope's keys, with live counts.
func (c *Client) inboxesIn(ctx context.Context, scope Scope) ([]inbox, error) {
	inboxes, err := c.findInboxes(ctx, scope)
	return slices.DeleteFunc(inboxes, func(in inbox) bool { return scope.OnlyDispatched && in.queue.Consumers == 0 }), err
}

func (c *Client) findInboxes(ctx context.Context, scope Scope) ([]inbox, error) {
	s, err := c.list(ctx)
	if err != nil {
		return nil, err
	}
	ofQueue := c.prefix.InboxOf(plan.Destination{Mode: plan.Hold, Key: scope.Topic})
	ofExchange := c.prefix.InboxOf(plan.Destination{Mode: plan.Hold, Exchange: cmp.Or(scope.Exchange, scope.Topic)})
	likely := []plan.Inbox{ofQueue, ofExchange}
	switch scope.Exchange {
	case "":
	case DefaultExchange:
		likely = []plan.Inbox{ofQueue}
	default:
		likely = []plan.Inbox{ofExchange}
	}
	if s.apiErr != nil {
		return s.guessInboxes(ctx, likely, scope)
	}
	inboxes := s.inboxes()
	if scope.Exchange != "" {
		inboxes = slices.DeleteFunc(inboxes, func(in inbox) bool { return in.Inbox != likely[0] })
	}
	var queues []*queueInfo
	for _, in := range inboxes {
		queues = append(queues, in.queue)
	}
	return inboxes, s.recount(ctx, queues)
}

func (s *survey) guessInboxes(ctx context.Context, likely []plan.Inbox, scope Scope) ([]inbox, error) {
	var queues []plan.Object
	for _, name := range likely {
		queues = append(queues, plan.Object{Kind: plan.Queue, Name: name.Name()})
	}
	if err := s.lookUp(ctx, queues); err != nil {
		return nil, err
	}
	inboxes := s.inboxes()
	if len(inboxes) == 0 && scope.Exchange == "" {
		return nil, fmt.Errorf("AMQP cannot list inboxes, so name the topic and its exchange: %w", s.apiErr)
	}
	return inboxes, nil
}
