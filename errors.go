package millpond

import (
	"github.com/millpond-go/millpond/internal/backend/ladder"
	"github.com/millpond-go/millpond/internal/outbound"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

// Match these with errors.Is. A refusal by the broker also matches
// *amqp091.Error with errors.As.
var (
	// ErrInvalidDelay is a delay or time to live that does not parse.
	ErrInvalidDelay = outbound.ErrInvalidDelay
	// ErrDelayTooLong is a delay above the backend's limit.
	ErrDelayTooLong = plan.ErrDelayTooLong
	// ErrInvalidMessage is a message or name that the broker would refuse.
	ErrInvalidMessage = wire.ErrInvalid
	// ErrTooManyDestinations is reported by a client that would dispatch for more
	// exchanges than its connection has channels.
	ErrTooManyDestinations = plan.ErrTooManyDestinations

	// ErrUnroutable is an undelayed Mandatory message that no queue took.
	ErrUnroutable = transport.ErrUnroutable
	// ErrRejected is a message that a full or unavailable queue refused.
	ErrRejected = transport.ErrRejected
	// ErrMissing is a queue or exchange that does not exist and may not be declared.
	ErrMissing = transport.ErrMissing
	// ErrNoPlugin is [WithPlugin] on a broker that lacks the plugin.
	ErrNoPlugin = ladder.ErrNoPlugin

	// ErrNotConnected is a broker that cannot be reached, or a connection lost during the call.
	ErrNotConnected = transport.ErrNotConnected
	// ErrTimeout is a broker that made no progress within [WithTimeout].
	ErrTimeout = transport.ErrTimeout
	// ErrBlocked is what Ready returns during a memory or disk alarm.
	ErrBlocked = transport.ErrBlocked
	// ErrClosed is a call after Close.
	ErrClosed = transport.ErrClosed
)
