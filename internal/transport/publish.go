package transport

import (
	"errors"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

// window bounds one call's unconfirmed messages. amqp091 scans all of a
// channel's for each confirm.
const window = 1024

// sent is a message that awaits its confirm.
type sent struct {
	channel *channel
	confirm *amqp091.DeferredConfirmation // nil in a transaction, and if sending failed
	before  *returned                     // the channel's last return before sending
}

// publish sends on own, or on the shared channels if that is nil. It returns once
// each message has an answer, or has lost its channel.
// If all were sent and an answer does not come, it returns them with the error.
func (l *Link) publish(w *waiter, messages []Message, own *channel) ([]sent, error) {
	all := make([]sent, len(messages))
	c := own
	var shared []*channel
	defer func() {
		for _, c := range shared {
			c.sharers.Add(-1)
		}
	}()
	for i := range messages {
		m := &messages[i]
		err := w.writable()
		if err == nil && i >= window && all[i-window].confirm != nil {
			err = l.awaitConfirm(w, all[i-window])
		}
		if err == nil && own == nil && (i == 0 || m.Exchange != messages[i-1].Exchange) {
			c, err = l.sharedChannel(w, m.Exchange)
			if err == nil {
				c.sharers.Add(1)
				shared = append(shared, c)
			}
		}
		if err != nil {
			return nil, err
		}
		all[i] = sent{channel: c, before: c.lastReturn.Load()}
		all[i].confirm, err = c.amqp.PublishWithDeferredConfirm(m.Exchange, m.Key, m.IfUnroutable != Drop, false, m.Publishing)
		if err != nil && !c.amqp.IsClosed() {
			return nil, err
		}
	}
	if own != nil && own.kind == transacting {
		if err := l.commit(w, own); err != nil {
			return nil, err
		}
	}
	for _, s := range all {
		if s.confirm == nil {
			continue
		}
		if err := l.awaitConfirm(w, s); err != nil {
			return all, err
		}
	}
	l.lastConfirm.Store(time.Now().UnixNano())
	return all, nil
}

func (l *Link) awaitConfirm(w *waiter, s sent) error {
	err := w.wait(s.confirm.Done())
	// An offer may well go to a queue that is sick, which says nothing of the node.
	if errors.Is(err, ErrTimeout) && s.channel.kind != offering {
		l.noteStall()
	}
	return err
}

func (l *Link) commit(w *waiter, c *channel) error {
	err := l.Call(w.ctx, c.amqp.TxCommit)
	if errors.Is(err, amqp091.ErrClosed) && w.wait(c.done) == nil {
		return c.reason
	}
	return err
}
