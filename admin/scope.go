package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/schedule"
)

// DefaultExchange is the Exchange of a Scope that looks only at the topic's own queue.
const DefaultExchange = "amq.default"

// briefWait is how long a dispatcher gets to answer where the call goes on without it.
const briefWait = 3 * time.Second

// Scope says where to look for keys. The zero value looks everywhere, which
// takes the management API.
type Scope struct {
	Topic string
	// Exchange looks only under this exchange. Without the management API it is
	// needed for a topic that is the name of neither its queue nor its exchange.
	Exchange string
	// Inbox looks only in the inbox that a [Pending] names. It overrides Exchange.
	Inbox string
	// Version makes Cancel, Move and Fire act only on the message that had this
	// [Pending.Version], and otherwise fail with [ErrReplaced].
	Version string
	// OnlyDispatched never stands in for a missing dispatcher, so that looking
	// releases nothing, and waits only 3 s for a silent one. Their keys are unseen.
	OnlyDispatched bool
}

// likelyInboxes lists the inboxes that the scope's names lead to, and tells whether
// the scope covers no other. A Config can send a topic to any exchange or queue.
func (s Scope) likelyInboxes(prefix plan.Prefix) (likely []plan.Inbox, only bool) {
	ofQueue := prefix.InboxOf(plan.Destination{Mode: plan.Hold, Key: s.Topic})
	ofExchange := prefix.InboxOf(plan.Destination{Mode: plan.Hold, Exchange: cmp.Or(s.Exchange, s.Topic)})
	switch {
	case s.Inbox != "":
		named, _ := prefix.ParseInbox(s.Inbox)
		return []plan.Inbox{named}, true
	case s.Exchange == DefaultExchange:
		return []plan.Inbox{ofQueue}, true
	case s.Exchange != "":
		return []plan.Inbox{ofExchange}, true
	}
	return []plan.Inbox{ofQueue, ofExchange}, false
}

// openScope is a Scope for the length of one call: the inboxes that can be asked, and what cannot be.
type openScope struct {
	dispatchers
	topic string
	// inboxes are those whose dispatchers have answered.
	inboxes []inbox
	// missed is what else the scope covers.
	missed UnseenError
}

// inScope finds a scope's inboxes and which of their dispatchers answer, and then calls do.
func (c *Client) inScope(ctx context.Context, scope Scope, do func(*openScope) error) error {
	likely, only := scope.likelyInboxes(c.prefix)
	isLikely := func(in inbox) bool { return slices.Contains(likely, in.Inbox) }
	s, err := c.surveyInboxes(ctx, likely, only)
	if err != nil {
		return err
	}
	inboxes := slices.DeleteFunc(s.inboxes(), func(in inbox) bool { return in.empty })
	hasOwnInbox := slices.ContainsFunc(inboxes, isLikely)
	o := &openScope{dispatchers: c.newDispatchers(), topic: scope.Topic}
	defer o.close()
	statuses := askEach(ctx, inboxes, !scope.OnlyDispatched, func(ctx context.Context, in inbox, _ *InboxStatus) error {
		if in.queue.Consumers > 0 && (scope.OnlyDispatched || hasOwnInbox && !isLikely(in)) {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeoutCause(ctx, briefWait, keyed.ErrNoDispatcher)
			defer cancel()
		}
		// Any answer will do, and this is the cheapest.
		if _, err := o.askerOf(in).Lookup(ctx, scope.Topic, "-"); !errors.Is(err, schedule.ErrNotFound) {
			return err
		}
		return nil
	})
	for i, status := range statuses {
		if status.Err == nil {
			o.inboxes = append(o.inboxes, inboxes[i])
		} else {
			o.missed.causes = append(o.missed.causes, status.Err)
		}
	}
	o.missed.Unseen = unseenKeys(statuses)
	if s.apiErr != nil && !only {
		o.missed.causes = append(o.missed.causes, s.apiErr)
		o.missed.Unseen = append(o.missed.Unseen, unseen("the keys under other exchanges, unless one is named", s.apiErr))
	}
	return do(o)
}

// unseen is an *UnseenError, or nil if the whole scope can be asked.
func (o *openScope) unseen() error {
	if len(o.missed.causes) == 0 {
		return nil
	}
	return &o.missed
}

// surveyInboxes returns a survey with live counts of inboxes and indexes. Without the
// management API, or if only is set, it has just the likely ones.
func (c *Client) surveyInboxes(ctx context.Context, likely []plan.Inbox, only bool) (*survey, error) {
	begin := c.list
	if only {
		begin = c.newSurvey
	}
	s, err := begin(ctx)
	if err != nil {
		return nil, err
	}
	if s.apiErr == nil && !only {
		return s, s.recount(ctx, s.queuesWhere(func(name string) bool {
			_, isInbox := s.prefix.ParseInbox(name)
			_, isIndex := s.indexOf(name)
			return isInbox || isIndex
		}))
	}
	var queues []plan.Object
	for _, in := range likely {
		queues = append(queues, plan.Object{Kind: plan.Queue, Name: in.Name()}, plan.Object{Kind: plan.Queue, Name: in.Index()})
	}
	if err := s.lookUp(ctx, queues); err != nil {
		return nil, err
	}
	if len(s.queues) == 0 && !only {
		return nil, fmt.Errorf("AMQP cannot list inboxes, so name the topic and its exchange: %w", s.apiErr)
	}
	return s, nil
}

// listKeys yields the keys with a prefix in the given inboxes. The caller stops at an error.
func (o *openScope) listKeys(ctx context.Context, keyPrefix string, inboxes ...inbox) iter.Seq2[Pending, error] {
	return func(yield func(Pending, error) bool) {
		for _, in := range inboxes {
			entries := o.askerOf(in).All(ctx, keyPrefix)
			if o.topic != "" {
				entries = o.askerOf(in).Pending(ctx, o.topic, keyPrefix)
			}
			for entry, err := range entries {
				if !yield(in.pending(entry), err) {
					return
				}
			}
		}
	}
}
