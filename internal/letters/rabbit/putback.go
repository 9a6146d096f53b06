package rabbit

import (
	"context"
	"math"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/transport"
)

const (
	// On RabbitMQ 3 a quorum queue keeps the order of up to 32 messages in one
	// nack, and of up to 32 nacks under way. The largest page takes 16.
	perNack = 32
	// settlePatience is how long the broker gets to be done with a page.
	settlePatience = 5 * time.Second
)

// channel is one of a reader's channels.
type channel struct {
	*amqp091.Channel
	delivered int
	// acked is true while acks may still be on their way to the queue.
	acked bool
}

// page is the letters that one consumer was given, which have consecutive delivery tags.
type page struct {
	channel   *channel
	consumer  string
	cancelled bool
	// position and firstTag are those of its first letter.
	position int
	firstTag uint64
	size     int
	held     int
	removed  [largestPage / 8]byte
}

func (p *page) add(tag uint64) {
	if p.size == 0 {
		p.firstTag = tag
	}
	p.size++
	p.held++
	p.channel.delivered++
}

func (p *page) ack(position int) error {
	i := position - p.position
	p.removed[i/8] |= 1 << (i % 8)
	p.held--
	p.channel.acked = true
	return p.channel.Ack(p.firstTag+uint64(i), false)
}

// nack is a run of held letters that goes back at once.
type nack struct {
	lastTag uint64
	size    int
}

func (p *page) nacks() []nack {
	var nacks []nack
	for i := range p.size {
		if p.removed[i/8]&(1<<(i%8)) != 0 {
			continue
		}
		if len(nacks) == 0 || nacks[len(nacks)-1].size == perNack {
			nacks = append(nacks, nack{})
		}
		last := &nacks[len(nacks)-1]
		last.lastTag = p.firstTag + uint64(i)
		last.size++
	}
	return nacks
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
			undisturbed, err = r.await(settlePatience, func(state amqp091.Queue) bool { return state.Consumers <= left })
		}
		if err != nil {
			return err
		}
	}
	if !undisturbed || r.opened == 0 {
		return nil
	}
	// Acks that a busy channel has not passed on yet are lost if it closes.
	if _, err := r.await(settlePatience, func(state amqp091.Queue) bool { return state.Consumers == 0 }); err != nil {
		return err
	}
	return r.awaitVisible(returned)
}

func (r *reader) returnPage(p *page) error {
	if err := r.cancel(p); err != nil {
		return err
	}
	for _, n := range p.nacks() {
		send := func() error { return p.channel.Nack(n.lastTag, true, true) }
		if !p.channel.acked {
			if err := send(); err != nil {
				return err
			}
			continue
		}
		// A channel that is busy with acks would merge the nacks, so the first goes alone.
		p.channel.acked = false
		before, err := r.inspect()
		if err == nil {
			err = send()
		}
		if err == nil {
			_, err = r.await(lull, func(state amqp091.Queue) bool { return state.Messages >= before.Messages+n.size })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// awaitVisible keeps the lock while a delayed-retry policy hides returned letters.
func (r *reader) awaitVisible(returned int) error {
	if !r.link.AtLeast(4, 3) {
		return nil
	}
	visible, err := r.await(r.timeout, func(state amqp091.Queue) bool { return state.Messages >= returned || state.Consumers > 0 })
	if err != nil || visible {
		return err
	}
	return hiddenIn(r.queue)
}

// await tells whether the queue came to the wanted state in time.
func (r *reader) await(patience time.Duration, wanted func(amqp091.Queue) bool) (bool, error) {
	pauses := &backoff.ExponentialBackOff{InitialInterval: 500 * time.Microsecond, Multiplier: 1.3, MaxInterval: 100 * time.Millisecond}
	for giveUp := time.Now().Add(patience); time.Now().Before(giveUp); {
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
