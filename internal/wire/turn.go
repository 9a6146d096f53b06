package wire

import (
	"fmt"

	"github.com/rabbitmq/amqp091-go"
)

// headerTurn is of format version 3.
const (
	headerTurn = headerPrefix + "turn"
	turnLayout = "%x %x %d"
)

// Turn is the place that a released message has in the line of its key. It is
// zero on a message that takes no turns, and on one that has been a dead letter.
type Turn struct {
	// ID is the message's, in the index with this ID.
	ID, Index uint64
	// Granted is when the dispatcher gave leave to start it, in Unix milliseconds, or 0.
	Granted int64
}

// SetTurn gives a message that has headers its turn.
func SetTurn(headers amqp091.Table, t Turn) {
	headers[headerTurn] = fmt.Sprintf(turnLayout, t.ID, t.Index, t.Granted)
}

// readTurn returns zero for a header that is absent or makes no sense.
func readTurn(value Field) Turn {
	if value == nil {
		return Turn{}
	}
	var t Turn
	if _, err := fmt.Sscanf(Text(value), turnLayout, &t.ID, &t.Index, &t.Granted); err != nil {
		return Turn{}
	}
	return t
}
