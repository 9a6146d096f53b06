package letters

import (
	"context"
	"errors"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
)

// ErrBusy marks dead letters that cannot all be seen, because someone else holds some.
var ErrBusy = errors.New("not all of them can be seen")

// Store is where dead letters are kept. Its methods take the name of the queue
// in which the messages failed, and fail for a queue that does not exist.
type Store interface {
	// Read waits until no other reader has them, and gives use all of a queue's dead letters. It
	// then puts back, in order, those that use did not remove. That can take
	// long, and goes on when ctx has ended.
	Read(ctx context.Context, queue string, use func(Reader)) error
	// WayBack prepares the destination that reaches the queue and no other. If
	// that is not a queue destination, no delayed message can take it.
	WayBack(ctx context.Context, queue string) (plan.Destination, error)
}

// Reader goes once through the letters that were there when it began. A
// letter's position is how many came before it. One goroutine uses it at a time.
type Reader interface {
	// Len is how many letters there were.
	Len() int
	// Page passes the next letters to each: at least one and at most most, or
	// none at the end. It returns how many.
	Page(most int, each func(amqp091.Delivery) error) (int, error)
	// Remove deletes letters that Page has passed.
	Remove(entries []Entry) error
}

// Selection picks letters.
type Selection struct {
	// Match is nil to pick every letter.
	Match func(raw amqp091.Delivery) bool
	// Limit picks only the first that match. Zero is no limit.
	Limit int
	// NewestFirst reverses the order, which is otherwise oldest first.
	NewestFirst bool
}

// oldestOnly is how many of the oldest that match are enough, or 0 if all are needed.
func (s Selection) oldestOnly() int {
	if s.NewestFirst {
		return 0
	}
	return s.Limit
}

func (s Selection) matches(raw amqp091.Delivery) bool { return s.Match == nil || s.Match(raw) }
