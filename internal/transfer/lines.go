package transfer

import (
	"context"
	"slices"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/letters"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/schedule"
)

// The messages of a line come off the ladder in any order. So a pass only collects their
// payloads, and puts their carriers back. After it, the dispatcher lists each line, and
// the messages go to the sink in that order. A line moves only if all of its payloads are
// at hand, and if none of its messages is in the user's queue.

// keysAtOnce is how many keys' lines are listed together, and fetchesAtOnce how many copies are asked for.
const (
	keysAtOnce    = 256
	fetchesAtOnce = 512
)

// payloads keeps the messages of lines in a temporary file, by their IDs.
type payloads struct {
	spool   letters.Spool
	offsets map[uint64]int64
}

func (p *payloads) has(id uint64) bool {
	_, found := p.offsets[id]
	return found
}

// add takes a message as keyed.Message.Encode gives it.
func (p *payloads) add(id uint64, encoded string) error {
	if p.has(id) {
		return nil
	}
	p.offsets[id] = p.spool.Size()
	return p.spool.Add(letters.Entry{Raw: amqp091.Delivery{Body: []byte(encoded)}})
}

func (p *payloads) get(id uint64) (*keyed.Message, error) {
	entry, _, err := p.spool.After(p.offsets[id])
	if err != nil {
		return nil, err
	}
	return keyed.DecodeMessage(string(entry.Raw.Body)), nil
}

// line is a pending key, with the messages that take turns under it, if any.
type line struct {
	key   ref
	entry keyed.Entry
	// members are in order, and lack those that the user's queue has. isOut says that there are such.
	members []member
	isOut   bool
	// isBroken is set once a member cannot be taken, after which none behind it may be.
	isBroken bool
}

// member is one message of a line.
type member struct {
	id  uint64
	due int64
}

// Missed is the keys that a pass has not been able to take.
type Missed struct {
	// Keys have a message that no queue has given up, and of which their dispatcher has no copy.
	Keys Left
	// Out names the keys that stay because one of their messages is in the user's queue.
	Out []string
}

func (m Missed) count() int { return m.Keys.Count + len(m.Out) }

// endPass transfers the lines, and looks at all keys that are still to be taken.
func (t *Transfer) endPass(ctx context.Context) (missed Missed, err error) {
	var group []*line
	err = t.eachKey(ctx, func(key ref, e keyed.Entry) error {
		group = append(group, &line{key: key, entry: e})
		if len(group) < keysAtOnce {
			return nil
		}
		defer func() { group = nil }()
		return t.takeLines(ctx, group, &missed)
	})
	if err == nil {
		err = t.takeLines(ctx, group, &missed)
	}
	return missed, err
}

func (t *Transfer) takeLines(ctx context.Context, lines []*line, missed *Missed) error {
	if err := t.listMembers(ctx, lines); err != nil {
		return err
	}
	var going, unfound []*line
	for _, l := range lines {
		isSchedule := l.entry.Repeats != ""
		hasOwn := isSchedule || len(l.members) == 0 && !l.isOut
		if l.isOut && !t.copies && (isSchedule || len(l.members) > 0) {
			missed.Out = append(missed.Out, plan.Quote(l.key.key))
			continue
		}
		if hasOwn && t.sink.awaits(l.key, ownMessage) {
			unfound = append(unfound, l)
		}
		if len(l.members) > 0 && t.sink.awaits(l.key, wholeLine) {
			going = append(going, l)
		}
	}
	if err := t.storeFromCopies(ctx, unfound, missed); err != nil {
		return err
	}
	if err := t.fetchCopies(ctx, going); err != nil {
		return err
	}
	if err := t.storeLines(ctx, going); err != nil {
		return err
	}
	for _, l := range going {
		if l.isBroken {
			missed.Keys.Count++
		} else {
			t.sink.received(l.key, wholeLine)
		}
	}
	return nil
}

// listMembers fills the lines in. A move also stops them, so that the messages that are out can end.
func (t *Transfer) listMembers(ctx context.Context, lines []*line) error {
	questions := make([]question, len(lines))
	for i, l := range lines {
		questions[i] = l.key.question(keyed.Members)
		if !t.copies {
			questions[i].Time = time.Now().UnixMilli()
		}
	}
	for len(lines) > 0 {
		pages, err := t.source.ask(ctx, questions)
		if err != nil {
			return err
		}
		var (
			longer []*line
			next   []question
		)
		for i, l := range lines {
			for _, e := range pages[i].Entries {
				questions[i].ID = uint64(e.Behind) + 1
				if e.State == schedule.Out {
					l.isOut = true
				} else {
					l.members = append(l.members, member{id: e.ID, due: e.Due.UnixMilli()})
				}
			}
			if pages[i].Found {
				longer = append(longer, l)
				next = append(next, questions[i])
			}
		}
		lines, questions = longer, next
	}
	return nil
}

// fetchCopies asks the dispatcher for the payloads that no pass has found.
func (t *Transfer) fetchCopies(ctx context.Context, lines []*line) error {
	type lack struct {
		*line
		id uint64
	}
	var lacks []lack
	for _, l := range lines {
		for _, mb := range l.members {
			if !t.payloads.has(mb.id) {
				lacks = append(lacks, lack{l, mb.id})
			}
		}
	}
	for run := range slices.Chunk(lacks, fetchesAtOnce) {
		results, err := askEach(ctx, t.source, run, func(l lack) question { return l.key.withID(l.id).question(keyed.Fetch) })
		if err != nil {
			return err
		}
		for i, l := range run {
			switch {
			case results[i].Found:
				if err := t.payloads.add(l.id, results[i].Payload); err != nil {
					return err
				}
			case results[i].Refusal == keyed.NotKept || !t.copies:
				l.isBroken = true
			}
			// Otherwise it has had its turn meanwhile, and an export does without it.
		}
	}
	return nil
}

// storeLines gives the sink one page after another.
func (t *Transfer) storeLines(ctx context.Context, lines []*line) error {
	var (
		page []message
		size int
	)
	for _, l := range lines {
		for i, mb := range l.members {
			if l.isBroken || !t.payloads.has(mb.id) {
				continue
			}
			item, err := t.payloads.get(mb.id)
			if err != nil {
				return err
			}
			item.Due = mb.due
			if i > 0 && item.Op != keyed.Return {
				item.Op = keyed.Queue // Under its own rule it would give way to those before it.
			}
			m := newKeyed(item)
			m.entry = l.key.withID(mb.id)
			m.line = l
			page = append(page, m)
			size += item.Size()
			if len(page) < largestPage && size < pageBytes {
				continue
			}
			if err := t.storeMembers(ctx, page); err != nil {
				return err
			}
			page = nil
			size = 0
		}
	}
	return t.storeMembers(ctx, page)
}

// storeMembers finishes a page that it has begun, even if ctx ends.
func (t *Transfer) storeMembers(ctx context.Context, page []message) error {
	if len(page) == 0 || ctx.Err() != nil {
		return context.Cause(ctx)
	}
	defer t.reportProgress(ctx)
	ctx = context.WithoutCancel(ctx)
	if t.copies {
		return t.sink.store(ctx, page)
	}
	results, err := askEach(ctx, t.source, page, func(m message) question { return m.entry.question(keyed.Lend) })
	if err != nil {
		return err
	}
	var lent []message
	for i, m := range page {
		m.line.isBroken = m.line.isBroken || !results[i].Found
		if !m.line.isBroken {
			lent = append(lent, m)
		}
	}
	return t.sink.store(ctx, lent)
}
