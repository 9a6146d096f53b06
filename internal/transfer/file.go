package transfer

import (
	"context"
	"encoding/json"
	"hash/maphash"
	"io"
	"sync"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/internal/letters"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/progress"
)

// exporter is the sink of a transfer to a file.
type exporter struct {
	*Transfer

	writing sync.Mutex
	file    io.Writer
	// A message loses its mark when it passes its dispatcher, and may be met twice. So written has
	// the parts that the file has, by a hash of each key that was pending at the start. keyless
	// has the pass that first wrote each message that a dispatcher delivers with no key, by its hash.
	written map[uint64]part
	keyless map[uint64]int
	seed    maphash.Seed
}

// NewExport returns a transfer that writes JSON Lines, and leaves every message waiting.
func NewExport(source *Broker, file io.Writer) *Transfer {
	t := newTransfer(source, "exporting")
	t.copies = true
	t.sink = &exporter{Transfer: t, file: file, written: map[uint64]part{}, keyless: map[uint64]int{}, seed: maphash.MakeSeed()}
	return t
}

func (s *exporter) hash(key ref) uint64 { return maphash.Comparable(s.seed, key.withID(0)) }

func (s *exporter) begin(ctx context.Context) error {
	return s.eachKey(ctx, func(key ref, _ keyed.Entry) error {
		s.written[s.hash(key)] = 0
		return nil
	})
}

func (s *exporter) awaits(key ref, p part) bool {
	written, wasPending := s.written[s.hash(key)]
	return wasPending && written&p == 0
}

func (s *exporter) received(key ref, p part) { s.written[s.hash(key)] |= p }

func (s *exporter) accepts(context.Context, *message) (bool, error) { return true, nil }

func (s *exporter) store(_ context.Context, messages []message) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	for _, m := range messages {
		if m.item != nil && m.entry != (ref{}) && !m.item.TakesTurns() {
			if !s.awaits(m.entry, ownMessage) {
				continue
			}
			s.received(m.entry, ownMessage)
		}
		l, err := newFileRecord(m)
		if err != nil {
			return err
		}
		text, err := json.Marshal(l)
		if err != nil {
			return err
		}
		if m.viaInbox {
			// Within a pass, equal messages are as many as a program has published.
			hash := maphash.Bytes(s.seed, text)
			if pass, met := s.keyless[hash]; met && pass != s.passes {
				continue
			}
			s.keyless[hash] = s.passes
		}
		if _, err := s.file.Write(append(text, '\n')); err != nil {
			return err
		}
		s.add(m.kind)
	}
	return nil
}

// Import is an export that has been checked in whole. It owns a temporary file until it is closed.
type Import struct {
	*tally
	skipOverdue bool
	// lines has each line's JSON as the body of an entry.
	lines letters.Spool
	// Found counts the lines by kind, as they would be stored now.
	Found map[Kind]int
	size  int
	// Ends has the exchanges and queues that the messages are for.
	Ends []plan.Object
}

// ReadImport checks all of an export. With skipOverdue, what has fallen due is left
// out, and a schedule goes on from its next tick.
func ReadImport(ctx context.Context, file io.Reader, skipOverdue bool) (*Import, error) {
	in := &Import{tally: newTally(), skipOverdue: skipOverdue, Found: map[Kind]int{}}
	seen := map[string]bool{}
	err := letters.ReadJSON(file, func(object json.RawMessage) error {
		m, err := in.parse(object)
		if err != nil {
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		in.Found[m.kind]++
		in.size++
		progress.Report(ctx, "checking", in.size, 0)
		if end := EndOf(m.destination()); m.kind != Overdue && !seen[end.String()] {
			seen[end.String()] = true
			in.Ends = append(in.Ends, end)
		}
		return in.lines.Add(letters.Entry{Raw: amqp091.Delivery{Body: object}})
	})
	if err != nil {
		in.Close()
		return nil, err
	}
	return in, nil
}

// EndOf names the user's exchange or queue that a destination is.
func EndOf(to plan.Destination) plan.Object {
	if to.IsQueue() || to.Exchange == "" {
		return plan.Object{Kind: plan.Queue, Name: to.Key}
	}
	return plan.Object{Kind: plan.Exchange, Name: to.Exchange}
}

func (in *Import) parse(object json.RawMessage) (message, error) {
	m, err := parseFileRecord(object)
	now := time.Now()
	if err != nil || !in.skipOverdue || m.kind == DeadLetter || m.due().After(now) {
		return m, err
	}
	if m.kind == Schedule {
		series, err := rule.ParseSeries(m.item.Rule)
		if err != nil {
			return m, err
		}
		if next := series.Next(m.due(), now); !next.IsZero() {
			m.item.Due = next.UnixMilli()
			return m, nil
		}
	}
	m.kind = Overdue
	return m, nil
}

// Store schedules the messages. When ctx ends, the page in hand is finished, so that the counts are exact.
func (in *Import) Store(ctx context.Context, target *Broker) error {
	for lines, err := range letters.Batches(ctx, in.lines.Entries()) {
		if err != nil {
			return err
		}
		var page []message
		for _, entry := range lines {
			m, err := in.parse(entry.Raw.Body)
			switch {
			case err != nil:
				return err
			case m.kind == Overdue:
				in.add(Overdue)
			default:
				page = append(page, m)
			}
		}
		finishing := context.WithoutCancel(ctx)
		if err := target.store(finishing, page, false); err != nil {
			return err
		}
		if err := target.forget(finishing, page); err != nil {
			return err
		}
		for _, m := range page {
			in.add(m.kind)
		}
		progress.Report(ctx, "importing", in.sum(), in.size)
	}
	return nil
}

// Close frees the temporary file.
func (in *Import) Close() { in.lines.Close() }
