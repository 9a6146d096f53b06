package dispatcher

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/index"
	"github.com/millpond-go/millpond/internal/keyed/machine"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

// hiddenTries is how often a dispatcher waits for a missing chunk before it calls the index lost:
// see awaitHidden. A delayed-retry policy holds a chunk back for longer each time that it is
// returned, which is once in each term.
const hiddenTries = 10

// ErrDeposed is a dispatcher that has seen another one at work.
var ErrDeposed = errors.New("another dispatcher has written to the index")

// indexLog is the index queue as its dispatcher holds it: every chunk that is
// still needed stays unacked, so a successor gets them all. It is for one goroutine at a time.
type indexLog struct {
	term *term
	// held is in order of delivery.
	held []heldPart
}

// heldPart is an unacked message of the index queue.
type heldPart struct {
	seq, tag uint64
	since    time.Time
}

// load restores the index, and writes the term's first chunk. To know when it has read the whole
// queue, it first publishes a marker, and reads up to that.
func (l *indexLog) load() (index.Restored, error) {
	t := l.term
	marker := index.Marker(t.Machine.Random())
	if err := l.append(marker); err != nil {
		return index.Restored{}, err
	}
	bodies, err := l.readTo(marker, nil)
	if err != nil {
		return index.Restored{}, err
	}
	var restored index.Restored
	for try := 1; ; try++ {
		if bodies, err = l.awaitHidden(bodies); err != nil {
			return index.Restored{}, err
		}
		restored = index.Restore(bodies, t.Limits.Limits, t.Machine.Random, time.Now())
		if restored.Damage == nil || t.GiveBack == nil || try == hiddenTries {
			break
		}
	}
	if len(bodies) == 1 {
		t.Limits.forgetTimeout() // The index is empty, so what looked like a consumer timeout was its deletion.
	}
	for i, seq := range restored.Seqs {
		l.held[i].seq = seq
	}
	return restored, l.write(restored.Opening)
}

// readTo holds what the index delivers, and adds it to bodies, up to and with the marker.
func (l *indexLog) readTo(marker []byte, bodies [][]byte) ([][]byte, error) {
	for {
		d, err := l.next()
		if err != nil {
			return nil, err
		}
		bodies = append(bodies, d.Body)
		l.held = append(l.held, heldPart{tag: d.DeliveryTag, since: time.Now()})
		if bytes.Equal(d.Body, marker) {
			return bodies, nil
		}
	}
}

// awaitHidden adds the chunks that a delayed-retry policy has hidden since the last
// dispatcher gave them back. No count shows them. So it gives back the marker, which is
// the last of bodies: that is hidden in the same way and returns after them, or else at once.
func (l *indexLog) awaitHidden(bodies [][]byte) (_ [][]byte, err error) {
	t := l.term
	if t.GiveBack == nil {
		return bodies, nil
	}
	for _, asFailed := range []bool{true, false} {
		last := len(bodies) - 1
		if err := t.GiveBack(l.held[last].tag, asFailed); err != nil {
			return nil, err
		}
		l.held = l.held[:last]
		if bodies, err = l.readTo(bodies[last], bodies[:last]); err != nil {
			return nil, fmt.Errorf("%w; if a delayed-retry policy applies to it, run `millpond repair --shield`", err)
		}
	}
	return bodies, nil
}

func (l *indexLog) append(bodies ...[]byte) error {
	t := l.term
	if err := t.broker.Append(t.ctx, t.Inbox.Index(), bodies); err != nil {
		return fmt.Errorf("write to queue %s: %w", plan.Quote(t.Inbox.Index()), err)
	}
	return nil
}

// next waits for one delivery.
func (l *indexLog) next() (amqp091.Delivery, error) {
	t := l.term
	select {
	case d, open := <-t.broker.Index().Deliveries():
		if !open {
			return d, t.lost()
		}
		return d, nil
	case <-t.ctx.Done():
		return amqp091.Delivery{}, context.Cause(t.ctx)
	case <-time.After(t.Timeout):
		return amqp091.Delivery{}, fmt.Errorf("read queue %s, which may have another consumer: %w (%s)", plan.Quote(t.Inbox.Index()), transport.ErrTimeout, t.Timeout)
	}
}

// write returns once the chunk is stored, and has come back with no other
// dispatcher's before it. It then acks the messages that the chunk retires.
func (l *indexLog) write(chunk *index.Chunk) error {
	if err := l.append(chunk.Parts...); err != nil {
		return err
	}
	for i := 0; i < len(chunk.Parts); {
		d, err := l.next()
		if err != nil {
			return err
		}
		if bytes.Equal(d.Body, chunk.Parts[i]) {
			l.held = append(l.held, heldPart{seq: chunk.Seq + uint64(i), tag: d.DeliveryTag, since: time.Now()})
			i++
		} else if err := l.unexpected(d); err != nil {
			return err
		}
	}
	return l.retire(chunk)
}

// unexpected deals with a message that this dispatcher did not write.
func (l *indexLog) unexpected(d amqp091.Delivery) error {
	if index.IsOurs(d.Body) {
		return ErrDeposed
	}
	t := l.term
	opened, _ := wire.Open(d, t.Inbox.Index())
	reason := fmt.Errorf("it is in an index, and %w", keyed.ErrUnreadable)
	err := t.storeDeadLetter(machine.DeadLetter{Delivery: opened, Cause: wire.CauseUndecodable, Reason: reason})
	if errors.Is(err, ErrTooLarge) || errors.Is(err, ErrRefused) {
		t.Report(t.Inbox.Index(), fmt.Errorf("a message was dropped: %w; and it could not be kept: %w", reason, err))
	} else if err != nil {
		return err
	}
	return t.broker.Index().Ack(d.DeliveryTag)
}

// retire acks the messages that a stored chunk makes needless.
func (l *indexLog) retire(chunk *index.Chunk) (err error) {
	l.held = slices.DeleteFunc(l.held, func(h heldPart) bool {
		retired := chunk.Retires(h.seq)
		if retired && err == nil {
			err = l.term.broker.Index().Ack(h.tag)
		}
		return retired
	})
	return err
}

// heldFor is how long the oldest message has been unacked.
func (l *indexLog) heldFor() time.Duration {
	if len(l.held) == 0 {
		return 0
	}
	return time.Since(l.held[0].since)
}
