package transfer

import (
	"context"
	"crypto/rand"
	"errors"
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
	"github.com/millpond-go/millpond/internal/wire"
)

// headerMark has the id of the transfer that scheduled a message again on its source.
const headerMark = "x-millpond-transfer"

// sink is where a transfer's messages go: a broker or a file.
type sink interface {
	// accepts is false of a message that must stay on the source. The sink has then noted why.
	accepts(ctx context.Context, m *message) (bool, error)
	// store returns once the messages are safe, and counts them. It may be called concurrently.
	store(ctx context.Context, messages []message) error
	// begin is called once the source's dispatchers have answered, before any message is taken.
	begin(ctx context.Context) error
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

// Transfer is one move or export. It owns its counts and a temporary file, and neither its source nor its sink.
type Transfer struct {
	source *Broker
	sink   sink
	// copies is true if every message also stays on the source.
	copies bool
	step   string
	// mark is the headerMark of a message that stays for good, and passMark of one that the next pass looks at again.
	mark, passMark string
	// passes counts the passes that have begun.
	passes int
	// expected is what the counts should come to, for the progress report.
	expected int
	*tally
	// inboxes are those of the source whose keys can be taken.
	inboxes []plan.Inbox
	// leftInboxes has, as its keys, those whose keys are named among the left.
	leftInboxes sync.Map
	// resolving lets one page at a time deal with keys. Two pages may have the same message,
	// and each would otherwise take the other's cancel on the source for a caller's.
	resolving sync.Mutex
	// payloads has the messages of lines. resolving guards it during a pass.
	payloads payloads
	// hasKeyless is true if a dispatcher delivers messages that have no key. One that passes
	// its dispatcher during a pass may go back to a rung that has been read.
	hasKeyless bool
}

func newTransfer(source *Broker, step string) *Transfer {
	return &Transfer{source: source, step: step, mark: rand.Text(), tally: newTally(), payloads: payloads{offsets: map[uint64]int64{}}}
}

// Close frees the temporary file.
func (t *Transfer) Close() { t.payloads.spool.Close() }

func (t *Transfer) reportProgress(ctx context.Context) {
	done := t.sum()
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
		t.Leave(Left{What: "keyed messages of a later release: use that release's command", Count: 1})
		err = nil
	default:
		leaves, err = t.mayLeave(ctx, messages)
	}
	carrier := &opened{delivery: d, record: record}
	if !leaves {
		page.staying = append(page.staying, carrier)
		return err
	}
	page.leaving = append(page.leaving, carrier)
	for _, m := range messages {
		switch {
		case m.item != nil:
			page.carried = append(page.carried, carriedMessage{m, carrier})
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
			m.isOrphan = m.index != state.counts.Summary.Index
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
