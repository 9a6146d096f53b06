package keyed

import (
	"errors"
	"fmt"
	"slices"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/wire"
)

// ErrLaterRelease marks a carrier with an item that this release does not know.
var ErrLaterRelease = errors.New("a later release has stored it")

// ParseCarrier returns the messages of a carrier that has been taken off the ladder, and
// the ID of the index that knew them. They may have been cancelled or replaced since.
func ParseCarrier(d amqp091.Delivery) (messages []*Message, index uint64, err error) {
	if d.Type != bundleType && d.Type != interimType {
		return nil, 0, fmt.Errorf("it is addressed to an inbox, and is no carrier: its type is %.40q", d.Type)
	}
	bundle, err := ParseBundle(d.Body)
	if err != nil {
		return nil, 0, err
	}
	for _, item := range bundle.Items {
		message, known := item.(*Message)
		if !known {
			return nil, 0, ErrLaterRelease
		}
		messages = append(messages, message)
	}
	return messages, bundle.Index, nil
}

// TrimCarrier returns the body of a carrier that has only the messages with these IDs, or nil if it has none of them.
func TrimCarrier(body []byte, keep map[uint64]bool) []byte {
	bundle, _ := ParseBundle(body) // ParseCarrier has accepted it.
	bundle.Items = slices.DeleteFunc(bundle.Items, func(item Item) bool { return !keep[item.(*Message).ID] })
	if len(bundle.Items) == 0 {
		return nil
	}
	return bundle.Publishing(wire.Record{}).Body
}
