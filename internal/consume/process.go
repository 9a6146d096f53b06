package consume

import (
	"sync"
	"sync/atomic"
	"time"
)

// process is all the state that the subscribers of a program share. Each field
// is about the process itself, so no one Subscriber could own it.
var process struct {
	// subscriptions is those of every Group, for [AwaitHandlers]. A publisher is
	// made apart from the subscribers that it must wait for, and knows none of them.
	subscriptions subscriptionSet
	// handlingSuspect is set while a suspect is with a handler. Only one may be, or
	// a message that kills the process would be blamed on other queues' suspects too.
	handlingSuspect atomic.Bool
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
