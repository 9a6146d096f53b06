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
	// Index is the caller's own, by which it knows the message again in Reroute and Stored.
	Index int
}

// Batch is the messages of one call.
type Batch struct {
	Messages      []Message
	Transactional bool
	// Redeclare restores what the messages need, after the broker said that
	// something is missing. It is called once at most, and may be nil.
	Redeclare func() error
	// Reroute is called after Redeclare with the messages that are about to be
	// sent again, and may change their addresses. It may be nil.
	Reroute func(again []Message) error
	// Stored is told the Index of each message that is known to be safe, also
	// when the call fails. It may be nil.
	Stored func(index int)
}

// errReturned is a message that no queue took, and that Redeclare may help.
var errReturned = fmt.Errorf("%w: a queue or binding is missing", ErrUnroutable)

// Send returns nil once the broker has confirmed every message. After any
// other result, each message may or may not have been taken.
//
// Calls share channels, so that their confirms are batched. When the broker
// closes a shared channel no caller knows whose fault that was, so each sends
// its doubtful messages again on a channel of its own.
func (l *Link) Send(ctx context.Context, batch Batch) (err error) {
	w := l.newWaiter(ctx)
	defer w.stop()
	pending := batch.Messages
	private := batch.Transactional || slices.ContainsFunc(pending, needsPrivate)
	redeclared := false
	for {
		if private {
			pending, err = l.sendPrivate(w, pending, &batch)
		} else {
			pending, err = l.sendOn(w, pending, nil, batch.Stored)
		}
		missing := Code(err) == amqp091.NotFound || errors.Is(err, errReturned)
		switch {
		case missing && !redeclared:
			if err := batch.restore(pending); err != nil {
				return err
			}
			redeclared = true
		case private || !isChannelError(err):
			return l.explain(err)
		}
		private = true
	}
}

func (b *Batch) restore(again []Message) error {
	if b.Redeclare != nil {
		if err := b.Redeclare(); err != nil {
			return err
		}
	}
	if b.Reroute != nil {
		return b.Reroute(again)
	}
	return nil
}

// needsPrivate is true of messages whose refusal or return is to be expected.
func needsPrivate(m Message) bool {
	return m.IfUnroutable == Fail || len(m.Body) >= largeBody || m.UserId != ""
}

func (l *Link) sendPrivate(w *waiter, messages []Message, batch *Batch) ([]Message, error) {
	if err := w.writable(); err != nil {
		return messages, err
	}
	kind := confirming
	if batch.Transactional {
		kind = transacting
	}
	c, err := l.borrow(w, kind)
	if err != nil {
		return messages, err
	}
	doubtful, err := l.sendOn(w, messages, c, batch.Stored)
	l.giveBack(c, err == nil)
	return doubtful, err
}

// sendOn sends on own, or on the shared channels if that is nil. With an error it
// returns the messages that are not known to be safe.
func (l *Link) sendOn(w *waiter, messages []Message, own *channel, stored func(int)) ([]Message, error) {
	all, err := l.publish(w, messages, own)
	if err != nil {
		return messages, err
	}
	return findDoubtful(w, messages, all, stored)
}

// findDoubtful reads the broker's answers to messages that have all had one.
func findDoubtful(w *waiter, messages []Message, all []sent, stored func(int)) ([]Message, error) {
	var (
		doubtful []Message
		failure  error // which sending again may cure
		refusal  error // which it cannot
		answers  answerReader
	)
	for i, s := range all {
		m := &messages[i]
		switch fate := answers.fate(s, m); {
		case fate == Rejected:
			refusal = cmp.Or(refusal, ErrRejected)
		case fate == Unanswered:
			if err := w.wait(s.channel.done); err != nil {
				return messages, err
			}
			doubtful = append(doubtful, *m)
			failure = s.channel.reason
		case fate == Taken:
			if stored != nil {
				stored(m.Index)
			}
		case m.IfUnroutable == Fail:
			if refusal == nil {
				refusal = fmt.Errorf("%w: Mandatory is set, and exchange %q has no route for key %q", ErrUnroutable, m.Exchange, m.Key)
			}
		default:
			doubtful = append(doubtful, *m)
			failure = cmp.Or(failure, errReturned)
		}
	}
	if refusal != nil {
		return messages, refusal
	}
	return doubtful, failure
}
