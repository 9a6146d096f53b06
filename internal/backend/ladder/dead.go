package ladder

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

func deadLetter(queue string, letter amqp091.Publishing) transport.Message {
	return transport.Message{Publishing: letter, Exchange: plan.DeadName(queue), IfUnroutable: transport.Redeclare}
}

// StoreDeadLetters adds sealed letters to the dead letters of a queue.
func (l *Ladder) StoreDeadLetters(ctx context.Context, queue plan.Destination, letters ...amqp091.Publishing) error {
	link, err := l.conn.Link(ctx)
	if err != nil {
		return err
	}
	messages := make([]transport.Message, len(letters))
	for i, letter := range letters {
		if err := wire.Check(letter, link.Frame()); err != nil {
			return err
		}
		messages[i] = deadLetter(queue.Key, letter)
	}
	if err := l.provideDeadLetters(ctx, link, queue); err != nil {
		return err
	}
	return link.Send(ctx, transport.Batch{Messages: messages, Redeclare: func() error {
		l.objects.forget(plan.DeadObjects(queue.Key, false))
		return l.provideDeadLetters(ctx, link, queue)
	}})
}

func (l *Ladder) provideDeadLetters(ctx context.Context, link *transport.Link, queue plan.Destination) error {
	if queue.Mode != plan.ToTemporary {
		l.keepDeadLetters(l.conn, queue.Key, time.Now().Add(l.config.sweepPause(0))) // Its first use renews it.
		if err := l.objects.ensure(ctx, link, nil, plan.DeadObjects(queue.Key, false)); err != nil {
			return err
		}
		return l.listDeadLetters(ctx, plan.DeadName(queue.Key))
	}
	// Declaring each time renews the lease of this classic queue, and remembers
	// nothing of queues that come and go.
	for _, o := range plan.DeadObjects(queue.Key, true) {
		if err := l.config.declareOrVerify(ctx, link, o); err != nil {
			return err
		}
	}
	return nil
}

// listDeadLetters has other programs keep the queue too, if the vhost has a registry.
func (l *Ladder) listDeadLetters(ctx context.Context, name string) error {
	if !l.keptUp.Load() || !l.MayDeclare() {
		return nil
	}
	link, err := l.conn.Link(ctx)
	if err != nil {
		return err
	}
	return l.registry.addOnce(ctx, link, name)
}

// deadLetterQueues are those that this program keeps from expiring. It cannot leave
// that to the registry: a vhost with no delays has none, and other users may not read them.
type deadLetterQueues struct {
	started sync.Once

	mu  sync.Mutex
	due map[string]time.Time // when each is next renewed
}

func newDeadLetterQueues() *deadLetterQueues { return &deadLetterQueues{due: map[string]time.Time{}} }

// KeepDeadLetters keeps an `expires` policy from deleting the dead letters of a
// durable queue, for as long as they exist and this user may read them.
func (l *Ladder) KeepDeadLetters(conn *transport.Conn, queue string) {
	l.keepDeadLetters(conn, queue, time.Now())
}

func (l *Ladder) keepDeadLetters(conn *transport.Conn, queue string, from time.Time) {
	l.dead.mu.Lock()
	name := plan.DeadName(queue)
	if _, kept := l.dead.due[name]; !kept {
		l.dead.due[name] = from
	}
	l.dead.mu.Unlock()
	l.dead.started.Do(func() { l.spawn(func() { l.renewDeadLetters(conn) }) })
}

func (l *Ladder) renewDeadLetters(conn *transport.Conn) {
	for transport.Sleep(l.open, time.Second) {
		link, err := conn.Await(l.open)
		if err != nil {
			return
		}
		for _, name := range l.dead.takeDue(l.config) {
			holdsLetters, err := renewDeadLetterQueue(l.open, link, name)
			if err == nil && holdsLetters {
				err = l.listDeadLetters(l.open, name)
			}
			if isRefusal(err) || errors.Is(err, transport.ErrMissing) {
				l.dead.drop(name)
			} else {
				l.config.report(l.open, "keep dead letters from expiring", name, err)
			}
		}
	}
}

func (d *deadLetterQueues) takeDue(config Config) (names []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	for name, due := range d.due {
		if !due.After(now) {
			names = append(names, name)
			d.due[name] = now.Add(config.sweepPause(len(d.due)))
		}
	}
	return names
}

func (d *deadLetterQueues) drop(name string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.due, name)
}

// renewDeadLetterQueue leaves a queue to whoever is reading it. It spares the side
// connection while the queue is empty: a basic.get then counts as a use, and takes nothing.
func renewDeadLetterQueue(ctx context.Context, link *transport.Link, name string) (holdsLetters bool, err error) {
	var state amqp091.Queue
	err = link.Request(ctx, func(ch *amqp091.Channel) (err error) {
		state, err = ch.QueueDeclarePassive(name, true, false, false, false, nil)
		if err != nil || state.Messages+state.Consumers > 0 {
			return err
		}
		d, found, err := ch.Get(name, false)
		if err != nil || !found {
			return err
		}
		if err := d.Nack(false, true); err != nil {
			return err
		}
		_, err = ch.QueueDeclarePassive(name, true, false, false, false, nil)
		return err
	})
	if err != nil || state.Messages == 0 || state.Consumers > 0 {
		return false, err
	}
	// Every subscriber does this, also where nothing is delayed, and each new
	// connection is a line in the broker's log. RabbitMQ 3 needs none after the first.
	renewal := transport.Renewal{Queue: name, Patience: link.Timeout()}
	if link.AtLeast(4, 0) {
		renewal.Linger = 2 * longestSweep
	}
	return true, link.Renew(ctx, renewal)
}
