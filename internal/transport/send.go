package transport

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/rabbitmq/amqp091-go"
)

const (
	// window bounds one call's unconfirmed messages. amqp091 scans all of a
	// channel's for each confirm.
	window = 1024
	// largeBody is the size from which a broker's limit might refuse a message.
	largeBody = 1 << 20
)

// IfUnroutable says what to do about a message that no queue takes.
type IfUnroutable uint8

const (
	// Drop lets the broker discard it.
	Drop IfUnroutable = iota
	// Fail fails the call.
	Fail
	// Redeclare takes it as a sign that something was deleted.
	Redeclare
)

// Message is a message with its address.
type Message struct {
	amqp091.Publishing
	Exchange, Key string
	IfUnroutable  IfUnroutable
}

// Batch is the messages of one call.
type Batch struct {
	Messages      []Message
	Transactional bool
	// Redeclare restores what the messages need, after the broker said that
	// something is missing.
	Redeclare func() error
}

// Send returns nil once the broker has confirmed every message. After any
// other result, each message may or may not have been taken.
//
// Calls share channels, so that their confirms are batched. When the broker
// closes a shared channel or returns a message on it, no caller knows whose
// fault that was, so each sends its doubtful messages again on a channel of its own.
func (l *Link) Send(ctx context.Context, batch Batch) (err error) {
	w := l.newWaiter(ctx)
	defer w.stop()
	pending, redeclared := batch.Messages, false
	private := batch.Transactional || slices.ContainsFunc(pending, needsPrivate)
	for ; ; private = true {
		if private {
			pending, err = l.sendPrivate(w, pending, batch.Transactional)
		} else {
			pending, err = l.sendOn(w, pending, nil)
		}
		missing := Code(err) == amqp091.NotFound || errors.Is(err, errMissing)
		switch {
		case missing && !redeclared:
			if err := batch.Redeclare(); err != nil {
				return err
			}
			redeclared = true
		case private || !isChannelError(err):
			return l.explain(err)
		}
	}
}

var errMissing = fmt.Errorf("%w: a queue or binding of millpond's is missing", ErrUnroutable)

// needsPrivate is true of messages whose refusal or return is to be expected.
func needsPrivate(m Message) bool {
	return m.IfUnroutable == Fail || len(m.Body) >= largeBody || m.UserId != ""
}

func (l *Link) sendPrivate(w *waiter, messages []Message, tx bool) ([]Message, error) {
	if err := w.writable(); err != nil {
		return messages, err
	}
	p, err := l.borrow(w, tx)
	if err != nil {
		return messages, err
	}
	doubtful, err := l.sendOn(w, messages, p)
	l.giveBack(p, err == nil)
	return doubtful, err
}

// flight is a message that awaits its confirm.
type flight struct {
	pipe    *pipe
	confirm *amqp091.DeferredConfirmation // nil in a transaction, and if sending failed
	before  *address                      // the pipe's last return before sending
}

// sendOn sends on own, or on the shared pipes if that is nil. With an error it
// returns the messages that are not known to be safe.
func (l *Link) sendOn(w *waiter, messages []Message, own *pipe) ([]Message, error) {
	flights, p := make([]flight, len(messages)), own
	for i := range messages {
		m := &messages[i]
		err := w.writable()
		if err == nil && i >= window && flights[i-window].confirm != nil {
			err = w.wait(flights[i-window].confirm.Done())
		}
		if err == nil && own == nil && (i == 0 || m.Exchange != messages[i-1].Exchange) {
			p, err = l.sharedPipe(w, m.Exchange)
		}
		if err != nil {
			return messages, err
		}
		flights[i] = flight{pipe: p, before: p.last.Load()}
		flights[i].confirm, err = p.ch.PublishWithDeferredConfirm(m.Exchange, m.Key, m.IfUnroutable != Drop, false, m.Publishing)
		if err != nil && !p.ch.IsClosed() {
			return messages, err
		}
	}
	if own != nil && own.tx {
		if err := l.Call(w.ctx, own.ch.TxCommit); err != nil {
			if errors.Is(err, amqp091.ErrClosed) && w.wait(own.done) == nil {
				err = own.reason
			}
			return messages, err
		}
	}
	return land(w, messages, flights)
}

// land awaits the confirms, then looks for returns.
func land(w *waiter, messages []Message, flights []flight) (doubtful []Message, failure error) {
	for _, f := range flights {
		if f.confirm != nil {
			if err := w.wait(f.confirm.Done()); err != nil {
				return messages, err
			}
		}
	}
	var (
		asked *pipe
		last  *address
	)
	for i, f := range flights {
		m := &messages[i]
		if !f.pipe.tx && (f.confirm == nil || !f.confirm.Acked()) {
			if !f.pipe.ch.IsClosed() {
				f.pipe.rejected.Store(true)
				return messages, ErrRejected
			}
			if err := w.wait(f.pipe.done); err != nil {
				return messages, err
			}
			doubtful, failure = append(doubtful, *m), f.pipe.reason
			continue
		}
		if m.IfUnroutable == Drop {
			continue
		}
		if asked != f.pipe {
			asked, last = f.pipe, f.pipe.lastReturn()
		}
		switch {
		case last == f.before:
		case m.IfUnroutable == Fail:
			return messages, fmt.Errorf("%w: Mandatory is set, and exchange %q has no route for key %q", ErrUnroutable, last.exchange, last.key)
		default:
			doubtful, failure = append(doubtful, *m), errMissing
		}
	}
	return doubtful, failure
}
