package plan

import (
	"maps"
	"strings"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

// DeadSuffix ends the name of a dead-letter queue.
const DeadSuffix = ".dead"

// temporaryDeadExpiry is how long the dead letters of a temporary queue stay
// after the last one arrived or was looked at.
const temporaryDeadExpiry = 24 * time.Hour

// DeadName names the queue, and the exchange before it, that holds a queue's
// dead letters.
func DeadName(queue string) string {
	if len(queue)+len(DeadSuffix) > MaxName {
		queue = strings.ToValidUTF8(queue[:200], "") + "." + digest(queue)
	}
	return queue + DeadSuffix
}

// IsDead tells whether a queue holds dead letters.
func IsDead(queue string) bool { return strings.HasSuffix(queue, DeadSuffix) }

// Hidden names the exchange whose existence says that some letters of a
// dead-letter queue may be out of sight. It routes nothing.
func (p Prefix) Hidden(dead string) string { return p.Root() + "hidden." + digest(dead) }

// HiddenObjects is that exchange, and the binding by which it lasts as long as the queue holder.
func (p Prefix) HiddenObjects(dead, holder string) []Object {
	name := p.Hidden(dead)
	return []Object{{Kind: Exchange, Name: name, Type: "direct", AutoDelete: true}, bind(name, "", holder)}
}

// DeadObjects is the dead-letter queue of a queue, with its exchange. The
// exchange spares subscribers write access to the default exchange, which
// reaches every queue.
func DeadObjects(queue string, temporary bool) []Object {
	name := DeadName(queue)
	arguments := storing()
	if temporary {
		arguments = amqp091.Table{ArgQueueType: "classic", ArgExpires: temporaryDeadExpiry.Milliseconds()}
	}
	return []Object{
		{Kind: Queue, Name: name, Arguments: arguments, AcceptExisting: true},
		{Kind: Exchange, Name: name, Type: "fanout", AutoDelete: temporary, AcceptExisting: true},
		bind(name, "", name),
	}
}

// DeclaredArguments adds to an object's arguments one that a dead-letter queue may lack,
// since an existing one is accepted as it is. On RabbitMQ 4.3 a delayed-retry policy would
// hide dead letters each time that they are listed, but the lower delay wins.
func (o Object) DeclaredArguments() amqp091.Table {
	if !o.IsQuorumQueue() || !IsDead(o.Name) {
		return o.Arguments
	}
	arguments := maps.Clone(o.Arguments)
	arguments[ArgDelayedRetryMin] = int64(0)
	return arguments
}
