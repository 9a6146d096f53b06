package letters

import (
	"context"
	"iter"

	"github.com/rabbitmq/amqp091-go"
)

// List yields the selected letters, oldest first, and leaves them in place. An
// error is the last thing it yields.
func (s *Service) List(ctx context.Context, queue string, selection Selection) iter.Seq2[amqp091.Delivery, error] {
	return func(yield func(amqp091.Delivery, error) bool) {
		snapshot, err := s.headOrSnapshot(ctx, queue, selection)
		if err != nil {
			yield(amqp091.Delivery{}, err)
			return
		}
		defer snapshot.Close()
		for raw, err := range snapshot.Letters(ctx, Selection{Limit: selection.Limit, NewestFirst: selection.NewestFirst}) {
			if !yield(raw, err) || err != nil {
				snapshot.stopFilling()
				_ = snapshot.turn.await(ctx, false) // OnError hears of it.
				return
			}
		}
		read, total := snapshot.Progress()
		if err := snapshot.turn.await(ctx, read == total); err != nil {
			yield(amqp091.Delivery{}, err)
		}
	}
}

// headOrSnapshot spares a first page the wait for the one before it to be put
// back. Until then nobody can remove a letter, so the oldest are still the same.
func (s *Service) headOrSnapshot(ctx context.Context, queue string, selection Selection) (*Snapshot, error) {
	if head := s.useHead(queue, selection); head != nil {
		return head, nil
	}
	return s.Snapshot(ctx, queue, selection)
}

func (s *Service) useHead(queue string, selection Selection) *Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	head := s.heads[queue]
	if head == nil || isClosed(head.turn.over) {
		return nil
	}
	if selection.Match != nil || selection.oldestOnly() == 0 || selection.Limit > head.pile.selection.Limit {
		return nil
	}
	head.mu.Lock()
	defer head.mu.Unlock()
	head.users++
	return head
}

func (s *Service) setHead(queue string, head *Snapshot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heads[queue] = head
}

func (s *Service) dropHead(queue string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.heads, queue)
}
