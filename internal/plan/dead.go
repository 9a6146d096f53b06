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
