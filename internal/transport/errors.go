package transport

import (
	"errors"

	"github.com/rabbitmq/amqp091-go"
)

// The ways in which talking to the broker fails.
var (
	ErrClosed       = errors.New("closed")
	ErrNotConnected = errors.New("not connected to RabbitMQ")
	ErrTimeout      = errors.New("RabbitMQ did not answer in time")
	ErrBlocked      = errors.New("RabbitMQ blocks publishers during an alarm")
	ErrRejected     = errors.New("RabbitMQ rejected the message: a queue is full or unavailable")
	ErrMissing      = errors.New("missing on the broker")
	ErrUnroutable   = errors.New("no queue took the message")
	// ErrNoLeader is a quorum queue that exists and does not answer.
	ErrNoLeader = errors.New("it has no leader")
)

// Code is the AMQP reply code with which the broker refused something, or 0.
func Code(err error) int {
	if err == nil { // errors.As would allocate.
		return 0
	}
	var refusal *amqp091.Error
	if errors.As(err, &refusal) && refusal.Server {
		return refusal.Code
	}
	return 0
}

// isChannelError tells whether the broker closed a channel and kept the connection.
func isChannelError(err error) bool {
	var refusal *amqp091.Error
	return errors.As(err, &refusal) && refusal.Server && refusal.Recover
}
