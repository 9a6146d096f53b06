package dispatch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// maxIndexChannels is how many of a client's indexes get a channel of their own.
// Others share their inbox's, which makes acks dearer for the broker.
const maxIndexChannels = 128

// errDeposed is a dispatcher that has seen another one at work.
var errDeposed = errors.New("another dispatcher has written to the index")

// index is the index queue as its dispatcher holds it: every chunk unacked.
type index struct {
	*source
	term *term
	// held is in order of delivery.
	held []heldChunk
	base uint64
	// provenAt is a time, since the term began, at which no other dispatcher had read the index.
	provenAt atomic.Int64
}

type heldChunk struct {
	seq, tag uint64
	since    time.Time
}

func (t *term) openIndex() (*index, error) {
	var with *source
	if t.client.indexChannels.Load() >= maxIndexChannels {
		with = t.requests
	}
	// A quorum queue takes a prefetch of zero to mean 2,000.
	s, err := openSource(t.ctx, t.link, with, t.Index(), math.MaxUint16, t.end)
	if err != nil {
		return nil, err
	}
	if s.own {
		t.client.indexChannels.Add(1)
	}
	return &index{source: s, term: t}, nil
}

func (x *index) close() {
	x.source.close()
	if x.own {
		x.term.client.indexChannels.Add(-1)
	}
}

// load publishes a marker, reads up to it, and begins a term in the index.
func (x *index) load(config keyed.Config) (keyed.Restored, error) {
	marker := keyed.Marker(rand.Uint64())
	if err := x.publish(marker); err != nil {
		return keyed.Restored{}, err
	}
	var bodies [][]byte
	for len(bodies) == 0 || !bytes.Equal(bodies[len(bodies)-1], marker) {
		d, err := x.next()
		if err != nil {
			return keyed.Restored{}, err
		}
		bodies = append(bodies, d.Body)
		x.held = append(x.held, heldChunk{tag: d.DeliveryTag, since: time.Now()})
	}
	restored := keyed.Restore(config, bodies, time.Now())
	for i, seq := range restored.Seqs {
		x.held[i].seq = seq
	}
	return restored, x.write(restored.Opening)
}

func (x *index) publish(body []byte) error {
	t := x.term
	err := t.client.config.Ladder.SendOn(t.ctx, t.link, backend.Batch{Messages: []backend.Message{{
		Publishing: amqp091.Publishing{DeliveryMode: amqp091.Persistent, Body: body},
		To:         plan.Destination{Mode: plan.Hold, Exchange: t.Prefix.Keyed(), Key: t.Index()}, Handling: backend.Mandatory,
	}}})
	if err != nil {
		return fmt.Errorf("write to queue %s: %w", plan.Quote(t.Index()), err)
	}
	return nil
}

func (x *index) next() (amqp091.Delivery, error) {
	ctx := x.term.ctx
	timeout := x.term.client.config.Conn.Timeout()
	select {
	case d, open := <-x.deliveries:
		if open {
			return d, nil
		}
		return amqp091.Delivery{}, x.term.lost()
	case <-ctx.Done():
		return amqp091.Delivery{}, context.Cause(ctx)
	case <-time.After(timeout):
		return amqp091.Delivery{}, fmt.Errorf("read queue %s, which may have another consumer: %w (%s)", plan.Quote(x.term.Index()), transport.ErrTimeout, timeout)
	}
}

// write returns once the chunk is stored, and has come back with no other
// dispatcher's before it. It then lets go of the chunks that this one retires.
func (x *index) write(chunk *keyed.Chunk) error {
	began := time.Since(x.term.began)
	if err := x.publish(chunk.Body); err != nil {
		return err
	}
	for {
		d, err := x.next()
		if err != nil {
			return err
		}
		if bytes.Equal(d.Body, chunk.Body) {
			x.provenAt.Store(int64(began))
			x.held = append(x.held, heldChunk{seq: chunk.Seq, tag: d.DeliveryTag, since: time.Now()})
			return x.retire(chunk)
		}
		if err := x.unexpected(d); err != nil {
			return err
		}
	}
}

// unexpected deals with a message that this dispatcher did not write.
func (x *index) unexpected(d amqp091.Delivery) error {
	if keyed.IsOurs(d.Body) {
		return errDeposed
	}
	if err := x.term.setAside(d, fmt.Errorf("it is in an index, and %w", keyed.ErrUnreadable)); err != nil {
		return err
	}
	return d.Ack(false)
}

func (x *index) retire(chunk *keyed.Chunk) (err error) {
	if chunk.Base == x.base && chunk.From == chunk.Seq {
		return nil
	}
	x.base = chunk.Base
	x.held = slices.DeleteFunc(x.held, func(h heldChunk) bool {
		retired := chunk.Retires(h.seq)
		if retired && err == nil {
			err = x.ch.Ack(h.tag, false)
		}
		return retired
	})
	return err
}

// heldFor is how long the oldest chunk has been unacked.
func (x *index) heldFor() time.Duration {
	if len(x.held) == 0 {
		return 0
	}
	return time.Since(x.held[0].since)
}
