package transport

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/rabbitmq/amqp091-go"
)

// Inspect counts a queue's ready messages and its consumers.
func (l *Link) Inspect(ctx context.Context, queue string) (amqp091.Queue, error) {
	var found amqp091.Queue
	err := l.Request(ctx, func(ch *amqp091.Channel) (err error) {
		found, err = ch.QueueDeclarePassive(queue, true, false, false, false, nil)
		return err
	})
	if err != nil {
		return amqp091.Queue{}, err // The request may still be writing to found.
	}
	return found, nil
}

// Depth is how many messages a queue has for its consumers.
func (l *Link) Depth(ctx context.Context, queue string) (int, error) {
	found, err := l.Inspect(ctx, queue)
	switch {
	case Code(err) == amqp091.NotFound:
		return 0, fmt.Errorf("queue %q is %w: %w", queue, ErrMissing, err)
	case err != nil:
		return 0, err
	}
	return found.Messages, nil
}

// Request runs use on a channel that no one else has meanwhile, and that later
// requests use again. So use must await an answer last, and leave no consumer or
// unacked message behind. If Request fails, use may still be running.
func (l *Link) Request(ctx context.Context, use func(*amqp091.Channel) error) error {
	return l.Call(ctx, func() error {
		c := l.pool.takeIdle(requesting)
		if c == nil {
			var err error
			if c, err = l.newRequestChannel(); err != nil {
				return err
			}
		}
		if err := use(c.amqp); err != nil {
			return c.close(err)
		}
		if !l.pool.putIdle(c) {
			_ = c.amqp.Close()
		}
		return nil
	})
}

func (l *Link) newRequestChannel() (*channel, error) {
	ch, err := l.newAMQPChannel()
	if err != nil {
		return nil, err
	}
	return l.watchChannel(ch, requesting)
}

// Do runs use on a new channel, which a refusal cannot take from
// anyone else. If Do fails, use may still be running.
func (l *Link) Do(ctx context.Context, use func(*amqp091.Channel) error) error {
	return l.Call(ctx, func() error {
		c, err := l.newRequestChannel()
		if err != nil {
			return err
		}
		return c.close(use(c.amqp))
	})
}

// open returns a channel that setup has prepared. The caller closes it.
func (l *Link) open(ctx context.Context, setup func(*amqp091.Channel) error) (*amqp091.Channel, error) {
	var (
		ch      *amqp091.Channel
		decided atomic.Bool // by whichever comes first: the channel, or the caller giving up
	)
	err := l.Call(ctx, func() (err error) {
		ch, err = l.newAMQPChannel()
		if err != nil {
			return err
		}
		err = setup(ch)
		if err != nil || decided.Swap(true) {
			_ = ch.Close()
		}
		return err
	})
	if err != nil && !decided.Swap(true) {
		return nil, err
	}
	return ch, nil
}

// Call bounds a request to the broker, which amqp091 would await for ever.
// If Call fails, request may still be running.
func (l *Link) Call(ctx context.Context, request func() error) error {
	return l.call(ctx, request, func() {})
}

// call is Call. It calls ended once request has returned, or is known never to run.
func (l *Link) call(ctx context.Context, request func() error, ended func()) error {
	err := context.Cause(ctx)
	if err == nil {
		err = l.calls.Acquire(ctx, l)
	}
	if err != nil {
		ended()
		return err
	}
	var result error
	done := make(chan struct{})
	release := func() {
		l.calls.Release()
		ended()
		close(done)
	}
	started := l.workers.Go(func() {
		defer release()
		result = request()
	})
	if !started {
		release()
		return ErrNotConnected
	}
	if err := l.wait(ctx, done); err != nil {
		return err
	}
	return l.explain(result)
}
