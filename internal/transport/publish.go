package transport

import (
	"context"
	"errors"
	"slices"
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

// Offer sends messages once, and returns the fate of each. If any is Unanswered, it
// returns the reason too. If not all could be sent, it returns no fates.
func (l *Link) Offer(ctx context.Context, messages []Message) ([]Fate, error) {
	fates, err := l.offerAlone(ctx, messages, offering)
	return fates, l.explain(err)
}

// offerAlone is Offer on a channel that no other call uses meanwhile.
func (l *Link) offerAlone(ctx context.Context, messages []Message, kind channelKind) ([]Fate, error) {
	if err := l.awaitWritable(ctx); err != nil {
		return nil, err
	}
	c, err := l.borrow(ctx, kind)
	if err != nil {
		return nil, err
	}
	fates, err := l.offerOn(ctx, messages, c)
	l.giveBack(c, err == nil && c.usable() && (kind == offering || !c.rejected.Load()))
	return fates, err
}

// offerOn is Offer on own, or on the shared channels if that is nil.
func (l *Link) offerOn(ctx context.Context, messages []Message, own *channel) ([]Fate, error) {
	all, err := l.publish(ctx, messages, own)
	if all == nil {
		return nil, err
	}
	fates := readFates(all, messages)
	if i := slices.Index(fates, Unanswered); i >= 0 && err == nil {
		err = l.awaitReason(ctx, all[i].channel)
	}
	return fates, err
}

// publish sends on own, or on the shared channels if that is nil. It returns once
// each message has an answer, or has lost its channel.
// If all were sent and an answer does not come, it returns them with the error.
func (l *Link) publish(ctx context.Context, messages []Message, own *channel) ([]sent, error) {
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
		err := l.awaitWritable(ctx)
		if err == nil && i >= window && all[i-window].confirm != nil {
			err = l.awaitConfirm(ctx, all[i-window])
		}
		if err == nil && own == nil && (i == 0 || m.Exchange != messages[i-1].Exchange) {
			c, err = l.sharedChannel(ctx, m.Exchange)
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
		err := l.Call(ctx, own.amqp.TxCommit)
		if errors.Is(err, amqp091.ErrClosed) {
			err = l.awaitReason(ctx, own)
		}
		if err != nil {
			return nil, err
		}
	}
	for _, s := range all {
		if s.confirm == nil {
			continue
		}
		if err := l.awaitConfirm(ctx, s); err != nil {
			return all, err
		}
	}
	l.lastConfirm.Store(time.Now().UnixNano())
	return all, nil
}

func (l *Link) awaitConfirm(ctx context.Context, s sent) error {
	err := l.wait(ctx, s.confirm.Done())
	// An offer may well go to a queue that is sick, which says nothing of the node.
	if errors.Is(err, ErrTimeout) && s.channel.kind != offering {
		l.noteStall()
	}
	return err
}

// awaitWritable waits out an alarm and a full socket.
func (l *Link) awaitWritable(ctx context.Context) error {
	if alarm := l.alarm.Load(); alarm != nil {
		if err := l.wait(ctx, alarm.lifted); err != nil {
			return err
		}
	}
	for full := l.socket.full(); full != nil; full = l.socket.full() {
		if err := l.wait(ctx, full); err != nil {
			return err
		}
	}
	return nil
}

// awaitReason returns why a channel has closed, which is known a moment after the fact.
func (l *Link) awaitReason(ctx context.Context, c *channel) error {
	if err := l.wait(ctx, c.done); err != nil {
		return err
	}
	return c.reason
}
