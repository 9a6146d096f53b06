package rabbit

import (
	"context"
	"math"
	"math/big"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/transport"
)

const (
	// On RabbitMQ 3 a quorum queue keeps the order of up to 32 messages in one
	// nack, and of up to 32 nacks under way. The largest page takes 16.
	perNack = 32
	// settleTimeout is how long the broker gets to be done with a page.
	settleTimeout = 5 * time.Second
)

// channel is one of a reader's channels.
type channel struct {
	*transport.ConsumerChannel
	// delivered counts the letters of its pages. AMQP numbers them from 1.
	delivered int
	// acked is true while acks may still be on their way to the queue.
	acked bool
}

// page is the letters that one consumer was given, which have consecutive delivery tags.
type page struct {
	channel  *channel
	consumer *transport.Consumer
	// position and firstTag are those of its first letter.
	position int
	firstTag uint64
	size     int
	// held counts the letters whose bit in removed is not set.
	held    int
	removed big.Int
}

// ack removes a letter. The consumer must go first, or the broker would send it another.
func (p *page) ack(ctx context.Context, position int) error {
	if err := p.consumer.Cancel(ctx); err != nil {
		return err
	}
	i := position - p.position
	p.removed.SetBit(&p.removed, i, 1)
	p.held--
	p.channel.acked = true
	return p.channel.Ack(p.firstTag+uint64(i), false)
}

// heldTags lists the delivery tags of the letters that were not removed.
func (p *page) heldTags() (tags []uint64) {
	for i := range p.size {
		if p.removed.Bit(i) == 0 {
			tags = append(tags, p.firstTag+uint64(i))
		}
	}
	return tags
}

// putBack returns the held letters in order, and waits until the queue has
// them and every ack. After a failure it leaves them to the closing connection.
func (r *reader) putBack() error {
	if r.alive.Err() != nil {
		return context.Cause(r.alive)
	}
	// A quorum queue puts a returned message behind those that were returned
	// earlier. So whoever returns one of those must take and return them all.
	for len(r.pages) > 0 && r.lastWasReturned {
		n, err := r.Page(math.MaxInt, func(amqp091.Delivery) error { return nil })
		if err != nil {
			return err
		}
		if n == 0 {
			break
		}
	}
	if err := r.returnPages(); err != nil {
		return r.failWith(err)
	}
	return nil
}

func (r *reader) returnPages() error {
	returned := 0
	// Someone who starts to consume now takes letters as they come, whatever we wait for.
	undisturbed := true
	for i, p := range r.pages {
		returned += p.held
		err := r.returnPage(p)
		if err == nil && undisturbed {
			left := len(r.pages) - i - 1
			undisturbed, err = r.await(settleTimeout, func(state amqp091.Queue) bool { return state.Consumers <= left })
		}
		if err != nil {
			return err
		}
	}
	if !undisturbed || r.channel == nil {
		return nil
	}
	// Acks that a busy channel has not passed on yet are lost if it closes.
	if _, err := r.await(settleTimeout, func(state amqp091.Queue) bool { return state.Consumers == 0 }); err != nil {
		return err
	}
	return r.awaitVisible(returned)
}

func (r *reader) returnPage(p *page) error {
	if err := p.consumer.Cancel(r.alive); err != nil {
		return err
	}
	for tags := range slices.Chunk(p.heldTags(), perNack) {
		if err := r.nack(p.channel, tags); err != nil {
			return err
		}
	}
	return nil
}

// nack returns a channel's oldest held letters.
func (r *reader) nack(ch *channel, tags []uint64) error {
	if !ch.acked {
		return ch.Nack(tags[len(tags)-1], true, true)
	}
	// A channel that is busy with acks would merge the nacks, so the first goes alone.
	ch.acked = false
	before, err := r.inspect()
	if err == nil {
		err = r.nack(ch, tags)
	}
	if err == nil {
		_, err = r.await(stall, func(state amqp091.Queue) bool { return state.Messages >= before.Messages+len(tags) })
	}
	return err
}

// awaitVisible keeps the lock while a delayed-retry policy hides returned letters.
func (r *reader) awaitVisible(returned int) error {
	if !r.link.AtLeast(4, 3) {
		return nil
	}
	visible, err := r.await(r.link.Timeout(), func(state amqp091.Queue) bool { return state.Messages >= returned || state.Consumers > 0 })
	if err != nil || visible {
		return err
	}
	return errHiddenIn(r.queue)
}

// await tells whether the queue came to the wanted state in time.
func (r *reader) await(timeout time.Duration, wanted func(amqp091.Queue) bool) (bool, error) {
	pauses := &backoff.ExponentialBackOff{InitialInterval: 500 * time.Microsecond, Multiplier: 1.3, MaxInterval: 100 * time.Millisecond}
	for giveUp := time.Now().Add(timeout); time.Now().Before(giveUp); {
		state, err := r.inspect()
		if err != nil {
			return false, err
		}
		if wanted(state) {
			return true, nil
		}
		transport.Sleep(r.alive, pauses.NextBackOff())
	}
	return false, nil
}
