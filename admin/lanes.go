package admin

import (
	"slices"
	"strings"
	"time"

	"github.com/millpond-go/millpond/internal/pattern"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// lane is a lane's queue, read back from the broker.
type lane struct {
	*queueInfo
	to   plan.Destination
	wait time.Duration
	// orphan is true if the lane leads to an exchange of ours with nothing behind it.
	orphan bool
	// planned is nil if no program would declare this name with this destination.
	planned *plan.Lane
}

func (s *survey) lanes() []lane {
	var lanes []lane
	for _, q := range s.queuesWhere(func(name string) bool { return s.owns(name) && strings.HasPrefix(name, s.prefix.Lanes()) }) {
		l := lane{queueInfo: q, to: plan.Destination{
			Mode: plan.Discard, Exchange: wire.Text(q.Arguments[plan.ArgDeadLetterExchange]), Key: wire.Text(q.Arguments[plan.ArgDeadLetterKey]),
		}}
		switch _, holds := q.Arguments[plan.ArgDeadLetterStrategy]; {
		case l.to.Exchange == s.prefix.Return():
			l.to = plan.Back(l.to.Key, false)
		case l.to.Exchange == s.prefix.Temporary():
			l.to = plan.Back("", true)
		case l.to.Exchange == s.prefix.Keyed():
			l.to.Mode = plan.Hold
		case strings.HasPrefix(l.to.Exchange, s.prefix.Root()):
			l.to, l.orphan = s.behind(l.to.Exchange, l.to.Key)
		case holds:
			l.to.Mode = plan.Hold
		}
		ttl, _ := wire.Integer(q.Arguments[plan.ArgMessageTTL])
		l.wait = wire.Milliseconds(max(ttl-1, 0)) // A TTL is 1 ms above its wait.
		l.planned = s.replan(l)
		lanes = append(lanes, l)
	}
	return lanes
}

// behind finds the destination that one of our own exchanges stands for.
func (s *survey) behind(exchange, key string) (_ plan.Destination, orphan bool) {
	for name := range s.exchanges {
		if s.prefix.Filter(name) == exchange {
			return plan.Destination{Mode: plan.Filter, Exchange: name, Key: key}, false
		}
	}
	for name := range s.queues {
		to := plan.Destination{Mode: plan.ToQueueWithKey, Key: name, KeptKey: key}
		if back, _ := s.prefix.WayBack(to); back.Name == exchange {
			return to, false
		}
	}
	return plan.Destination{Mode: plan.Hold, Exchange: exchange, Key: key}, true
}

// replan finds the lane that a program would declare under l's name.
func (s *survey) replan(l lane) *plan.Lane {
	config := plan.DefaultConfig()
	if config.Prefix = s.prefix; l.wait > 0 {
		config.FixedDelays = []time.Duration{l.wait}
	}
	planner := plan.NewPlanner(config)
	for _, urgent := range []bool{false, true} {
		if route, err := planner.Route(l.wait, l.to, urgent); err == nil && route.Hops()[0].Lane.Name() == l.Name {
			return route.Hops()[0].Lane
		}
	}
	return nil
}

// queue is the one queue that the lane leads to, if it names one.
func (l lane) queue() (string, bool) {
	return l.to.Key, l.to.Exchange == "" && l.to.Mode != plan.ToTemporary
}

func (l lane) destination() string {
	switch name, isQueue := l.queue(); {
	case l.to.Mode == plan.ToTemporary:
		return "retries of temporary queues"
	case l.to.IsQueue():
		return "retries of queue " + plan.Quote(name)
	case isQueue:
		return "queue " + plan.Quote(name)
	case l.to.Key == "":
		return "exchange " + plan.Quote(l.to.Exchange)
	}
	return "exchange " + plan.Quote(l.to.Exchange) + " with key " + plan.Quote(l.to.Key)
}

// gone is true when the lane's queue or exchange no longer exists.
func (s *survey) gone(l lane) bool {
	if name, isQueue := l.queue(); isQueue {
		return s.queues[name] == nil
	}
	_, exists := s.exchanges[l.to.Exchange]
	return l.orphan || !exists && l.to.Mode != plan.ToTemporary
}

// unbound is true when the lane's exchange has no binding that could take its messages.
func (s *survey) unbound(l lane) bool {
	exchange := s.exchanges[l.to.Exchange]
	if _, alternate := exchange.Arguments[plan.ArgAlternateExchange]; alternate || l.to.Exchange == "" {
		return false
	}
	return !slices.ContainsFunc(s.bindings, func(b plan.Object) bool {
		switch {
		case b.Source != exchange.Name:
			return false
		case exchange.Type == "direct":
			return b.Key == l.to.Key
		case exchange.Type == "topic":
			return pattern.MatchesTopic(b.Key, l.to.Key)
		}
		return true
	})
}
