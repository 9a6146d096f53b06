package millpondtest

import (
	"maps"
	"slices"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/letters"
	"github.com/millpond-go/millpond/internal/plan"
)

// DeadLetters lists a queue's dead letters, oldest first. It ends the test if
// there is no such queue, so that a mistyped name cannot pass for an empty list.
func (b *Broker) DeadLetters(queue string) []millpond.DeadLetter {
	b.t.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	var list []millpond.DeadLetter
	for _, letter := range b.deadLetterQueue(queue).ready() {
		list = append(list, millpond.ReadDeadLetter(letter.Delivery, millpond.Marshaler{}))
	}
	return list
}

// Requeue moves a queue's dead letters back with a fresh budget, and returns
// how many. It ends the test if there is no such queue.
func (b *Broker) Requeue(queue string) int {
	b.t.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	dead := b.deadLetterQueue(queue)
	ready := dead.ready()
	dead.returned = nil
	dead.fresh = nil
	for _, letter := range ready {
		b.arrive(letters.CopyBack(letter.Delivery, plan.Back(queue, false), 0))
	}
	return len(ready)
}

// deadLetterQueue needs b.mu.
func (b *Broker) deadLetterQueue(name string) *queue {
	b.t.Helper()
	if b.queues[name] == nil {
		b.t.Fatalf("millpondtest: queue %q is %v; the queues are %q", name, millpond.ErrMissing, slices.Sorted(maps.Keys(b.queues)))
	}
	return b.declare(plan.DeadName(name))
}
