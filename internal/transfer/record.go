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

// fileRecord is one message of an export. Users keep those files, so no field may change.
// docs/format.md describes them.
type fileRecord struct {
	Kind Kind `json:"kind"`
	// UUID is for readers, unless the message has a key. The message's own is among its headers.
	UUID    letters.Text `json:"uuid,omitempty"`
	Due     string       `json:"due,omitempty"`
	Expires string       `json:"expires,omitempty"`
	Mode    plan.Mode    `json:"mode,omitempty"`
	// Queue is the one that a retry returns to, or in which a dead letter failed.
	Queue     letters.Text    `json:"queue,omitempty"`
	Failures  int             `json:"failures,omitempty"`
	FailedAt  string          `json:"failed_at,omitempty"`
	Returns   *int            `json:"returns,omitempty"`
	Suspicion wire.Suspicion  `json:"suspicion,omitempty"`
	ViaInbox  bool            `json:"via_inbox,omitempty"`
	Keyed     *keyedRecord    `json:"keyed,omitempty"`
	Released  *releasedRecord `json:"released,omitempty"`
	*letters.DeathRecord
	letters.MessageRecord
}

// keyedRecord is what a keyed message adds to its record.
type keyedRecord struct {
	Topic letters.Text `json:"topic"`
	Key   string       `json:"key"`
	// Rule is empty for a single message, unless that takes turns.
	Rule string `json:"rule,omitempty"`
	// TTL is a Go duration, which counts from the due time and from each tick.
	TTL string `json:"ttl,omitempty"`
}

// releasedRecord is the key that a message had until it was released, which its handler is still told.
type releasedRecord struct {
	Topic letters.Text `json:"topic"`
	Key   string       `json:"key"`
	Rule  string       `json:"rule,omitempty"`
	Due   string       `json:"due"`
}

var (
	storedKinds = []Kind{Delay, Retry, Held, Parked, Keyed, Schedule, DeadLetter}
	singleRules = []string{"", rule.UntilDone(rule.First), rule.UntilDone(rule.Latest), rule.InOrder}
	modes       = []plan.Mode{plan.Hold, plan.Discard, plan.Filter, plan.ToQueue, plan.ToQueueWithKey, plan.ToTemporary}
)

func newFileRecord(m message) (fileRecord, error) {
	d := m.delivery
	r := m.record
	f := fileRecord{Kind: m.kind, ViaInbox: m.viaInbox}
	switch {
	case m.kind == DeadLetter:
		death := letters.NewDeathRecord(m.death)
		f.DeathRecord = &death
		r = wire.Record{Exchange: d.Exchange, Key: d.RoutingKey, Queue: m.queue.Key}
		if m.queue.Mode == plan.ToTemporary {
			r.Mode = plan.ToTemporary
		}
	case m.item != nil:
		p, err := keyed.Unpack(m.item.Payload)
		if err != nil {
			return fileRecord{}, fmt.Errorf("the message of key %s is %w", plan.Quote(m.item.Key), err)
		}
		d, r = open(wire.Deliver(p, "", ""))
		if m.kind == Retry {
			r.Key = m.item.To.Key
			r = addressTo(r, plan.Back(r.Key, false))
		} else {
			r = addressTo(wire.Record{}, m.item.To)
		}
		r.Due = m.due()
		f.UUID = letters.Text(m.item.UUID)
		f.Keyed = &keyedRecord{Topic: letters.Text(m.item.Topic), Key: m.item.Key, Rule: m.item.Rule}
		if m.item.TTL > 0 {
			f.Keyed.TTL = wire.Milliseconds(m.item.TTL).String()
		}
	}
	if m.item == nil {
		f.UUID = letters.Text(cmp.Or(wire.Text(d.Headers[amqp.DefaultMessageUUIDHeaderKey]), d.MessageId))
	}
	f.Due = letters.FormatTime(r.Due)
	f.Expires = letters.FormatTime(r.Expires)
	f.Mode = r.Mode
	f.Queue = letters.Text(r.Queue)
	f.Failures = r.Failures
	f.FailedAt = letters.FormatTime(r.FailedAt)
	if r.Moved {
		f.Returns = &r.Returns
		f.Suspicion = r.Suspicion
	}
	if e := r.Entry; e.Key != "" {
		f.Released = &releasedRecord{Topic: letters.Text(e.Topic), Key: e.Key, Rule: e.Rule, Due: letters.FormatTime(time.UnixMilli(e.Due))}
	}
	d.Exchange = r.Exchange
	d.RoutingKey = r.Key
	f.MessageRecord = letters.NewMessageRecord(d)
	return f, nil
}

// parseFileRecord refuses whatever it would otherwise drop, or the broker would refuse later.
func parseFileRecord(object json.RawMessage) (message, error) {
	f, err := letters.DecodeRecord[fileRecord](object, "an exported waiting message")
	if err != nil {
		return message{}, err
	}
	f.Kind = Kind(strings.ToLower(strings.TrimSpace(string(f.Kind))))
	if err := f.checkKind(); err != nil {
		return message{}, err
	}
	d, err := f.Delivery()
	if err != nil {
		return message{}, err
	}
	if err := errors.Join(wire.CheckName("queue name", string(f.Queue)), wire.Check(publishing(d), wire.DefaultFrame)); err != nil {
		return message{}, err
	}
	if f.Kind == DeadLetter {
		death, err := f.Death()
		return message{kind: DeadLetter, delivery: d, queue: plan.Back(string(f.Queue), f.Mode == plan.ToTemporary), death: death}, err
	}
	if err := wire.CheckLater(publishing(d)); err != nil {
		return message{}, err
	}
	record, err := f.record(d)
	if err != nil {
		return message{}, err
	}
	if f.Keyed == nil {
		return message{kind: f.Kind, delivery: d, record: record, viaInbox: f.ViaInbox}, nil
	}
	item, err := f.item(d, record)
	return message{kind: f.Kind, item: item}, err
}

