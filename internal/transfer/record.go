package transfer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/internal/letters"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// line is one message of an export. Users keep those files, so no field may change.
// docs/format.md describes them.
type line struct {
	Kind Kind `json:"kind"`
	// UUID is for readers, unless the message has a key. The message's own is among its headers.
	UUID    letters.Text `json:"uuid,omitempty"`
	Due     string       `json:"due,omitempty"`
	Expires string       `json:"expires,omitempty"`
	Mode    plan.Mode    `json:"mode,omitempty"`
	// Queue is the one that a retry returns to, or in which a dead letter failed.
	Queue     letters.Text   `json:"queue,omitempty"`
	Failures  int            `json:"failures,omitempty"`
	FailedAt  string         `json:"failed_at,omitempty"`
	Returns   *int           `json:"returns,omitempty"`
	Suspicion wire.Suspicion `json:"suspicion,omitempty"`
	ViaInbox  bool           `json:"via_inbox,omitempty"`
	Keyed     *keyedLine     `json:"keyed,omitempty"`
	Released  *releasedLine  `json:"released,omitempty"`
	*letters.DeathRecord
	letters.MessageRecord
}

// keyedLine is what a keyed message adds to its line.
type keyedLine struct {
	Topic letters.Text `json:"topic"`
	Key   string       `json:"key"`
	// Rule is empty for a single message, unless that keeps its key until it is done.
	Rule string `json:"rule,omitempty"`
	// TTL is a Go duration, which counts from the due time and from each tick.
	TTL string `json:"ttl,omitempty"`
}

// releasedLine is the key that a message had until it was released, which its handler is still told.
type releasedLine struct {
	Topic letters.Text `json:"topic"`
	Key   string       `json:"key"`
	Rule  string       `json:"rule,omitempty"`
	Due   string       `json:"due"`
}

var (
	storedKinds = []Kind{Delay, Retry, Held, Parked, Keyed, Schedule, DeadLetter}
	singleRules = []string{"", rule.UntilDone(rule.First), rule.UntilDone(rule.Latest)}
	modes       = []plan.Mode{plan.Hold, plan.Discard, plan.Filter, plan.ToQueue, plan.ToQueueWithKey, plan.ToTemporary}
)

func newLine(m message) (line, error) {
	d := m.delivery
	r := m.record
	l := line{Kind: m.kind, ViaInbox: m.viaInbox}
	switch {
	case m.kind == DeadLetter:
		death := letters.NewDeathRecord(m.death)
		l.DeathRecord = &death
		r = wire.Record{Exchange: d.Exchange, Key: d.RoutingKey, Queue: m.queue.Key}
		if m.queue.Mode == plan.ToTemporary {
			r.Mode = plan.ToTemporary
		}
	case m.item != nil:
		p, err := keyed.Unpack(m.item.Payload)
		if err != nil {
			return line{}, fmt.Errorf("the message of key %s is %w", plan.Quote(m.item.Key), err)
		}
		d, _ = open(wire.Deliver(p, "", ""))
		r = addressTo(wire.Record{Due: m.due()}, m.item.To)
		l.UUID = letters.Text(m.item.UUID)
		l.Keyed = &keyedLine{Topic: letters.Text(m.item.Topic), Key: m.item.Key, Rule: m.item.Rule}
		if m.item.TTL > 0 {
			l.Keyed.TTL = wire.Milliseconds(m.item.TTL).String()
		}
	}
	if m.item == nil {
		l.UUID = letters.Text(cmp.Or(wire.Text(d.Headers[amqp.DefaultMessageUUIDHeaderKey]), d.MessageId))
	}
	l.Due = letters.FormatTime(r.Due)
	l.Expires = letters.FormatTime(r.Expires)
	l.Mode = r.Mode
	l.Queue = letters.Text(r.Queue)
	l.Failures = r.Failures
	l.FailedAt = letters.FormatTime(r.FailedAt)
	if r.Moved {
		l.Returns = &r.Returns
		l.Suspicion = r.Suspicion
	}
	if e := r.Entry; e.Key != "" {
		l.Released = &releasedLine{Topic: letters.Text(e.Topic), Key: e.Key, Rule: e.Rule, Due: letters.FormatTime(time.UnixMilli(e.Due))}
	}
	d.Exchange = r.Exchange
	d.RoutingKey = r.Key
	l.MessageRecord = letters.NewMessageRecord(d)
	return l, nil
}

// parseLine refuses whatever it would otherwise drop, or the broker would refuse later.
func parseLine(object json.RawMessage) (message, error) {
	l, err := letters.DecodeRecord[line](object, "an exported waiting message")
	if err != nil {
		return message{}, err
	}
	l.Kind = Kind(strings.ToLower(strings.TrimSpace(string(l.Kind))))
	if err := l.checkKind(); err != nil {
		return message{}, err
	}
	d, err := l.Delivery()
	if err != nil {
		return message{}, err
	}
	if err := errors.Join(wire.CheckName("queue name", string(l.Queue)), wire.Check(publishing(d), wire.DefaultFrame)); err != nil {
		return message{}, err
	}
	if l.Kind == DeadLetter {
		death, err := l.Death()
		return message{kind: DeadLetter, delivery: d, queue: plan.Back(string(l.Queue), l.Mode == plan.ToTemporary), death: death}, err
	}
	if err := wire.CheckLater(publishing(d)); err != nil {
		return message{}, err
	}
	record, err := l.record(d)
	if err != nil {
		return message{}, err
	}
	if l.Keyed == nil {
		return message{kind: l.Kind, delivery: d, record: record, viaInbox: l.ViaInbox}, nil
	}
	item, err := l.item(d, record)
	return message{kind: l.Kind, item: item}, err
}

