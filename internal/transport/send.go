package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/rabbitmq/amqp091-go"
)

// largeBody is the size from which a broker's limit might refuse a message.
const largeBody = 1 << 20

// IfUnroutable says what to do about a message that no queue takes.
type IfUnroutable uint8

const (
	// Drop lets the broker discard it.
	Drop IfUnroutable = iota
	// Fail fails the call.
	Fail
	// Redeclare takes it as a sign that something is missing.
	Redeclare
)

// Message is a message with its address.
type Message struct {
	amqp091.Publishing
	Exchange, Key string
	IfUnroutable  IfUnroutable
	// Index is its place in its Batch, which Send fills in.
	Index int
	// Stored is set by Send once the message is known to be safe, also if the call then fails.
	Stored bool
}

// Batch is the messages of one call.
type Batch struct {
	Messages      []Message
	Transactional bool
	// Redeclare restores what the messages need, after the broker said that something is
	// missing. It is given those that are about to be sent again, and may change their
	// addresses. It is called once at most, and may be nil.
	Redeclare func(again []Message) error
}

// errReturned is a message that no queue took, and that Redeclare may help.
var errReturned = fmt.Errorf("%w: a queue or binding is missing", ErrUnroutable)

// Send returns nil once the broker has confirmed every message. After any
// other result, each message may or may not have been taken.
//
// Calls share channels, so that their confirms are batched. When the broker
// closes a shared channel no caller knows whose fault that was, so each sends
// its doubtful messages again on a channel of its own.
func (l *Link) Send(ctx context.Context, batch Batch) error {
	for i := range batch.Messages {
		batch.Messages[i].Index = i
	}
	kind := confirming
	if batch.Transactional {
		kind = transacting
	}
	pending := batch.Messages
	private := batch.Transactional || slices.ContainsFunc(pending, needsPrivate)
	for {
		var fates []Fate
		var err error
		if private {
			fates, err = l.offerAlone(ctx, pending, kind)
		} else {
			fates, err = l.offerOn(ctx, pending, nil)
		}
		if fates != nil {
			pending, err = batch.findDoubtful(pending, fates, err)
		}
		missing := Code(err) == amqp091.NotFound || errors.Is(err, errReturned)
		switch {
		case missing && batch.Redeclare != nil:
			if err := batch.Redeclare(pending); err != nil {
				return err
			}
			batch.Redeclare = nil
		case private || !missing && !isChannelError(err):
			return l.explain(err)
		}
		private = true
	}
}

// needsPrivate is true of messages whose refusal or return is to be expected.
func needsPrivate(m Message) bool {
	return m.IfUnroutable == Fail || len(m.Body) >= largeBody || m.UserId != ""
}

// findDoubtful marks the offered messages that are stored. It returns those that sending
// again may help, and why the offer has failed. reason is why some are Unanswered.
func (b *Batch) findDoubtful(offered []Message, fates []Fate, reason error) (doubtful []Message, err error) {
	var refusal error // which sending again cannot cure
	for i, fate := range fates {
		switch m := &offered[i]; {
		case fate == Taken:
			b.Messages[m.Index].Stored = true
		case fate == Rejected:
			refusal = cmp.Or(refusal, ErrRejected)
		case fate == Unanswered, m.IfUnroutable != Fail:
			doubtful = append(doubtful, *m)
			reason = cmp.Or(reason, errReturned)
		case refusal == nil:
			refusal = fmt.Errorf("%w: Mandatory is set, and exchange %q has no route for key %q", ErrUnroutable, m.Exchange, m.Key)
		}
	}
	return doubtful, cmp.Or(refusal, reason)
}
