package consume

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond/internal/attempt"
)

// process is the only state in millpond that belongs to no client. It is about the process
// itself, whose Routers and crashes reach all of its subscribers at once.
var process struct {
	// subscriptions is those of every Group. A publisher and the retry middleware are
	// made apart from any subscriber, and find them here.
	subscriptions subscriptionSet
	// handlingSuspect is set while a suspect is with a handler. Only one may be, or
	// a message that kills the process would be blamed on other queues' suspects too.
	handlingSuspect atomic.Bool
}

// HandleOf is [attempt.Of] among the messages that this process has handed out.
func HandleOf(msg *message.Message) *attempt.Handle { return attempt.Of(msg, openHandles) }

func openHandles(yield func(*attempt.Handle) bool) {
	for _, sub := range process.subscriptions.list() {
		for i := range sub.handles {
			if h := sub.handles[i].Load(); h != nil && !yield(h) {
				return
			}
		}
	}
}

// AwaitHandlers waits, for 30 s at most, until the subscriptions to this broker
// that are ending have settled their work in hand.
//
// A Router closes a publisher as soon as one handler that uses it has stopped.
// The others would then fail to publish the output of work that succeeded.
func AwaitHandlers(broker string) {
	deadline := time.Now().Add(cancelGrace)
	var all sync.WaitGroup
	for _, sub := range process.subscriptions.list() {
		if sub.config.Broker == broker && sub.ctx.Err() != nil {
			all.Go(func() { awaitWhile(sub.idle, func() bool { return sub.inOvertime() && time.Now().Before(deadline) }) })
		}
	}
	all.Wait()
}
