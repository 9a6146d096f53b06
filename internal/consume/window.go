package consume

import (
	"math/bits"
)

// wantedWindow is how many unsettled messages the session should hold now. It is
// what the handlers' pace calls for, unless the queue or a suspect forbids that.
func (s *session) wantedWindow() int {
	pace := &s.learned.pace
	kind := s.traits.Kind
	switch {
	case s.learned.oneAtATime > 0, s.isolation.suspect != nil:
		return 1
	case kind != Elastic && !s.learned.ceilingTooLarge:
		return pace.ceiling
	}
	size := pace.window()
	// A quorum queue puts a returned message behind those that it took back before. So to keep the
	// order, the window does not grow until those are through: more jobs here could mean more to give
	// back.
	if s.ordered() && s.learned.redelivering {
		size = min(size, max(s.consumer.window, 1))
	}
	if s.traits.Limit.Returns == 0 { // No message would survive a return.
		size = s.config.Concurrency
	}
	if kind != Elastic {
		return size
	}
	// Jobs that are stuck with a task must not keep others from the workers.
	size = min(size+roomFor(s.tasks.slow), pace.ceiling)
	if s.tasks.early > 0 {
		size = max(size, s.config.Concurrency+roomFor(s.tasks.early))
	}
	return size
}

// roomFor rounds up to a power of two, so that the window changes seldom.
func roomFor(n int) int {
	if n <= 0 {
		return 0
	}
	return 1 << bits.Len(uint(n-1))
}

// worthResizing tells whether a window of another size is worth a new consumer.
func (s *session) worthResizing(wanted int) bool {
	size := s.consumer.window
	concurrency := s.config.Concurrency
	switch {
	case wanted == size:
		return false
	case s.traits.Kind != Elastic:
		return wanted < size/2 || wanted == 1 || wanted == s.learned.pace.ceiling || size < concurrency
	case wanted < size:
		return wanted <= size/2 || wanted <= concurrency
	}
	starved := size < concurrency+max(s.tasks.slow, s.tasks.early)
	return starved || wanted >= 2*size || wanted == s.learned.pace.ceiling
}
