package transport

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

// A broker limits the channels of each connection with channel_max: 2,047 by
// default, and often 64 where it is hosted. Publishing and requests can take turns
// on a few channels, but a consumer keeps its own. So consumers get a share of the
// limit, and the rest is a reserve.
//
// Consumers beyond that share go on extra connections to the same node. Putting them
// on each other's channels would tie their fates: one queue's consumer timeout or
// refusal would take every other's messages back.

const (
	// largestReserve is enough for every request and publishing channel at once.
	largestReserve = maxCalls + sharedChannels + privateChannels
	// maxExtraLinks bounds the extra connections of a link.
	maxExtraLinks = 32
	// extraRetry is how long a failure to make one is remembered.
	extraRetry = 5 * time.Second
	// channelPoll is how often a call looks for a free channel while there is none.
	channelPoll = 5 * time.Millisecond
)

// ErrNoChannel is a broker whose limits leave no channel for the work.
var ErrNoChannel = errors.New("the broker allows no more channels")

// budget divides a connection's channel_max.
type budget struct {
	// shared and private bound the two kinds of publishing channel.
	shared, private int
	// movable bounds the consumers' channels for one that could use an extra connection.
	// consumers, which is a little higher, bounds them for one that could not.
	movable, consumers int
}

func newBudget(channelMax int, publishes bool) budget {
	reserve := channelMax / 16
	if publishes {
		reserve = channelMax / 5
	}
	reserve = min(max(reserve, 2), largestReserve)
	return budget{
		shared:    min(max(channelMax/16, 1), sharedChannels),
		private:   min(max(channelMax/8, 1), privateChannels),
		movable:   channelMax - reserve,
		consumers: channelMax - reserve/2,
	}
}

// extraLinks is a link's connections for consumers beyond its budget.
type extraLinks struct {
	lock     *Lock // guards the rest, and is held during a dial
	links    []*Link
	failure  error // of the last dial
	failedAt time.Time
}

// ChannelsArePlenty is true while consumers have used little of their share. After
// that, those that share a fate anyway should share a channel too.
func (l *Link) ChannelsArePlenty() bool { return int(l.consumerChannels.Load()) < l.budget.movable/8 }

// newAMQPChannel opens every channel of the link. At the limit it closes the idle
// ones, and waits for a call to be done with its own.
func (l *Link) newAMQPChannel() (*amqp091.Channel, error) {
	for deadline := time.Now().Add(l.Timeout()); time.Now().Before(deadline); time.Sleep(channelPoll) {
		ch, err := l.amqp.Channel()
		if !errors.Is(err, amqp091.ErrChannelMax) {
			return ch, err
		}
		for _, idle := range l.pool.takeAllIdle() {
			_ = idle.amqp.Close()
		}
	}
	return nil, l.noChannelError()
}

func (l *Link) noChannelError() error {
	return fmt.Errorf("%w: its channel_max is %d; raise that, or spread the work over more clients", ErrNoChannel, l.amqp.Config.ChannelMax)
}

// countConsumerChannel counts one more, unless there are limit already.
func (l *Link) countConsumerChannel(limit int) bool {
	if int(l.consumerChannels.Add(1)) > limit {
		l.consumerChannels.Add(-1)
		return false
	}
	return true
}

// ConsumerChannelLimit is how many channels OpenConsumerChannel can have open at once.
func (l *Link) ConsumerChannelLimit() int { return l.budget.consumers }

// OpenConsumerChannel returns a channel with no consumer yet, on this very
// connection. It fails with ErrNoChannel if consumers have used up their share.
func (l *Link) OpenConsumerChannel(ctx context.Context) (*ConsumerChannel, error) {
	if !l.countConsumerChannel(l.budget.consumers) {
		return nil, l.noChannelError()
	}
	return l.openCountedChannel(ctx)
}

// OpenMovableChannel is OpenConsumerChannel for the consumers of which there can be
// any number. The channel may be on an extra connection, which closes with the link.
// So it must not be used for an exclusive queue.
func (l *Link) OpenMovableChannel(ctx context.Context) (*ConsumerChannel, error) {
	host := l
	if !l.countConsumerChannel(l.budget.movable) {
		var err error
		if host, err = l.countOnExtraLink(ctx); err != nil {
			return nil, err
		}
	}
	return host.openCountedChannel(ctx)
}

// countOnExtraLink counts a consumers' channel on an extra connection, which it makes if all are full.
func (l *Link) countOnExtraLink(ctx context.Context) (*Link, error) {
	if err := l.extra.lock.Acquire(ctx, l); err != nil {
		return nil, err
	}
	defer l.extra.lock.Release()
	l.extra.links = slices.DeleteFunc(l.extra.links, func(extra *Link) bool { return extra.amqp.IsClosed() })
	for _, extra := range l.extra.links {
		if extra.countConsumerChannel(extra.budget.consumers) {
			return extra, nil
		}
	}
	if len(l.extra.links) == maxExtraLinks {
		return nil, l.noChannelError()
	}
	if time.Since(l.extra.failedAt) < extraRetry {
		return nil, l.extra.failure
	}
	extra, err := l.config.dialOne(ctx, "extra consumers", l.address)
	if err != nil {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		// The dial's own error stays text, or its code would pass for a refusal of the caller's request.
		l.extra.failure = fmt.Errorf("%w; another connection failed: %s", l.noChannelError(), err.Error())
		l.extra.failedAt = time.Now()
		return nil, l.extra.failure
	}
	lost := extra.amqp.NotifyClose(make(chan *amqp091.Error, 1))
	owned := l.workers.Go(func() {
		defer extra.close()
		select {
		case <-lost:
		case <-l.workers.Context().Done():
		}
	})
	if !owned {
		extra.close()
		return nil, ErrNotConnected
	}
	l.extra.links = append(l.extra.links, extra)
	extra.consumerChannels.Add(1)
	return extra, nil
}
