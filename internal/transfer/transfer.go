package transfer

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/backend/ladder"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/letters"
	"github.com/millpond-go/millpond/internal/letters/rabbit"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/progress"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

// headerMark has the id of the transfer that scheduled a message again on its source.
const headerMark = "x-millpond-transfer"

// HopTime is a pause in which a message that has left one queue reaches the next.
const HopTime = 200 * time.Millisecond

// sink is where a transfer's messages go: a broker or a file.
type sink interface {
	// accepts is false of a message that must stay on the source. The sink has then noted why.
	accepts(ctx context.Context, m *message) (bool, error)
	// store returns once the messages are safe, and counts them. It may be called concurrently.
	store(ctx context.Context, messages []message) error
	// begin is called once the source's dispatchers have answered, before any message is taken.
	begin(ctx context.Context, t *Transfer) error
	// awaits tells whether the sink still lacks a part of a key that is pending now.
	awaits(key ref, p part) bool
	// received is told that all of a part has been stored.
	received(key ref, p part)
}

// part is what a key can have pending. A schedule whose ticks take turns has both.
type part uint8

const (
	ownMessage part = 1 << iota
	wholeLine
)

// Left is the messages that stay on the source for one reason.
type Left struct {
	Count int
	// Until is when the last of them is due.
	Until time.Time
}

// Transfer is one move or export. It owns its counts and a temporary file, and neither its source nor its sink.
type Transfer struct {
	source *Broker
	sink   sink
	// copies is true if every message also stays on the source.
	copies bool
	step   string
	// mark is the headerMark of a message that stays for good, and passMark of one that the next pass looks at again.
	mark, passMark string
	// expected is what Total should come to, for the progress report.
	expected int
	*tally
	// inboxes are those of the source whose keys can be taken.
	inboxes []plan.Inbox
	// resolving lets one page at a time deal with keys. Two pages may have the same message,
	// and each would otherwise take the other's cancel on the source for a caller's.
	resolving sync.Mutex
	// payloads has the messages of lines. resolving guards it during a pass.
	payloads   payloads
	hasKeyless bool
}

// tally counts what has been transferred and what was left. It is safe for concurrent use.
type tally struct {
	mu     sync.Mutex
	counts map[Kind]int
	total  int
	// passes counts the passes that have begun. It does not change during one.
	passes int
	left   map[string]Left
	// leftInboxes has the inboxes whose keys are among the left.
	leftInboxes map[plan.Inbox]bool
}

func newTally() *tally {
	return &tally{counts: map[Kind]int{}, left: map[string]Left{}, leftInboxes: map[plan.Inbox]bool{}}
}

func (t *tally) add(kind Kind) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts[kind]++
	t.total++
}

func (t *tally) leave(reason string, due time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	left := t.left[reason]
	left.add(due)
	t.left[reason] = left
}

// Total is how many messages have been transferred.
func (t *tally) Total() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.total
}

// Result counts the messages that have been transferred by kind, and those that were left by reason.
func (t *tally) Result() (map[Kind]int, map[string]Left) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.counts), maps.Clone(t.left)
}

func newTransfer(source *Broker, step string) *Transfer {
	return &Transfer{source: source, step: step, mark: rand.Text(), tally: newTally(), payloads: payloads{offsets: map[uint64]int64{}}}
}

// Close frees the temporary file.
func (t *Transfer) Close() { t.payloads.spool.Close() }

// Copies tells whether every message also stays on the source.
func (t *Transfer) Copies() bool { return t.copies }

// Waiting goes once through the source's queues, which are grouped by level, in the order in
// which messages pass them. expected is what Total should come to, for the progress report.
func (t *Transfer) Waiting(ctx context.Context, levels [][]string, expected int) error {
	link, err := t.source.conns.Consume.Link(ctx)
	if err != nil {
		return err
	}
	t.expected = expected
	t.passMark = rand.Text()
	t.passes++
	if !t.copies {
		// A move finds in its next pass what was between two levels.
		levels = [][]string{slices.Concat(levels...)}
	}
	for i, queues := range levels {
		if i > 0 && !transport.Sleep(ctx, HopTime) {
			return context.Cause(ctx)
		}
		if err := readQueues(ctx, link, queues, t.handlePage, func() { t.reportProgress(ctx) }); err != nil {
			return err
		}
	}
	return nil
}

func (t *Transfer) reportProgress(ctx context.Context) {
	done := t.Total()
	progress.Report(ctx, t.step, done, max(done, t.expected))
}

// sortedPage is a page by what becomes of its messages.
type sortedPage struct {
	// outgoing goes to the sink, and so do those of carried that their dispatcher still counts.
	outgoing []message
	carried  []carriedMessage
	// staying is the deliveries that wait on the source again, and leaving those
	// that do so only if the sink fails.
	staying, leaving []*opened
	// unreadable becomes dead letters of the parked queue, as it would once it was parked.
	unreadable []message
}

// opened is a delivery with our headers taken off, and what they said.
type opened struct {
	delivery amqp091.Delivery
	record   wire.Record
	// staysForTurns marks a carrier with a message that takes turns, which cannot leave with its page.
	staysForTurns bool
}

// carriedMessage is a message that its dispatcher must be asked about.
type carriedMessage struct {
	message
	carrier *opened
}

