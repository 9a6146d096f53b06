package letters

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

var errFull = errors.New("the queue is full")

// memory is a store of one queue, and the backend that leads back to it.
type memory struct {
	backend.Backend
	pageSize int
	// room is how many copies the queue takes.
	room int
	// slowPutBack, if set, holds every put-back up until it is closed.
	slowPutBack chan struct{}
	// failAt, if above zero, is the position at which reading fails.
	failAt int

	turn     sync.Mutex
	dead     []amqp091.Delivery
	requeued []string
	read     int
}

func serve(t *testing.T, m *memory) *Service {
	service := New(t.Context(), Config{Store: m, Backend: m})
	t.Cleanup(service.Close)
	return service
}

func (m *memory) WayBack(_ context.Context, queue string) (plan.Destination, error) {
	return plan.Back(queue, false), nil
}

func (m *memory) Read(_ context.Context, _ string, use func(Reader)) error {
	m.turn.Lock()
	defer m.turn.Unlock()
	r := &memoryReader{memory: m, letters: m.dead, removed: map[int]bool{}}
	use(r)
	if m.slowPutBack != nil {
		<-m.slowPutBack
	}
	m.dead = nil
	for position, raw := range r.letters {
		if !r.removed[position] {
			m.dead = append(m.dead, raw)
		}
	}
	m.read = r.next
	return nil
}

func (m *memory) Round(wait time.Duration) (time.Duration, error) { return wait, nil }

func (m *memory) Send(_ context.Context, batch []backend.Message) error {
	taken := batch[:min(len(batch), m.room-len(m.requeued))]
	for _, message := range taken {
		m.requeued = append(m.requeued, message.MessageId)
	}
	if len(taken) == len(batch) {
		return nil
	}
	for i := range taken {
		taken[i].Stored = true
	}
	return errFull
}

// left waits for the turn that is under way.
func (m *memory) left() []string {
	m.turn.Lock()
	defer m.turn.Unlock()
	return idsOf(m.dead)
}

type memoryReader struct {
	*memory
	letters []amqp091.Delivery
	next    int
	removed map[int]bool
}

func (r *memoryReader) Len() int { return len(r.letters) }

func (r *memoryReader) Page(most int, each func(amqp091.Delivery) error) (int, error) {
	page := r.letters[r.next:][:min(most, r.pageSize, len(r.letters)-r.next)]
	for _, raw := range page {
		if r.failAt > 0 && r.next == r.failAt {
			return 0, ErrBusy
		}
		r.next++
		if err := each(raw); err != nil {
			return 0, err
		}
	}
	return len(page), nil
}

func (r *memoryReader) Remove(entries []Entry) error {
	for _, entry := range entries {
		position := entry.Position
		if r.removed[position] || position >= r.next {
			return errors.New("that letter is not held")
		}
		r.removed[position] = true
	}
	return nil
}

// numbered is n letters that died one after another, each with its number as id.
func numbered(n int, priority func() uint8) []amqp091.Delivery {
	var dead []amqp091.Delivery
	for i := range n {
		d := amqp091.Delivery{MessageId: strconv.Itoa(i), Priority: priority(), Body: []byte("body")}
		dead = append(dead, wire.Deliver(wire.SealDeadLetter(d, wire.Death{At: time.UnixMilli(int64(i + 1))}), "", ""))
	}
	return dead
}

func noPriority() uint8 { return 0 }

func idsOf(dead []amqp091.Delivery) []string {
	var ids []string
	for raw := range slices.Values(dead) {
		ids = append(ids, raw.MessageId)
	}
	return ids
}

func listed(t *testing.T, service *Service, selection Selection) []string {
	t.Helper()
	var ids []string
	for raw, err := range service.List(t.Context(), "q", selection) {
		require.NoError(t, err)
		ids = append(ids, raw.MessageId)
	}
	return ids
}
