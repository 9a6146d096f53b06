package admin

import (
	"slices"
	"strings"
	"time"

	"github.com/millpond-go/millpond/internal/pattern"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
	"github.com/millpond-go/millpond/internal/wording"
)

// lane is a lane's queue, read back from the broker.
type lane struct {
	*queueInfo
	to   plan.Destination
	wait time.Duration
	// destination is where it leads, for people.
	destination string
	// toInbox is true if to.Key names an inbox.
	toInbox bool
	// orphan is true if the lane leads to an exchange of ours with nothing behind it.
	orphan bool
	// planned is nil if no program would declare this name with this destination.
	planned *plan.Lane
}

func (s *survey) lanes() []lane {
	var lanes []lane
	behind := s.destinationsBehind()
	for _, q := range s.queuesWhere(func(name string) bool { return s.owns(name) && strings.HasPrefix(name, s.prefix.Lanes()) }) {
		to, orphan := s.destinationOf(q, behind)
		ttl, _ := wire.Integer(q.Arguments[plan.ArgMessageTTL])
		wait := wire.Milliseconds(max(ttl-1, 0)) // A TTL is 1 ms above its wait.
		l := lane{
			queueInfo: q, to: to, wait: wait, orphan: orphan, destination: wording.Destination(to),
			toInbox: to.Exchange == s.prefix.Keyed(), planned: s.prefix.FindLane(q.Name, to, wait),
		}
		if in, _ := s.prefix.ParseInbox(to.Key); l.toInbox {
			l.destination = "the inbox of " + describeInbox(in, s.ownerOf(in))
		}
		lanes = append(lanes, l)
	}
	return lanes
}

// destinationsBehind maps each exchange of ours that could stand before one of the user's objects to that object.
func (s *survey) destinationsBehind() map[string]plan.Destination {
	behind := map[string]plan.Destination{}
	for name := range s.exchanges {
		behind[s.prefix.Filter(name)] = plan.Destination{Mode: plan.Filter, Exchange: name}
	}
	for name := range s.queues {
		to := plan.Destination{Mode: plan.ToQueueWithKey, Key: name}
		back, _ := s.prefix.WayBack(to)
		behind[back.Name] = to
	}
	return behind
}

func (s *survey) destinationOf(q *queueInfo, behind map[string]plan.Destination) (_ plan.Destination, orphan bool) {
	exchange := wire.Text(q.Arguments[plan.ArgDeadLetterExchange])
	key := wire.Text(q.Arguments[plan.ArgDeadLetterKey])
	_, holds := q.Arguments[plan.ArgDeadLetterStrategy]
	switch to := behind[exchange]; {
	case exchange == s.prefix.Return():
		return plan.Back(key, false), false
	case exchange == s.prefix.Temporary():
		return plan.Back("", true), false
	case to.Mode == plan.Filter:
		to.Key = key
		return to, false
	case to.Mode == plan.ToQueueWithKey:
		to.KeptKey = key
		return to, false
	case !holds:
		return plan.Destination{Mode: plan.Discard, Exchange: exchange, Key: key}, false
	}
	return plan.Destination{Mode: plan.Hold, Exchange: exchange, Key: key}, s.owns(exchange) && exchange != s.prefix.Keyed()
}

// queue is the one queue that the lane leads to, or "".
func (l lane) queue() string {
	if l.toInbox || l.to.Exchange == "" {
		return l.to.Key
	}
	return ""
}

// gone is true when the lane's queue or exchange no longer exists.
func (s *survey) gone(l lane) bool {
	switch {
	case l.to.Mode == plan.ToTemporary:
		return false
	case l.toInbox || l.to.Exchange == "":
		return s.queues[l.to.Key] == nil
	}
	_, exists := s.exchanges[l.to.Exchange]
	return l.orphan || !exists
}

// unbound is true when an exchange has no binding that could take a message with this key.
func (s *survey) unbound(exchangeName, key string) bool {
	exchange := s.exchanges[exchangeName]
	if _, alternate := exchange.Arguments[plan.ArgAlternateExchange]; alternate || exchangeName == "" {
		return false
	}
	return !slices.ContainsFunc(s.bindings, func(b plan.Object) bool {
		switch {
		case b.Source != exchangeName:
			return false
		case exchange.Type == "direct":
			return b.Key == key
		case exchange.Type == "topic":
			return pattern.MatchesTopic(b.Key, key)
		}
		return true
	})
}
