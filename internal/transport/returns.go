package transport

import (
	"hash/maphash"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"
)

// fingerprint stands in for the sequence number that a return lacks. Messages
// that share one are all sent again, so a clash can only cause a duplicate.
type fingerprint struct {
	exchange, key, messageID, uuid string
	body                           uint64
}

var bodySeed = maphash.MakeSeed()

func newFingerprint(exchange, key, messageID string, headers amqp091.Table, body []byte) fingerprint {
	uuid, _ := headers[amqp.DefaultMessageUUIDHeaderKey].(string)
	return fingerprint{exchange: exchange, key: key, messageID: messageID, uuid: uuid, body: maphash.Bytes(bodySeed, body)}
}

func (m *Message) fingerprint() fingerprint {
	return newFingerprint(m.Exchange, m.Key, m.MessageId, m.Headers, m.Body)
}

// returned is an entry in a channel's list of returned messages. Entries point
// forwards only, so those that no call can reach any more are collected.
type returned struct {
	message fingerprint
	next    atomic.Pointer[returned]
}

func (r *returned) append(message amqp091.Return) *returned {
	next := &returned{message: newFingerprint(message.Exchange, message.RoutingKey, message.MessageId, message.Headers, message.Body)}
	r.next.Store(next)
	return next
}

// later is the set of messages that were returned after this entry.
func (r *returned) later() map[fingerprint]bool {
	var messages map[fingerprint]bool
	for entry := r.next.Load(); entry != nil; entry = entry.next.Load() {
		if messages == nil {
			messages = map[fingerprint]bool{}
		}
		messages[entry.message] = true
	}
	return messages
}
