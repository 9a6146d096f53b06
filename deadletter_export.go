package millpond

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"iter"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/letters"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/progress"
	"github.com/millpond-go/millpond/internal/wire"
)

// ExportDeadLetters writes what [DeadLetters.List] yields as JSON Lines, with
// one Write for each. It keeps header types, binary payloads and AMQP
// properties. It returns how many it wrote, also with an error.
func ExportDeadLetters(w io.Writer, dead iter.Seq2[DeadLetter, error]) (int, error) {
	written := 0
	for letter, err := range dead {
		if err == nil {
			err = writeRecord(w, letter)
		}
		if err != nil {
			return written, err
		}
		written++
	}
	return written, nil
}

func writeRecord(w io.Writer, letter DeadLetter) error {
	return json.NewEncoder(w).Encode(record{
		UUID: letters.Text(letter.UUID()), DeathRecord: letters.NewDeathRecord(letter.death()), MessageRecord: letters.NewMessageRecord(letter.Delivery),
	})
}

// ImportParams says how to import.
type ImportParams struct {
	// DryRun checks and counts the input, and adds nothing.
	DryRun bool
}

// Import adds what [ExportDeadLetters] wrote to a queue's dead letters. The
// objects are in UTF-8, and may be spread over lines or stand in an array. It checks them all
// before it adds any, and returns how many were confirmed, also with an error.
func (d *DeadLetters) Import(ctx context.Context, queue string, r io.Reader, params ImportParams) (int, error) {
	return d.call(ctx, "import", queue, func(ctx context.Context) (int, error) {
		// A mistyped name must not become a new queue.
		if _, err := d.store.Count(ctx, queue); err != nil && !errors.Is(err, ErrBusy) {
			return 0, err
		}
		checked := &letters.Spool{}
		defer checked.Close()
		total, err := spoolRecords(ctx, r, checked)
		if err != nil {
			return 0, err
		}
		if params.DryRun {
			return total, nil
		}
		return d.addSpooled(ctx, queue, checked, total)
	})
}

// spoolRecords checks every record of an export, keeps them in spool, and counts them.
func spoolRecords(ctx context.Context, r io.Reader, spool *letters.Spool) (int, error) {
	count := 0
	err := letters.ReadJSON(r, func(object json.RawMessage) error {
		sealed, err := parseRecord(object)
		if err != nil {
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		count++
		progress.Report(ctx, "checking", count, 0)
		return spool.Add(letters.Entry{Raw: wire.Deliver(sealed, "", "")})
	})
	return count, err
}

// addSpooled stores the checked letters. If ctx ends it finishes the batch that it has begun,
// so that the count is exact.
func (d *DeadLetters) addSpooled(ctx context.Context, queue string, spool *letters.Spool, total int) (added int, err error) {
	for batch, err := range letters.Batches(ctx, spool.Entries()) {
		if err != nil {
			return added, err
		}
		dead := make([]amqp091.Publishing, len(batch))
		for i, entry := range batch {
			dead[i] = wire.SealDeadLetter(wire.ParseDeadLetter(entry.Raw))
		}
		if err := d.backend.StoreDeadLetters(d.calls, plan.Back(queue, false), dead...); err != nil {
			return added, err
		}
		added += len(dead)
		progress.Report(ctx, "importing", added, total)
	}
	return added, nil
}

// record is one line of an export.
type record struct {
	// UUID is for readers. The message's own is among its headers.
	UUID letters.Text `json:"uuid,omitempty"`
	letters.DeathRecord
	letters.MessageRecord
}

// parseRecord returns an exported letter as it is stored. It refuses whatever
// it would otherwise drop, or the broker would refuse later.
func parseRecord(object json.RawMessage) (amqp091.Publishing, error) {
	r, err := letters.DecodeRecord[record](object, "an exported dead letter")
	if err != nil {
		return amqp091.Publishing{}, err
	}
	d, messageErr := r.Delivery()
	death, deathErr := r.Death()
	sealed := wire.SealDeadLetter(d, death)
	return sealed, errors.Join(messageErr, deathErr, wire.Check(sealed, wire.DefaultFrame))
}