// publishing is a message with no bookkeeping but its user id.
func publishing(d amqp091.Delivery) amqp091.Publishing {
	d.Headers = maps.Clone(d.Headers) // With an empty record, Copy writes into them.
	return wire.Copy(d, wire.Record{})
}

// checkKind makes sure that a line has the parts of its kind, and no others.
func (l line) checkKind() error {
	hasKey := l.Kind == Keyed || l.Kind == Schedule
	switch {
	case l.Kind == "" && l.DeathRecord != nil:
		return errors.New(`it has no "kind": use "dead import" for a file from "dead export"`)
	case !slices.Contains(storedKinds, l.Kind):
		return fmt.Errorf(`"kind" is %.40q: use one of %q`, l.Kind, storedKinds)
	case hasKey != (l.Keyed != nil):
		return fmt.Errorf(`"kind" is %q, and only %q and %q have "keyed", which they need`, l.Kind, Keyed, Schedule)
	case l.Kind == Keyed && !slices.Contains(singleRules, l.Keyed.Rule):
		return fmt.Errorf(`"rule" is %.40q, and that of a %q is one of %q`, l.Keyed.Rule, Keyed, singleRules)
	case (l.Kind == DeadLetter) != (l.DeathRecord != nil):
		return fmt.Errorf(`"kind" is %q, and only %q has a "cause" and a "reason", which it needs`, l.Kind, DeadLetter)
	case l.Queue == "" && (l.Kind == DeadLetter || l.Kind == Retry):
		return errors.New(`it has no "queue"`)
	}
	return nil
}

func (l line) record(d amqp091.Delivery) (wire.Record, error) {
	due, dueErr := letters.ParseTime("due", l.Due)
	expires, expiresErr := letters.ParseTime("expires", l.Expires)
	failedAt, failedErr := letters.ParseTime("failed_at", l.FailedAt)
	if err := errors.Join(dueErr, expiresErr, failedErr); err != nil {
		return wire.Record{}, err
	}
	r := wire.Record{
		Due: due, Expires: expires, Mode: l.Mode, Exchange: d.Exchange, Key: d.RoutingKey, Queue: string(l.Queue),
		Failures: l.Failures, FailedAt: failedAt, Moved: l.Returns != nil, Suspicion: l.Suspicion,
	}
	if r.Moved {
		r.Returns = *l.Returns
	}
	if e := l.Released; e != nil {
		released, err := letters.ParseTime("due", e.Due)
		if err != nil {
			return r, err
		}
		r.Entry = wire.Entry{Due: released.UnixMilli(), Topic: string(e.Topic), Key: e.Key, Rule: e.Rule}
	}
	switch toQueue := r.Destination().IsQueue(); {
	case due.Unix() <= 0:
		return r, errors.New(`it has no "due" time`)
	case time.Until(due) > plan.MaxDelay:
		return r, fmt.Errorf(`%w: "due" is %s, more than 3650 days from now`, plan.ErrDelayTooLong, l.Due)
	case !slices.Contains(modes, r.Mode):
		return r, fmt.Errorf(`"mode" is %.40q: use one of %q`, r.Mode, modes)
	case toQueue != (r.Queue != "") || toQueue && l.Keyed != nil:
		return r, fmt.Errorf(`"mode" is %q, and only a retry's mode goes with a "queue", which it needs`, r.Mode)
	case !toQueue && r.Exchange == "" && r.Key == "":
		return r, errors.New(`it has neither an "exchange" nor a "routing_key"`)
	case r.Failures < 0 || r.Returns < 0:
		return r, errors.New(`"failures" or "returns" is negative: use 0 or more`)
	}
	return r, nil
}

func (l line) item(d amqp091.Delivery, record wire.Record) (*keyed.Message, error) {
	k := l.Keyed
	item := &keyed.Message{
		Op: keyed.First, Topic: string(k.Topic), Key: k.Key, ID: keyed.NewID(), UUID: string(l.UUID),
		Due: keyed.Millis(record.Due), To: record.Destination(), Payload: keyed.Pack(publishing(d)),
	}
	if k.Topic == "" || strings.HasPrefix(item.Topic, keyed.ReservedTopics) {
		return nil, errors.New(`"keyed" has no "topic" that is text`)
	}
	if k.TTL != "" {
		ttl, err := time.ParseDuration(k.TTL)
		if err != nil || ttl < time.Millisecond {
			return nil, fmt.Errorf(`"ttl" is %.40q: write a duration such as "1h30m"`, k.TTL)
		}
		item.TTL = ttl.Milliseconds()
	}
	item.Rule = k.Rule
	if l.Kind == Schedule {
		// The rule was stored, so it keeps the meaning that it had.
		series, err := rule.ParseSeries(k.Rule)
		if err != nil {
			return nil, err
		}
		item.Op = keyed.Repeat
		item.Rule = series.String() + strings.TrimPrefix(k.Rule, rule.CutUntilDone(k.Rule))
	}
	return item, errors.Join(rule.CheckKey(k.Key), item.CheckDestination(), wire.CheckName("UUID", item.UUID))
}
