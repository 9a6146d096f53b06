package millpond

import (
	"fmt"

	"github.com/millpond-go/millpond/internal/backend/ladder"
	"github.com/millpond-go/millpond/internal/backend/plugin"
	"github.com/millpond-go/millpond/internal/consume"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/letters"
	"github.com/millpond-go/millpond/internal/outbound"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

// Match these with errors.Is. A refusal by the broker also matches
// *amqp091.Error with errors.As.
var (
	// ErrInvalidDelay is a delay or time to live that does not parse.
	ErrInvalidDelay error
	// ErrDelayTooLong is a delay above the backend's limit.
	ErrDelayTooLong error
	// ErrInvalidMessage is a message or name that the broker would refuse.
	ErrInvalidMessage error
	// ErrTooManyDestinations is a client that would dispatch for over 1,500 exchanges or queues.
	ErrTooManyDestinations error

	// ErrUnroutable is an undelayed message that no queue took. It is Mandatory, or
	// for a durable queue behind the default exchange that cannot be declared.
	ErrUnroutable error
	// ErrRejected is a message that a full or unavailable queue refused.
	ErrRejected error
	// ErrMissing is a queue or exchange that does not exist and may not be declared.
	ErrMissing error
	// ErrBusy is a call of [DeadLetters] that could not see every letter, because a
	// subscriber or a stalled reader kept hold of some.
	ErrBusy error
	// ErrNoPlugin is [WithPlugin] on a broker that lacks the plugin.
	ErrNoPlugin error
	// ErrUnshielded is a new delay on a vhost whose drop-head policy could lose it.
	ErrUnshielded error

	// ErrNotConnected is a broker that cannot be reached, or a connection lost during the call.
	ErrNotConnected error
	// ErrTimeout is a broker that made no progress within [WithTimeout].
	ErrTimeout error
	// ErrBlocked is what Ready returns during a memory or disk alarm.
	ErrBlocked error
	// ErrNoChannel is work for which the broker's limits on channels and connections leave no room.
	ErrNoChannel error
	// ErrNoDispatcher is a call on keys that the broker has stored, and that no
	// program answered within [WithTimeout]. It also matches [ErrTimeout].
	ErrNoDispatcher error
	// ErrInterrupted is what Ready returns while a subscription is not consuming its queue. It comes back by itself.
	ErrInterrupted error
	// ErrDraining is a subscriber after [Subscriber.Drain].
	ErrDraining error
	// ErrClosed is a call after Close.
	ErrClosed error
)

// The values are set here, so that the documentation shows no internal names.
func init() {
	ErrInvalidDelay = outbound.ErrInvalidDelay
	ErrDelayTooLong = plan.ErrDelayTooLong
	ErrInvalidMessage = wire.ErrInvalid
	ErrTooManyDestinations = plan.ErrTooManyDestinations
	ErrUnroutable = transport.ErrUnroutable
	ErrRejected = transport.ErrRejected
	ErrMissing = transport.ErrMissing
	ErrBusy = letters.ErrBusy
	ErrNoPlugin = plugin.ErrMissing
	ErrUnshielded = ladder.ErrUnshielded
	ErrNotConnected = transport.ErrNotConnected
	ErrTimeout = transport.ErrTimeout
	ErrBlocked = transport.ErrBlocked
	ErrNoChannel = transport.ErrNoChannel
	ErrNoDispatcher = keyed.ErrNoDispatcher
	ErrInterrupted = consume.ErrInterrupted
	ErrDraining = consume.ErrDraining
	ErrClosed = transport.ErrClosed
}

// sayWhatFailed is deferred by a call on a topic or a queue, to put the action and that name in its error.
func sayWhatFailed(err *error, action, name string) {
	if *err != nil {
		*err = fmt.Errorf("millpond: %s %s: %w", action, plan.Quote(name), *err)
	}
}
