package faults

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// story is all that was done to one key. Each step began after the one before
// had returned, so the ledger knows their order.
type story struct {
	topic topic
	key   string
	// fault is the latest that had begun at the first step.
	fault string
	steps []step
}

// step is one call on a key, or the loss of its index.
type step struct {
	verb verb
	// id belongs to the message of a latest or a first.
	id int
	// due is when that message, or the one that a move or a fire finds, is due. It may be a little later.
	due time.Time
	// arrived is when a handler first saw the message, if one did.
	arrived time.Time
	// ended is when the call returned. The broker's confirm came before.
	ended time.Time
	// failed steps may take effect at any later time, or never.
	failed bool
	// found is the answer of a call that has one, and foundID the message that a lookup or a peek saw.
	found   bool
	foundID int
	// notKept calls found the key pending, and did nothing for want of a copy.
	notKept bool
}

func (s step) schedules() bool { return s.verb == latest || s.verb == first }

func (s step) moves() bool { return s.verb == move || s.verb == fire }

// steps is a set of a story's steps, by position.
type steps uint

func (s steps) has(i int) bool   { return s&(1<<i) != 0 }
func (s steps) with(i int) steps { return s | 1<<i }

// nothing is pending under a free key.
const nothing = -1

// history is one way in which a story may have gone so far.
type history struct {
	// next is the first step that has not been taken.
	next int
	// pending is the step whose message waits under the key.
	pending int
	// timed is the step that gave that message its due time.
	timed int
	// landed are the failed steps that have taken effect.
	landed steps
	// released messages must be delivered. excused ones may be, since their index was lost.
	released, excused steps
}

// explained tells whether any history that keeps the promises ends with
// exactly these messages delivered, and gives the answers that the calls got.
func (s *story) explained(delivered steps) bool {
	seen := map[history]bool{}
	var search func(h history) bool
	search = func(h history) bool {
		if seen[h] || h.released&^delivered != 0 {
			return false
		}
		seen[h] = true
		ended := h.next == len(s.steps) && h.pending == nothing
		return ended && delivered&^h.excused == h.released&^h.excused || slices.ContainsFunc(s.after(h), search)
	}
	return search(history{pending: nothing})
}

// after lists all that may happen next.
func (s *story) after(h history) (next []history) {
	if h.pending != nothing && s.mayRelease(h) {
		next = append(next, h.release())
	}
	for i, past := range s.steps[:h.next] {
		if past.failed && !h.landed.has(i) {
			late := h.apply(past, i)
			late.landed = late.landed.with(i)
			next = append(next, late)
		}
		if past.verb == loseIndex {
			// A dispatcher may notice late. It then delivers all that the index knew.
			forgotten := h.release()
			forgotten.excused = 1<<h.next - 1
			next = append(next, forgotten)
		}
	}
	if h.next == len(s.steps) {
		return next
	}
	this := s.steps[h.next]
	taken := h
	taken.next++
	if this.failed {
		return append(next, taken)
	}
	if s.answers(h, this) {
		next = append(next, taken.apply(this, h.next))
	}
	return next
}

// mayRelease is false if the message came before its due time, and while a call
// that was confirmed before the due time has yet to take effect.
func (s *story) mayRelease(h history) bool {
	due := s.steps[h.timed].due
	if arrived := s.steps[h.pending].arrived; !arrived.IsZero() && arrived.Before(due) {
		return false
	}
	return !slices.ContainsFunc(s.steps[h.next:], func(later step) bool { return !later.failed && later.ended.Before(due) })
}

// answers tells whether a call's answer fits the history.
func (s *story) answers(h history, call step) bool {
	reads := call.verb == lookUp || call.verb == peek
	switch {
	case !reads && !call.moves() && call.verb != cancel:
		return true
	case h.pending == nothing:
		return !call.found && !call.notKept
	default:
		return call.notKept || call.found && (!reads || call.foundID == s.steps[h.pending].id)
	}
}

func (h history) release() history {
	if h.pending != nothing {
		h.released = h.released.with(h.pending)
	}
	h.pending = nothing
	return h
}

func (h history) apply(call step, position int) history {
	switch {
	case call.verb == latest, call.verb == first && h.pending == nothing:
		h.pending = position
		h.timed = position
	case call.moves() && !call.notKept:
		h.timed = position
	case call.verb == cancel, call.verb == cancellation:
		h.pending = nothing
	}
	return h
}