// publishing is a message with no bookkeeping but its user id.
func publishing(d amqp091.Delivery) amqp091.Publishing {
	d.Headers = maps.Clone(d.Headers) // With an empty record, Copy writes into them.
	return wire.Copy(d, wire.Record{})
}

// checkKind makes sure that a record has the parts of its kind, and no others.
func (f fileRecord) checkKind() error {
	hasKey := f.Kind == Keyed || f.Kind == Schedule
	switch {
	case f.Kind == "" && f.DeathRecord != nil:
		return errors.New(`it has no "kind": use "dead import" for a file from "dead export"`)
	case !slices.Contains(storedKinds, f.Kind):
		return fmt.Errorf(`"kind" is %.40q: use one of %q`, f.Kind, storedKinds)
	case hasKey != (f.Keyed != nil) && f.Kind != Retry:
		return fmt.Errorf(`"kind" is %q, and only a retry, %q and %q have "keyed", which they need`, f.Kind, Keyed, Schedule)
	case f.Kind == Keyed && !slices.Contains(singleRules, f.Keyed.Rule) && !rule.Queues(f.Keyed.Rule):
		return fmt.Errorf(`"rule" is %.40q, and that of a %q is a limit or one of %q`, f.Keyed.Rule, Keyed, singleRules)
	case f.Kind == Retry && f.Keyed != nil && !rule.TakesTurns(f.Keyed.Rule):
		return fmt.Errorf(`"rule" is %.40q, and a retry has "keyed" only if it takes turns`, f.Keyed.Rule)
	case (f.Kind == DeadLetter) != (f.DeathRecord != nil):
		return fmt.Errorf(`"kind" is %q, and only %q has a "cause" and a "reason", which it needs`, f.Kind, DeadLetter)
	case f.Queue == "" && (f.Kind == DeadLetter || f.Kind == Retry):
		return errors.New(`it has no "queue"`)
	}
	return nil
}

func (f fileRecord) record(d amqp091.Delivery) (wire.Record, error) {
	due, dueErr := letters.ParseTime("due", f.Due)
	expires, expiresErr := letters.ParseTime("expires", f.Expires)
	failedAt, failedErr := letters.ParseTime("failed_at", f.FailedAt)
	if err := errors.Join(dueErr, expiresErr, failedErr); err != nil {
		return wire.Record{}, err
	}
	r := wire.Record{
		Due: due, Expires: expires, Mode: f.Mode, Exchange: d.Exchange, Key: d.RoutingKey, Queue: string(f.Queue),
		Failures: f.Failures, FailedAt: failedAt, Moved: f.Returns != nil, Suspicion: f.Suspicion,
	}
	if r.Moved {
		r.Returns = *f.Returns
	}
	if e := f.Released; e != nil {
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
		return r, fmt.Errorf(`%w: "due" is %s, more than 3650 days from now`, plan.ErrDelayTooLong, f.Due)
	case !slices.Contains(modes, r.Mode):
		return r, fmt.Errorf(`"mode" is %.40q: use one of %q`, r.Mode, modes)
	case toQueue != (r.Queue != "") || f.Keyed != nil && toQueue != (f.Kind == Retry):
		return r, fmt.Errorf(`"mode" is %q, and only a retry's mode goes with a "queue", which it needs`, r.Mode)
	case !toQueue && r.Exchange == "" && r.Key == "":
		return r, errors.New(`it has neither an "exchange" nor a "routing_key"`)
	case r.Failures < 0 || r.Returns < 0:
		return r, errors.New(`"failures" or "returns" is negative: use 0 or more`)
	}
	return r, nil
}

func (f fileRecord) item(d amqp091.Delivery, record wire.Record) (*keyed.Message, error) {
	k := f.Keyed
	item := &keyed.Message{
		Op: keyed.First, Topic: string(k.Topic), Key: k.Key, ID: keyed.NewID(), UUID: string(f.UUID),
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
	switch {
	case f.Kind == Retry:
		item.Op = keyed.Return
		item.To = plan.Destination{Mode: plan.Hold, Key: record.Queue}
		item.Payload = keyed.Pack(wire.Copy(d, record))
	case f.Kind == Keyed && rule.Queues(k.Rule):
		item.Op = keyed.Queue
	case f.Kind == Schedule:
		// The rule was stored, so it keeps the meaning that it had.
		series, err := rule.ParseSeries(k.Rule)
		if err != nil {
			return nil, err
		}
		item.Op = keyed.Repeat
		item.Rule = series.String() + strings.TrimPrefix(k.Rule, rule.CutUntilDone(k.Rule))
	}
	_, limitsErr := rule.LimitsOf(k.Rule)
	return item, errors.Join(limitsErr, rule.CheckKey(k.Key), item.CheckDestination(), wire.CheckName("UUID", item.UUID))
}
