package plan

import (
	"strings"
	"time"
)

// MaxNativeDelay is the longest wait that is left to the broker's native delay.
// Longer ones take the rungs, from which a message can be taken out again.
const MaxNativeDelay = day

// nativeMark stands in the name of a lane in which messages wait natively.
const nativeMark = "native"

// FitsNative tells whether a wait is left to native delay, where the broker has it.
func (c Config) FitsNative(wait time.Duration) bool {
	return !c.WithoutNative && wait > 0 && wait <= MaxNativeDelay
}

// NativeExchange leads to the native lanes, each by its id. It has no alternate
// exchange: a message that waits natively would be out of sight in the parked
// queue, so one whose lane is missing goes back to its publisher instead.
func (p Prefix) NativeExchange() Object {
	return Object{Kind: Exchange, Name: p.Root() + nativeMark, Type: "direct"}
}

// entersNatively is true of the lanes that NativeExchange leads to. That of the
// temporary queues needs a longer routing key, and so a topic exchange.
func (s LaneSpec) entersNatively() bool { return s.Native && s.Mode != ToTemporary }

// IsNativeLane tells whether a queue is a lane in which messages wait natively, under any prefix.
func IsNativeLane(queue string) bool {
	_, label, _ := strings.Cut(queue, laneInfix)
	return strings.Contains(label, ".@"+nativeMark+".")
}
