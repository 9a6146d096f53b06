package consume

import (
	"math"
	"math/bits"
	"time"
)

const (
	// workAhead is how much work waits for each worker.
	workAhead = 500 * time.Millisecond
	// byteBudget is what the payloads in a window should add up to.
	byteBudget = 32 << 20
	// defaultCeiling stands in for a prefetch with no limit.
	defaultCeiling = 1024
	// samples is how many messages an average looks back on.
	samples = 32
)

// pace keeps running averages of how long handlers take and how large payloads are,
// and works out from them how many messages a subscription should hold.
type pace struct {
	concurrency, ceiling int

	// duration is the running average of the handlers' time, and handled counts their messages since
	// reset.
	duration time.Duration
	handled  int
	// size is the running average of the last payloads, of which it covers seen.
	size int
	seen int
}

func newPace(concurrency, prefetch int) pace {
	if prefetch == 0 {
		prefetch = defaultCeiling
	}
	return pace{concurrency: concurrency, ceiling: max(prefetch, concurrency)}
}

// received notes the size of a payload.
func (p *pace) received(size int) {
	p.seen = min(p.seen+1, samples)
	p.size += (size - p.size) / p.seen
}

// finished notes how long a worker was busy with a message.
func (p *pace) finished(d time.Duration) {
	p.handled = min(p.handled+1, math.MaxInt32-1)
	p.duration += (min(d, 4*workAhead) - p.duration) / time.Duration(min(p.handled, samples))
}

// reset forgets the averages, which have proved wrong.
func (p *pace) reset() {
	p.handled = 0
	p.seen = 0
}

// window is what is being handled plus workAhead for each worker, as far as rampLimit,
// byteBudget and the ceiling allow. It is never below the concurrency.
func (p *pace) window() int {
	rounds := int(min(workAhead/max(p.duration, 1), time.Duration(p.ceiling)))
	window := min(p.concurrency*(1+rounds), p.concurrency+p.rampLimit(), byteBudget/max(p.size, 1), p.ceiling)
	return max(window, p.concurrency)
}

// rampLimit is how many messages may wait for a worker: 0, 4, 16, 64 and so on, up to as many as have
// been handled. So a process that soon crashes returns few messages, and its successor can get
// through them.
func (p *pace) rampLimit() int {
	if p.handled < 4 {
		return 0
	}
	// This rounds down to a power of four.
	return 1 << ((bits.Len(uint(p.handled)) - 1) &^ 1)
}
