package machine

import (
	"cmp"
	"iter"
	"time"

	"github.com/tidwall/btree"
)

// agenda has the outlets, or the lines, that the machine must look at: those that have
// changed, and those that sleep until a time. So no call has to pass through all of them.
type agenda[T interface{ state() *agendaState }] struct {
	changed  []T
	sleeping *btree.BTreeG[T]
	// sleeps counts the calls of sleep.
	sleeps uint64
}

// agendaState is embedded in each thing that can be on an agenda, which alone uses it.
type agendaState struct {
	changed bool
	// wakeAt is zero unless it sleeps. order tells those with the same wakeAt apart.
	wakeAt time.Time
	order  uint64
}

func (s *agendaState) state() *agendaState { return s }

func newAgenda[T interface{ state() *agendaState }]() agenda[T] {
	wakesFirst := func(a, b T) bool {
		return cmp.Or(a.state().wakeAt.Compare(b.state().wakeAt), cmp.Compare(a.state().order, b.state().order)) < 0
	}
	return agenda[T]{sleeping: btree.NewBTreeGOptions(wakesFirst, btree.Options{NoLocks: true})}
}

// markChanged has the next call of drain yield it.
func (a *agenda[T]) markChanged(it T) {
	if s := it.state(); !s.changed {
		s.changed = true
		a.changed = append(a.changed, it)
	}
}

// sleep has drain yield it at a time, in place of any that was set before. Zero sets none.
func (a *agenda[T]) sleep(it T, until time.Time) {
	s := it.state()
	if !s.wakeAt.IsZero() {
		a.sleeping.Delete(it)
	}
	a.sleeps++
	s.wakeAt = until
	s.order = a.sleeps
	if !until.IsZero() {
		a.sleeping.Set(it)
	}
}

// nextWakeAt is when the first of the sleeping wakes, or zero.
func (a *agenda[T]) nextWakeAt() time.Time {
	if it, found := a.sleeping.Min(); found {
		return it.state().wakeAt
	}
	return time.Time{}
}

// drain yields all that have changed or whose time has come, and then those that change meanwhile.
func (a *agenda[T]) drain(now time.Time) iter.Seq[T] {
	return func(yield func(T) bool) {
		for it, found := a.sleeping.Min(); found && !it.state().wakeAt.After(now); it, found = a.sleeping.Min() {
			a.sleep(it, time.Time{})
			a.markChanged(it)
		}
		for len(a.changed) > 0 {
			it := a.changed[0]
			a.changed = a.changed[1:]
			it.state().changed = false
			if !yield(it) {
				return
			}
		}
		a.changed = nil
	}
}
