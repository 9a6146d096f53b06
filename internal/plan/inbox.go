package plan

import (
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

// Inbox names the queue through which a dispatcher gets its work, and with it
// the index in which the dispatcher keeps its keys.
type Inbox struct {
	Prefix Prefix
	// Label is the part of both names that tells inboxes apart.
	Label string
}

// Keyed names the exchange that leads to inboxes, indexes and callers' answers.
func (p Prefix) Keyed() string { return p.Root() + "keyed" }

// KeyedExchange is the exchange that Keyed names.
func (p Prefix) KeyedExchange() Object {
	return Object{Kind: Exchange, Name: p.Keyed(), Type: "direct"}
}

// KeyedBinding leads a routing key from the exchange that Keyed names to a queue.
func (p Prefix) KeyedBinding(key, queue string) Object { return bind(p.Keyed(), key, queue) }

// Inboxes starts the name of every inbox. Its own dead letters are what
// dispatchers could not read.
func (p Prefix) Inboxes() string { return p.Root() + "inbox" }

// Answers starts the name of every queue on which callers get their answers. It is
// also the name of the stream that an export of format 2 has in place of the pool.
func (p Prefix) Answers() string { return p.Root() + "answers" }

// AnswerPoolSize is how many queues an export has for callers who may not declare.
const AnswerPoolSize = 64

// PooledAnswers is queue n of that pool. An answer is read at once or never.
func (p Prefix) PooledAnswers(n int) Object {
	return Object{Kind: Queue, Name: p.Answers() + "." + strconv.Itoa(n), Arguments: amqp091.Table{
		ArgQueueType: "classic", ArgMessageTTL: time.Minute.Milliseconds(), "x-max-length-bytes": int64(32 << 20),
	}}
}

// AnswerObjects is the whole pool, with its bindings.
func (p Prefix) AnswerObjects() []Object {
	objects := []Object{p.KeyedExchange()}
	for n := range AnswerPoolSize {
		queue := p.PooledAnswers(n)
		objects = append(objects, queue, p.KeyedBinding(queue.Name, queue.Name))
	}
	return objects
}

// InboxOf is the inbox of a destination: one for each exchange, for each queue
// behind the default exchange, and for each queue's retries.
func (p Prefix) InboxOf(to Destination) Inbox {
	kind := "exchange"
	name := to.Exchange
	switch {
	case to.IsQueue():
		kind = "retry"
		name = to.Key
	case to.Exchange == "":
		kind = "queue"
		name = to.Key
	}
	readable := unreadable.ReplaceAllString(name, "_")
	return Inbox{Prefix: p, Label: readable[:min(len(readable), 48)] + "." + digest(kind, name)}
}

// ParseInbox returns the inbox that a queue is, if it is one.
func (p Prefix) ParseInbox(queue string) (Inbox, bool) {
	label, found := strings.CutPrefix(queue, p.Inboxes()+".")
	return Inbox{Prefix: p, Label: label}, found && !IsDead(queue)
}

// Name is the name of the inbox's queue, and its routing key.
func (i Inbox) Name() string { return i.Prefix.Inboxes() + "." + i.Label }

// Index is the name of the index's queue, and its routing key.
func (i Inbox) Index() string { return i.Prefix.Root() + "index." + i.Label }

// Copies is the name of the queue in which dispatchers keep copies of payloads, and its routing key.
func (i Inbox) Copies() string { return i.Prefix.Root() + "copies." + i.Label }

// CopyObjects is the queue that Copies names. An inbox works without it.
func (i Inbox) CopyObjects() []Object {
	arguments := storing()
	arguments[ArgDelayedRetryMin] = int64(0) // A delayed-retry policy must not hide the copies that a reader gives back.
	return []Object{{Kind: Queue, Name: i.Copies(), Arguments: arguments}, bind(i.Prefix.Keyed(), i.Copies(), i.Copies())}
}

// Expired is the routing key of the messages that a policy pushes out of the inbox.
func (i Inbox) Expired() string { return i.Prefix.Root() + "expired." + i.Label }

// ParseExpired is the reverse of Expired.
func (p Prefix) ParseExpired(key string) (Inbox, bool) {
	label, found := strings.CutPrefix(key, p.Root()+"expired.")
	return Inbox{Prefix: p, Label: label}, found
}

// Destination is how a message gets to the inbox.
func (i Inbox) Destination() Destination {
	return Destination{Mode: Hold, Exchange: i.Prefix.Keyed(), Key: i.Name()}
}

// Takeover is how long an inbox and its index wait for a dispatcher whose node is lost.
const Takeover = time.Second

// Objects is the inbox and its index. The inbox's binding comes last, since
// that is what subscribers watch for.
func (i Inbox) Objects() []Object {
	index := storing()
	index["x-single-active-consumer"] = true
	index[ArgOverflow] = "reject-publish" // A policy's length limit must not drop chunks.
	// What a policy expires is held by the broker until a dispatcher binds a queue for it.
	inbox := AtLeastOnce(maps.Clone(index))
	inbox[ArgDeadLetterExchange] = i.Prefix.Keyed()
	inbox[ArgDeadLetterKey] = i.Expired()
	// From RabbitMQ 4.3 a queue would wait 60 s for a dispatcher whose node is lost. Older brokers ignore this.
	takeover := amqp091.Table{ArgDisconnectedTimeout: Takeover.Milliseconds()}
	return []Object{
		i.Prefix.KeyedExchange(),
		{Kind: Queue, Name: i.Index(), Arguments: index, NewArguments: takeover},
		{Kind: Queue, Name: i.Name(), Arguments: inbox, NewArguments: takeover},
		bind(i.Prefix.Keyed(), i.Index(), i.Index()),
		bind(i.Prefix.Keyed(), i.Name(), i.Name()),
	}
}

// Address is the exchange and the routing key that reach a destination at once.
func (p Prefix) Address(to Destination) (exchange, key string) {
	if !to.IsQueue() {
		return to.Exchange, to.Key
	}
	back, _ := p.WayBack(to)
	if to.Mode == ToQueueWithKey {
		return back.Name, to.KeptKey
	}
	return back.Name, to.Key
}
