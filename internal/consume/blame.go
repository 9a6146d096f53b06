package consume

import (
	"math"
	"time"

	"github.com/millpond-go/millpond/internal/wire"
)

// A quorum queue counts every return of a message alike: its own nack, a crash
// that it caused, and a crash or restart that it only sat through. At the
// delivery limit it drops the message. This file tells the guilty from the
// bystanders before that happens.
//
// The one way to reset the broker's count is to move the message: to store a
// copy at the back of its queue, and ack the original. The copy's headers carry
// the returns that stand against it, and how far it is suspected.

// suspectAfter is how many returns make a message a suspect, with no other evidence.
const suspectAfter = 3

// leastTriesAlone is the fewest returns in isolation that end a message. One proves
// nothing: the broker also counts a delivery that was on its way to a consumer
// when that was cancelled, or killed by another message.
const leastTriesAlone = 3

// NoLimit is a count of returns that no message reaches.
const NoLimit = math.MaxInt32

// Limit is what too many returns do to a message.
type Limit struct {
	// Returns is how often a message may come back.
	Returns int
	// Then is where a message goes that has come back more often.
	Then PastLimit
	// EndlessNacks is true where the broker sets no limit, so that only crashes count.
	EndlessNacks bool
}

// PastLimit is where a message goes that is past its delivery limit.
type PastLimit uint8

const (
	// Dropped is what the broker would do, so the subscription must make a dead letter first.
	Dropped PastLimit = iota
	// ToDeadLetters is the queue's own dead letters, to which the broker sends it too.
	ToDeadLetters
	// ToOwnExchange is a dead-letter exchange of the user's.
	ToOwnExchange
	// LeftToBroker is a limit or an exchange that only the broker knows.
	LeftToBroker
)

// history is how often a message has come back, and why we think it did.
type history struct {
	// counted is the broker's count, since the message was published or last moved.
	counted int
	// carried is the returns that stood against it when it was last moved.
	carried   int
	suspicion wire.Suspicion
}

func (h history) total() int { return h.carried + h.counted }

// circumstances is what a subscription knows of a delivery besides its history.
type circumstances struct {
	// ordered is a concurrency of 1. Moving a message would break the order.
	ordered bool
	// In a windowOfOne every message is alone anyway.
	windowOfOne bool
	// sticky is a window that cannot shrink for one message.
	sticky bool
	// excused says that the last return was no crash: this process saw it happen.
	excused bool
}

// decision is what is done with a message.
type decision struct {
	action action
	// next is the history of the copy, if there is to be one.
	next history
	// wait is the pause before a nacked message comes again.
	wait time.Duration
}

// action is the first part of a decision.
type action uint8

const (
	proceed action = iota // Hand it out, or let the broker take it back.
	isolate               // Hand it out while the subscription holds nothing else.
	move                  // Replace it with a copy.
	giveUp                // Make a dead letter of it.
)

// threshold is the count of returns from which a message is suspected. It is below the limit where
// that allows, so that there is a delivery left in which to move the message.
func (l Limit) threshold() int { return min(max(l.Returns-1, 1), suspectAfter) }

// onArrival judges a delivery before any handler sees it.
func (l Limit) onArrival(h history, c circumstances) decision {
	suspected := h.suspicion != wire.Unsuspected
	isolated := h.suspicion == wire.Isolated
	switch {
	// A copy that was moved in order to be handled alone has come for that.
	case isolated && h.counted == 0:
		return decision{action: isolate}
	// It has come back too seldom to mean anything.
	case h.counted == 0, !suspected && h.counted < l.threshold():
		return decision{action: proceed}
	// Each restart returns all of a sticky consumer's window, and must not upset the order.
	case c.sticky && c.ordered && !c.windowOfOne && !suspected && l.Then != LeftToBroker && h.counted < l.Returns/2:
		return decision{action: proceed}
	// The last return was not its fault. It keeps its place if that matters and it can
	// afford to, and is otherwise rid of the broker's count.
	case c.excused && !suspected && h.counted < l.Returns-1 && c.ordered:
		return decision{action: proceed}
	case c.excused:
		return decision{action: move, next: history{carried: h.carried, suspicion: h.suspicion}}
	// It has kept coming back though it was alone.
	case isolated && l.Then != LeftToBroker && h.total() > max(l.Returns, leastTriesAlone-1):
		return decision{action: giveUp}
	// It can be tried alone where it is, with no risk that the broker drops it.
	case isolated && h.counted < l.Returns-1,
		!suspected && c.ordered && c.windowOfOne && (l.Then != Dropped || h.counted < l.Returns):
		return decision{action: isolate}
	// It needs a fresh count for its tries alone.
	case suspected || c.ordered:
		return decision{action: move, next: l.isolated(h)}
	}
	// It may have sat through nothing but restarts, so it gets one more try among the others.
	return decision{action: move, next: history{carried: h.total(), suspicion: wire.OnProbation}}
}

// isolated is the history of a copy that must be handled alone. It leaves a new suspect leastTriesAlone.
func (l Limit) isolated(h history) history {
	carried := h.total()
	if h.suspicion != wire.Isolated {
		carried = min(carried, max(l.Returns+1-leastTriesAlone, 0))
	}
	return history{carried: carried, suspicion: wire.Isolated}
}

// onGiveBack judges a message that goes back through no fault of its own.
func (l Limit) onGiveBack(h history, ordered bool) decision {
	harmless := h.counted+1 < l.threshold()
	if ordered {
		harmless = h.counted < l.Returns/2 // The other half is left for its own failures.
	}
	if h.suspicion != wire.Unsuspected {
		return decision{action: move, next: history{carried: h.total(), suspicion: h.suspicion}}
	}
	if harmless {
		return decision{action: proceed}
	}
	return decision{action: move, next: history{carried: h.carried}}
}

// onNack judges a message that its handler has nacked. inPlace keeps it at the
// head of its queue, where it waits unacked.
func (l Limit) onNack(h history, inPlace bool) decision {
	returns := h.total() + 1
	wait := l.backOff(returns)
	pastLimit := returns > l.Returns && !l.EndlessNacks && l.Then != LeftToBroker
	switch {
	case pastLimit && l.Then == ToOwnExchange && h.carried == 0:
		return decision{action: proceed} // The broker's own count has run out too.
	case pastLimit:
		return decision{action: giveUp}
	case inPlace, returns < l.threshold() && h.suspicion == wire.Unsuspected:
		return decision{action: proceed, wait: wait}
	}
	// A handler that has nacked a message was not killed by it.
	return decision{action: move, next: history{carried: returns}, wait: wait}
}

// nackPauses is the pause after each nack in turn. Each needs at most one rung.
var nackPauses = [...]time.Duration{
	0, 0, 0, 100 * time.Millisecond, 200 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2 * time.Second, 3 * time.Second, 5 * time.Second, 10 * time.Second, 15 * time.Second,
}

// backOff is the pause after a message's nth nack. The broker's default limit
// and the presets' both take a few minutes to reach.
func (l Limit) backOff(n int) time.Duration {
	const highLimit, shortPause = 60, 3 * time.Second
	pause := nackPauses[min(n, len(nackPauses))-1]
	if l.Returns >= highLimit && l.Then != LeftToBroker {
		return min(pause, shortPause)
	}
	return pause
}