func (t *Transfer) handlePage(ctx context.Context, queue string, page []amqp091.Delivery) (ack bool, err error) {
	var sorted sortedPage
	for _, raw := range page {
		err = errors.Join(err, t.sort(ctx, &sorted, queue, raw, err != nil))
	}
	if err == nil {
		err = t.sink.store(ctx, sorted.outgoing)
	}
	if err == nil && len(sorted.carried) > 0 {
		err = t.storeCarried(ctx, sorted.carried)
	}
	for _, m := range sorted.leaving {
		if err != nil || t.copies || m.staysForTurns {
			sorted.staying = append(sorted.staying, m)
		}
	}
	keepErr := errors.Join(t.putBack(ctx, sorted.staying), t.source.storeDeadLetters(ctx, sorted.unreadable))
	return keepErr == nil, errors.Join(err, keepErr)
}

// sort adds a delivery to a page. Once the page has failed, the sink is not asked again.
func (t *Transfer) sort(ctx context.Context, page *sortedPage, queue string, raw amqp091.Delivery, failed bool) error {
	prefix := t.source.prefix
	if queue == prefix.Parked() && raw.RoutingKey == plan.ProbeKey && len(raw.Body) == 0 {
		return nil // It is a client's test of the policies, and nobody's message.
	}
	d, record := open(raw)
	if queue == prefix.Caught() {
		record = addressHeld(raw, record)
	}
	messages, err := unpack(prefix, d, record)
	if err != nil && !errors.Is(err, keyed.ErrLaterRelease) {
		death := wire.Death{Cause: wire.CauseUndecodable, Reason: err.Error(), At: time.Now()}
		page.unreadable = append(page.unreadable, message{kind: DeadLetter, delivery: d, queue: plan.Back(prefix.Parked(), false), death: death})
		return nil
	}
	leaves := false
	switch {
	case failed || raw.Headers[headerMark] == t.mark || raw.Headers[headerMark] == t.passMark:
		err = nil
	case err != nil:
		t.leave("keyed messages of a later release: use that release's command", time.Time{})
		err = nil
	default:
		leaves, err = t.mayLeave(ctx, messages)
	}
	if !leaves {
		page.staying = append(page.staying, &opened{delivery: d, record: record})
		return err
	}
	leaving := &opened{delivery: d, record: record}
	page.leaving = append(page.leaving, leaving)
	for _, m := range messages {
		switch {
		case m.item != nil:
			page.carried = append(page.carried, carriedMessage{m, leaving})
			continue
		case queue == prefix.Caught():
			m.kind = Held
		case queue == prefix.Parked():
			m.kind = Parked
		}
		page.outgoing = append(page.outgoing, m)
	}
	return nil
}

// mayLeave decides for all the messages of a delivery, which have one dispatcher.
func (t *Transfer) mayLeave(ctx context.Context, messages []message) (bool, error) {
	for i := range messages {
		m := &messages[i]
		if m.item != nil {
			inbox := t.source.prefix.InboxOf(m.item.To)
			state, err := t.source.dispatcher(ctx, inbox)
			if err != nil {
				return false, err
			}
			if state.unusable != nil {
				t.leaveKeys(inbox, state.counts.Keys, "the source", state.unusable)
				return false, nil //nolint:nilerr // It is named among what is left, and the other inboxes go on.
			}
		}
		if accepted, err := t.sink.accepts(ctx, m); !accepted {
			return false, err
		}
	}
	return true, nil
}

// putBack has messages wait on the source again. It passes the sender by, since each keeps the way that it had.
func (t *Transfer) putBack(ctx context.Context, staying []*opened) error {
	if len(staying) == 0 {
		return nil
	}
	link, err := t.source.conns.Publish.Link(ctx)
	if err != nil {
		return err
	}
	batch := ladder.Batch{Messages: make([]backend.Message, len(staying))}
	for i, m := range staying {
		out := reschedule(m.delivery, m.record)
		out.Headers[headerMark] = t.mark
		if m.staysForTurns && !t.copies {
			out.Headers[headerMark] = t.passMark
		}
		out.Publishing = wire.Fit(out.Publishing, link.Frame())
		batch.Messages[i] = out
	}
	return t.source.ladder.SendOn(ctx, link, batch)
}

// DeadLetters transfers the dead letters of a queue, oldest first. It fails with
// letters.ErrBusy while something else consumes them.
func (t *Transfer) DeadLetters(ctx context.Context, queue plan.Destination) error {
	b := t.source
	store := rabbit.Store{Conn: b.conns.Consume, Prefix: b.prefix, WithoutDeclare: !b.ladder.MayDeclare()}
	finishing := context.WithoutCancel(ctx)
	service := letters.New(finishing, letters.Config{Store: store, Backend: b.sender})
	defer service.Close()
	send := func(batch []amqp091.Delivery) error {
		messages := make([]message, len(batch))
		for i, raw := range batch {
			messages[i] = newDeadLetter(queue, raw)
		}
		return t.sink.store(finishing, messages)
	}
	outer := ctx
	ctx = progress.With(ctx, func(_ string, done, total int) { progress.Report(outer, t.step+" dead letters", done, total) })
	if !t.copies {
		_, err := service.Purge(ctx, queue.Key, letters.Selection{}, send)
		return err
	}
	for raw, err := range service.List(ctx, queue.Key, letters.Selection{}) {
		if err == nil {
			err = send([]amqp091.Delivery{raw})
		}
		if err != nil {
			return err
		}
	}
	return nil
}
