package declare

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

const (
	// nativeLasts is how long the result of a test stands, since clocks drift and
	// clusters are upgraded. failedTestLasts is the same for a test that gave none.
	nativeLasts     = 10 * time.Minute
	failedTestLasts = time.Minute
	// A native lane is made only on a result as fresh as this. See [NativeDelay].
	freshResult = 2 * time.Second
	// testPatience is how long a test may hold up the messages that wait for it.
	testPatience = 4 * time.Second
	deletionWait = 500 * time.Millisecond
	// everyNode is more members than any cluster has nodes.
	everyNode = int64(99)
)

// The reasons for which delays do not wait natively.
var (
	ErrNotNative = errors.New("a node of the broker has no native delay, which came with RabbitMQ 4.4")
	ErrClocks    = errors.New("the broker's clock and this machine's are over half a second apart")
	// ErrLimited keeps the test from a fault of the broker: a queue that drops its head
	// at a length limit loops for ever once it has only delayed messages to drop.
	ErrLimited = errors.New("a policy drops messages from millpond's queues")
)

// Native is the result of a test of the broker's native delay.
type Native struct {
	// Err is nil if it works. Otherwise it is one of the reasons above, or why the test failed.
	Err error
	// Margin is added to a due time, so that no message is early by this machine's
	// clock. The broker's is less than this ahead.
	Margin time.Duration

	link *transport.Link
	at   time.Time
}

// standsFor tells whether the result still holds on a link. After a reconnect a
// success does not, since that may have reached an older broker.
func (n Native) standsFor(link *transport.Link) bool {
	switch {
	case n.link == nil:
		return false
	case errors.Is(n.Err, ErrNotNative):
		return n.link.Version() == link.Version() && time.Since(n.at) < nativeLasts
	case n.Err == nil && clockWasSet(n.at):
		return false
	case n.Err == nil, transport.Code(n.Err) == amqp091.AccessRefused:
		return n.link == link && time.Since(n.at) < nativeLasts
	}
	return n.link == link && time.Since(n.at) < failedTestLasts
}

// clockWasSet tells whether this machine's time of day has jumped since a time.
func clockWasSet(since time.Time) bool {
	now := time.Now()
	return (now.Sub(since) - now.Round(0).Sub(since.Round(0))).Abs() > 5*time.Millisecond // Round(0) drops the monotonic reading.
}

// nativeResults has the latest Native of each plan.Prefix on a connection.
type nativeResults struct {
	lock     *transport.Lock // held during a test
	byPrefix sync.Map
}

var nativeOn = transport.PerConn[nativeResults]{New: func() *nativeResults { return &nativeResults{lock: transport.NewLock()} }}

// LastNative returns the latest result that still holds on a link, if there is one.
func LastNative(link *transport.Link, prefix plan.Prefix) (Native, bool) {
	stored, _ := nativeOn.Of(link).byPrefix.Load(prefix)
	last, _ := stored.(Native)
	return last, last.standsFor(link)
}

// NativeDelay tells whether a new quorum queue holds a message until its delivery time.
//
// A queue does so only if all its members did when it was made, or have since
// agreed to, and a member that is down is not asked. So the answer says nothing
// of older queues, and native lanes are queues of their own, made just after a test.
func NativeDelay(ctx context.Context, link *transport.Link, prefix plan.Prefix) Native {
	return nativeSince(ctx, link, prefix, time.Time{})
}

// nativeSince is NativeDelay that takes no result from before a time.
func nativeSince(ctx context.Context, link *transport.Link, prefix plan.Prefix, since time.Time) Native {
	if last, stands := LastNative(link, prefix); stands && last.at.After(since) {
		return last
	}
	results := nativeOn.Of(link)
	if err := results.lock.Acquire(ctx, link); err != nil {
		return Native{Err: err}
	}
	defer results.lock.Release()
	if last, stands := LastNative(link, prefix); stands && last.at.After(since) {
		return last
	}

	first, err := testNative(ctx, link, prefix)
	result := Native{link: link, at: time.Now()}
	switch {
	case err != nil:
		result.Err = fmt.Errorf("test for native delay: %w", err)
	case first < 0:
		result.Err = ErrLimited
	case first == 0:
		result.Err = ErrNotNative
	case first == 1 || first == len(testTimes)-1:
		result.Err = ErrClocks
	default:
		result.Margin = time.Duration(testTimes[first-1]) * time.Millisecond
	}
	if ctx.Err() == nil {
		results.byPrefix.Store(prefix, result)
	}
	return result
}