func (s *story) describe(delivered steps) string {
	const clock = "15:04:05.000"
	var text strings.Builder
	fmt.Fprintf(&text, "%s %s, begun during %s:", s.topic.Name, s.key, s.fault)
	for i, call := range s.steps {
		fmt.Fprintf(&text, "\n\t%s ended %s, failed %t, found %t %d", call.verb, call.ended.Format(clock), call.failed, call.found, call.foundID)
		if call.moves() {
			fmt.Fprintf(&text, "; to %s, not kept %t", call.due.Format(clock), call.notKept)
		}
		if call.schedules() {
			fmt.Fprintf(&text, "; message %d due %s, delivered %t %s", call.id, call.due.Format(clock), delivered.has(i), call.arrived.Format(clock))
		}
	}
	return text.String()
}

func TestAKeysStoryIsExplainedOnlyIfThePromisesWereKept(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	var (
		order        = step{verb: latest, id: 7, ended: at(1), due: at(10)}
		moved        = step{verb: latest, ended: at(2), due: at(20)}
		movedLate    = step{verb: latest, ended: at(11), due: at(20)}
		second       = step{verb: first, ended: at(2), due: at(20)}
		inTime       = step{verb: cancellation, ended: at(9)}
		tooLate      = step{verb: cancellation, ended: at(11)}
		doubtful     = step{verb: cancellation, ended: at(2), failed: true}
		saidTrue     = step{verb: cancel, ended: at(11), found: true}
		saidFalse    = step{verb: cancel, ended: at(11)}
		falseInTime  = step{verb: cancel, ended: at(9)}
		seen         = step{verb: lookUp, ended: at(3), found: true, foundID: 7}
		seenAnother  = step{verb: lookUp, ended: at(3), found: true, foundID: 8}
		arrived      = step{verb: latest, ended: at(1), due: at(10), arrived: at(12)}
		arrivedSoon  = step{verb: latest, ended: at(1), due: at(10), arrived: at(5)}
		postponed    = step{verb: move, ended: at(2), due: at(20), found: true}
		movedNothing = step{verb: move, ended: at(2), due: at(20)}
		fired        = step{verb: fire, ended: at(4), due: at(3), found: true}
		notFired     = step{verb: fire, ended: at(4), due: at(3), notKept: true}
		firedLate    = step{verb: fire, ended: at(11), due: at(10), found: true}
		loss         = step{verb: loseIndex, ended: at(9)}
	)
	for name, test := range map[string]struct {
		steps []step
		// outcomes are all the sets of delivered messages that keep the promises.
		outcomes []steps
	}{
		"left alone":               {[]step{order}, []steps{0b1}},
		"moved in time":            {[]step{order, moved}, []steps{0b10}},
		"moved late":               {[]step{order, movedLate}, []steps{0b10, 0b11}},
		"first comes second":       {[]step{order, second}, []steps{0b1}},
		"cancelled in time":        {[]step{order, inTime}, []steps{0}},
		"cancelled late":           {[]step{order, tooLate}, []steps{0, 0b1}},
		"cancel failed":            {[]step{order, doubtful}, []steps{0, 0b1}},
		"cancel failed, then move": {[]step{order, doubtful, moved}, []steps{0, 0b100}},
		"cancel said true":         {[]step{order, saidTrue}, []steps{0}},
		"cancel said false":        {[]step{order, saidFalse}, []steps{0b1}},
		"false before it was due":  {[]step{order, falseInTime}, nil},
		"true twice":               {[]step{order, saidTrue, saidTrue}, nil},
		"looked up":                {[]step{order, seen}, []steps{0b1}},
		"lookup saw another":       {[]step{order, seenAnother}, nil},
		"early":                    {[]step{arrivedSoon}, nil},
		"fired":                    {[]step{arrivedSoon, fired}, []steps{0b1}},
		"early with no copy":       {[]step{arrivedSoon, notFired}, nil},
		"postponed":                {[]step{order, postponed}, []steps{0b1}},
		"postponed in vain":        {[]step{arrived, postponed}, nil},
		"postponed and cancelled":  {[]step{order, postponed, tooLate}, []steps{0}},
		"a move missed it":         {[]step{order, movedNothing}, nil},
		"a fire revived it":        {[]step{order, inTime, firedLate}, nil},
		"index lost":               {[]step{order, loss}, []steps{0b1}},
		"index lost after a move":  {[]step{order, moved, loss}, []steps{0b10, 0b11}},
	} {
		s := story{steps: test.steps}
		var scheduled steps
		for i, call := range s.steps {
			if call.schedules() {
				scheduled = scheduled.with(i)
			}
		}
		var outcomes []steps
		for delivered := range scheduled + 1 {
			if delivered&^scheduled == 0 && s.explained(delivered) {
				outcomes = append(outcomes, delivered)
			}
		}
		assert.Equal(t, test.outcomes, outcomes, name)
	}
}
