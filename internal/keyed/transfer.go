package keyed

import (
	"errors"
	"fmt"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

// The calls of a migration or an export. machine/migration.go says how they work together.
const (
	// Members asks for a page of a key's line, from the number in ID on. Each entry has only a message's
	// ID and UUID, its due time, its number as Behind, and the state Out if the user's queue may have it.
	// Unless Time is 0, the line starts no message for StopLasts.
	Members Op = 'n'
	// Fetch asks for the dispatcher's copy of the message with this ID, as Message.Encode gives it.
	Fetch Op = 'g'
	// Lend is an Identify which notes that the message is on its way to another broker. If
	// it is in a line, that starts no more messages until it is empty.
	Lend Op = 'l'
	// Remove cancels the message with this ID, and no other of its key. It ends the note.
	Remove Op = 'r'
	// Forget ends the note, and lets the key's line start messages again after it has had a Migrated one.
	// Until then, a Migrated message with the same ID is dropped. Found says that a program has used
	// the key since Time, so that a Migrated message that was made at that time has given way.
	Forget Op = 'e'
	// Migrating asks for the topic, key and ID of each message that has such a note.
	Migrating Op = 'o'
)

// StopLasts is how long a line waits for a migration that may have ended.
const StopLasts = time.Minute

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