// testNative runs firstDue on a scratch queue. It waits only a moment for that queue's
// deletion, which takes the broker 5 s while a node is down, and goes on by itself.
func testNative(ctx context.Context, link *transport.Link, prefix plan.Prefix) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, testPatience)
	defer cancel()
	deleteAbandoned(ctx, link)
	type result struct {
		first int
		err   error
	}
	found := make(chan result, 1)
	err := makeScratch(ctx, link, prefix, plan.ScratchNames, func(ch *amqp091.Channel, scratch plan.Object) error {
		if err := declareOnEveryNode(ch, scratch); err != nil {
			return err
		}
		first, err := firstDue(ctx, link, ch, scratch.Name)
		found <- result{first, err}
		time.AfterFunc(deletionWait, cancel)
		return nil // The queue is deleted even if the test has failed.
	})
	select {
	case r := <-found:
		return r.first, r.err
	default:
		return 0, err
	}
}

// declareOnEveryNode makes a scratch queue with a member on every node, behind an exchange of the same name.
func declareOnEveryNode(ch *amqp091.Channel, scratch plan.Object) error {
	scratch.Arguments[plan.ArgGroupSize] = everyNode
	scratch.Arguments[plan.ArgOverflow] = "reject-publish"
	exchange := plan.Object{Kind: plan.Exchange, Name: scratch.Name, Type: "fanout", AutoDelete: true}
	for _, o := range []plan.Object{scratch, exchange, {Kind: plan.Binding, Source: exchange.Name, Name: scratch.Name}} {
		if err := On(ch, o); err != nil {
			return err
		}
	}
	return nil
}

// testTimes are the delivery times of a test's messages, in ms from when each is sent.
// The first to be delivered shows how far the broker's clock is ahead: the one before
// it was not due yet. A queue with no native delay delivers the very first.
var testTimes = [...]int64{
	century, 512, 256, 128, 64, 32, 16, 8, 4, 2, 1, 0, -1, -2, -4, -8, -16, -32, -64, -128, -256, -512, -century,
}

const century = 100 * 365 * 24 * 60 * 60 * 1000

// firstDue returns the place in testTimes of the first message that a scratch queue
// delivers. A slow round makes the broker's clock seem ahead, so it takes the best of
// several. It returns -1 if the queue cannot hold a round.
func firstDue(ctx context.Context, link *transport.Link, ch *amqp091.Channel, scratch string) (first int, err error) {
	const rounds = 3
	if _, err := link.Offer(ctx, testRound(scratch, 0, func(int64) wire.Field { return "not delayed" })); err != nil {
		return 0, err
	}
	if held, err := ch.QueuePurge(scratch, false); err != nil || held < len(testTimes) {
		return -1, err
	}
	consumer, err := link.Consume(ctx, transport.ConsumeOptions{Queue: scratch, AutoAck: true})
	if err != nil {
		return 0, err
	}
	defer consumer.Channel.Close()
	for round := range byte(rounds) {
		if _, err := link.Offer(ctx, testRound(scratch, round, func(ms int64) wire.Field { return time.Now().UnixMilli() + ms })); err != nil {
			return 0, err
		}
		place, err := firstOfRound(ctx, consumer, round)
		if err != nil || place == 0 {
			return 0, err
		}
		first = max(first, place)
		if _, err := ch.QueuePurge(scratch, false); err != nil {
			return 0, err
		}
	}
	return first, nil
}

// testRound is a message for each of testTimes. Its body is the round and its place.
func testRound(exchange string, round byte, deliveryTime func(ms int64) wire.Field) (messages []transport.Message) {
	for place, ms := range testTimes {
		message := amqp091.Publishing{Body: []byte{round, byte(place)}, Headers: amqp091.Table{wire.HeaderDeliveryTime: deliveryTime(ms)}}
		messages = append(messages, transport.Message{Publishing: message, Exchange: exchange})
	}
	return messages
}

// firstOfRound passes over what is left of earlier rounds.
func firstOfRound(ctx context.Context, consumer *transport.Consumer, round byte) (place int, err error) {
	for {
		one, err := consumer.Batch(ctx, 1, 0, nil)
		if err != nil {
			return 0, err
		}
		if body := one[0].Body; len(body) == 2 && body[0] == round {
			return int(body[1]), nil
		}
	}
}
