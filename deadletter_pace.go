package millpond

import (
	"context"
	"errors"
	"time"

	"github.com/millpond-go/millpond/internal/progress"
	"github.com/millpond-go/millpond/internal/transport"
)

const (
	// paceSteps is the most steps that a paced requeue takes, since each may have to read the whole queue.
	paceSteps = 100
	// shortestStep leaves other readers their turn.
	shortestStep = 100 * time.Millisecond
	// longestOutage is how long a paced requeue goes on trying while the letters cannot be reached.
	longestOutage = 5 * time.Minute
)

// requeuePaced moves the letters that are selected now in steps, the first at
// once and the last when period is over. Between steps it holds nothing, so
// those that have not had their turn are dead letters like any other.
func (d *DeadLetters) requeuePaced(ctx context.Context, queue string, filter DeadLetterFilter, period time.Duration) (int, error) {
	selection, err := d.selection(filter)
	if err != nil {
		return 0, err
	}
	var ids []string
	for raw, err := range d.service.List(ctx, queue, selection) {
		if err != nil {
			return 0, err
		}
		ids = append(ids, decodeDeadLetter(raw, d.unmarshal).ID())
	}
	if len(ids) == 0 {
		return 0, nil
	}
	selection, _ = d.selection(DeadLetterFilter{IDs: ids})
	quiet := progress.With(ctx, func(string, int, int) {})
	return pace(ctx, len(ids), period, func(n int) (int, error) {
		selection.Limit = n
		return d.service.Requeue(quiet, queue, selection, 0)
	})
}

// pace calls move with as many as are due, until total have been moved or move
// finds fewer. An outage puts the end off, so that no burst follows it.
func pace(ctx context.Context, total int, period time.Duration, move func(n int) (int, error)) (moved int, err error) {
	// running is the time since the start, without outages. outage is the length of the one under way.
	var running, outage time.Duration
	for {
		began := time.Now()
		due := 1 + int(float64(total-1)*min(float64(running)/float64(period), 1))
		if due > moved {
			var n int
			n, err = move(due - moved)
			moved += n
		}
		progress.Report(ctx, "requeuing", moved, total)
		finished := moved == total || err == nil && moved < due
		failed := err != nil && (!isOutage(err) || outage >= longestOutage)
		if finished || failed {
			return moved, err
		}
		if !transport.Sleep(ctx, max(period/paceSteps, shortestStep)) {
			return moved, context.Cause(ctx)
		}
		if err != nil {
			outage += time.Since(began)
			continue
		}
		outage = 0
		running += time.Since(began)
	}
}

func isOutage(err error) bool {
	return errors.Is(err, ErrBusy) || errors.Is(err, ErrNotConnected) || errors.Is(err, ErrTimeout)
}
