package millpondtest

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/letters"
	"github.com/millpond-go/millpond/internal/plan"
)

// DeadLetters lists a queue's dead letters, oldest first. It ends the test if
// there is no such queue, so that a mistyped name cannot pass for an empty list.
func (b *Broker) DeadLetters(queue string) []millpond.DeadLetter {
	b.t.Helper()
	service := b.letters()
	defer service.Close()
	var list []millpond.DeadLetter
	for raw, err := range service.List(context.Background(), queue, letters.Selection{}) {
		if err != nil {
			b.t.Fatalf("millpondtest: %v", err)
			return nil
		}
		list = append(list, millpond.ReadDeadLetter(raw, millpond.Marshaler{}))
	}
	return list
}

// Requeue moves a queue's dead letters back with a fresh budget, and returns
// how many. It ends the test if there is no such queue.
func (b *Broker) Requeue(queue string) int {
	b.t.Helper()
	service := b.letters()
	defer service.Close()
	n, err := service.Requeue(context.Background(), queue, letters.Selection{}, 0)
	if err != nil {
		b.t.Fatalf("millpondtest: %v", err)
	}
	return n
}

func (b *Broker) letters() *letters.Service {
	return letters.New(context.Background(), letters.Config{
		Store: store{b}, Backend: memory{b},
		OnError: func(queue string, err error) { b.t.Errorf("millpondtest: dead letters of %q: %v", queue, err) },
	})
}

// store is the letters.Store of a Broker.
type store struct {
	*Broker
}

// deadLettersOf needs s.mu.
func (s store) deadLettersOf(name string) (*queue, error) {
	if s.queues[name] == nil {
		return nil, fmt.Errorf("queue %q is %w; the queues are %q", name, millpond.ErrMissing, slices.Sorted(maps.Keys(s.queues)))
	}
	return s.declare(plan.DeadName(name)), nil
}

func (s store) Count(_ context.Context, queue string) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	dead, err := s.deadLettersOf(queue)
	if err != nil {
		return 0, err
	}
	return len(dead.returned) + len(dead.fresh), nil
}

func (s store) WayBack(_ context.Context, queue string) (plan.Destination, error) {
	return plan.Back(queue, false), nil
}

func (s store) Read(_ context.Context, queue string, use func(letters.Reader) error) error {
	s.reading.Lock()
	defer s.reading.Unlock()
	s.mu.Lock()
	dead, err := s.deadLettersOf(queue)
	if err != nil {
		s.mu.Unlock()
		return err
	}
	r := &reader{letters: slices.Concat(dead.returned, dead.fresh), removed: map[int]bool{}}
	dead.returned = nil
	dead.fresh = nil
	s.mu.Unlock()

	err = use(r)
	s.mu.Lock()
	defer s.mu.Unlock()
	for position, letter := range r.letters {
		if !r.removed[position] {
			dead.returned = append(dead.returned, letter)
		}
	}
	dead.deliver()
	return err
}

// reader has a queue's dead letters to itself.
type reader struct {
	letters []stored
	next    int
	removed map[int]bool
}

func (r *reader) Len() int { return len(r.letters) }

func (r *reader) Page(most int, each func(amqp091.Delivery) error) (int, error) {
	page := r.letters[r.next:min(r.next+most, len(r.letters))]
	for i, letter := range page {
		r.next++
		if err := each(letter.Delivery); err != nil {
			return i + 1, err
		}
	}
	return len(page), nil
}

func (r *reader) Remove(positions []int) error {
	for _, position := range positions {
		r.removed[position] = true
	}
	return nil
}
