package plan

import (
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
	dead := Object{Kind: Queue, Name: name, AcceptExisting: true}
	if temporary {
		dead.Arguments = amqp091.Table{ArgQueueType: "classic", ArgExpires: temporaryDeadExpiry.Milliseconds()}
	} else {
		dead.Arguments = storing()
		// On RabbitMQ 4.3 a delayed-retry policy would hide the letters each time that they are listed, but the lower delay wins.
		dead.NewArguments = amqp091.Table{ArgDelayedRetryMin: int64(0)}
	}
	return []Object{
		dead,
		{Kind: Exchange, Name: name, Type: "fanout", AutoDelete: temporary, AcceptExisting: true},
		bind(name, "", name),
	}
}
