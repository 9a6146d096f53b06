// Package millpondtest is an in-memory Pub/Sub with millpond's delays, retries
// and dead letters. It runs the same code as the real one, short of the network.
//
// Under testing/synctest its clock is the bubble's, so a test of a 30-minute
// timeout takes milliseconds.
package millpondtest

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// Broker holds topics, queues and waiting messages. They outlast the
// publishers and subscribers, as on RabbitMQ.
//
// A topic reaches the queue of every group that has subscribed to it. With no
// queue, an ordinary message is dropped and a delayed one is held for the first.
type Broker struct {
	t       testing.TB
	planner *plan.Planner

	mu      sync.Mutex
	queues  map[string]*queue
	topics  map[string][]*queue
	held    map[string][]amqp091.Delivery // by topic
	waiting []waiting                     // by arrival
	timer   *time.Timer
}

type waiting struct {
	arrival  time.Time
	to       plan.Destination
	delivery amqp091.Delivery
}

// NewBroker returns an empty broker. It and all its publishers and subscribers
// are closed when the test ends. With synctest, call it inside the bubble.
func NewBroker(t testing.TB) *Broker {
	b := &Broker{
		t: t, planner: plan.NewPlanner(plan.DefaultConfig()),
		queues: map[string]*queue{}, topics: map[string][]*queue{}, held: map[string][]amqp091.Delivery{},
	}
	b.timer = time.AfterFunc(time.Hour, b.release)
	b.timer.Stop()
	t.Cleanup(func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.waiting = nil
		b.timer.Stop()
	})
	return b
}

// The methods below need b.mu.

func (b *Broker) queue(name string) *queue {
	if b.queues[name] == nil {
		b.queues[name] = &queue{name: name, broker: b, changed: make(chan struct{})}
	}
	return b.queues[name]
}

func (b *Broker) bind(topic, name string) *queue {
	q := b.queue(name)
	if !slices.Contains(b.topics[topic], q) {
		b.topics[topic] = append(b.topics[topic], q)
		q.push(b.held[topic]...)
		delete(b.held, topic)
	}
	return q
}

func (b *Broker) schedule(p amqp091.Publishing, to plan.Destination, wait time.Duration) {
	w := waiting{arrival: time.Now().Add(wait), to: to, delivery: wire.Deliver(p, "", to.Key)}
	i, _ := slices.BinarySearchFunc(b.waiting, w, func(other, w waiting) int {
		if other.arrival.After(w.arrival) {
			return 1
		}
		return -1
	})
	b.waiting = slices.Insert(b.waiting, i, w)
	b.timer.Reset(time.Until(b.waiting[0].arrival))
}

func (b *Broker) fanOut(topic string, d amqp091.Delivery) {
	for _, q := range b.topics[topic] {
		q.push(d)
	}
}

// release delivers what is due. It takes b.mu itself.
func (b *Broker) release() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for ; len(b.waiting) > 0; b.waiting = b.waiting[1:] {
		switch w := b.waiting[0]; {
		case time.Now().Before(w.arrival):
			b.timer.Reset(time.Until(w.arrival))
			return
		case w.to.IsQueue():
			b.queue(w.to.Key).push(w.delivery)
		case len(b.topics[w.to.Key]) == 0:
			b.held[w.to.Key] = append(b.held[w.to.Key], w.delivery)
		default:
			b.fanOut(w.to.Key, w.delivery)
		}
	}
}
