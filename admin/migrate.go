package admin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/millpond-go/millpond/internal/transfer"
	"github.com/millpond-go/millpond/internal/wording"
)

// Match these with errors.Is.
var (
	// ErrSameBroker is a move whose target is its source.
	ErrSameBroker = errors.New("the target is the source: name another broker or vhost")
	// ErrTargetLacks is a move that was refused, because the target lacks exchanges or queues that the source has.
	ErrTargetLacks = errors.New("the target lacks exchanges or queues")
	// ErrIncomplete is a move or an export that did all it could, and lists in Left what it could not take.
	ErrIncomplete = errors.New("not all that waits could be taken")
)

// Transferred counts the messages that were moved, exported or imported, each under one kind.
type Transferred struct {
	// Delays have no key. A dry run of a move also counts retries here, and all but the first of a key's line.
	Delays  int `json:"delays"`
	Retries int `json:"retries"`
	Held    int `json:"held"`
	Parked  int `json:"parked"`
	// Keys are delivered once, and Schedules repeat.
	Keys        int `json:"keys"`
	Schedules   int `json:"schedules"`
	DeadLetters int `json:"dead_letters"`
	// Superseded counts the keyed messages that were dropped, because their key has another message on the target.
	Superseded int `json:"superseded"`
	// SkippedOverdue counts those that an import was asked to leave out.
	SkippedOverdue int  `json:"skipped_overdue"`
	DryRun         bool `json:"dry_run"`

	// Missing lists your exchanges and queues that the target lacks. Messages are held until they exist.
	Missing []Object `json:"missing"`
	// Left says what a move left on the source, or what an export does not have.
	Left []Left `json:"left"`
}

// Left is messages that could not be taken.
type Left struct {
	// What says which they are, and what can be done.
	What string `json:"what"`
	// Count is 0 if it is not known.
	Count int `json:"count"`
	// Until is when the source will have delivered them all, or zero if that is not known.
	Until time.Time `json:"until,omitzero"`
}

func newTransferred(dryRun bool) Transferred {
	return Transferred{DryRun: dryRun, Missing: []Object{}, Left: []Left{}}
}

func (t *Transferred) add(counts map[transfer.Kind]int, left []transfer.Left) {
	for _, l := range left {
		t.Left = append(t.Left, Left(l))
	}
	t.Delays = counts[transfer.Delay]
	t.Retries = counts[transfer.Retry]
	t.Held = counts[transfer.Held]
	t.Parked = counts[transfer.Parked]
	t.Keys = counts[transfer.Keyed]
	t.Schedules = counts[transfer.Schedule]
	t.DeadLetters = counts[transfer.DeadLetter]
	t.Superseded = counts[transfer.Superseded]
	t.SkippedOverdue = counts[transfer.Overdue]
}

// MigrateParams says how to move.
type MigrateParams struct {
	// DryRun checks the target, counts as [Client.Status] does, and moves nothing.
	DryRun bool
	// Force moves even if the target lacks exchanges or queues that the source has.
	Force bool
	// OnMissing is told what the target lacks, if anything, before a message is moved. It may be nil.
	OnMissing func([]Object)
}

// Migrate moves all that waits to the broker or vhost of target, and keeps every due
// time: delays, retries, held and parked messages, keys, schedules and dead letters.
// It returns what it did, also with an error. What could not be taken out of the
// source is listed in Left, and the error is then [ErrIncomplete].
//
// Programs may go on running on both. Nothing is early or lost if Migrate or a broker
// is killed, and it can then be called again, though some messages may come twice.
// A key that has a message on the target keeps that one. Messages under InOrder or
// Limit keep their order, and join the end of their key's line there.
//
// It takes the source's management API, and not the target's.
func (c *Client) Migrate(ctx context.Context, target *Client, params MigrateParams) (Transferred, error) {
	result := newTransferred(params.DryRun)
	if err := c.migrate(ctx, target, params, &result); err != nil {
		return result, fmt.Errorf("migrate: %w", err)
	}
	return result, nil
}

func (c *Client) migrate(ctx context.Context, target *Client, params MigrateParams, result *Transferred) error {
	if err := c.checkDistinct(ctx, target); err != nil {
		return err
	}
	s, err := c.survey(ctx)
	if err != nil {
		return err
	}
	missing, err := target.missing(ctx, s.usersEnds())
	if err != nil {
		return fmt.Errorf("the target: %w", err)
	}
	var onlyOnSource []string
	for _, o := range missing {
		result.Missing = append(result.Missing, objectOf(o))
		if !s.lacks(o) {
			onlyOnSource = append(onlyOnSource, o.String())
		}
	}
	if len(missing) > 0 && params.OnMissing != nil {
		params.OnMissing(result.Missing)
	}
	switch {
	case params.DryRun:
		return c.preview(ctx, s, result)
	case len(onlyOnSource) > 0 && !params.Force:
		return fmt.Errorf("%w, so nothing was moved: start their subscribers there first: %s", ErrTargetLacks, wording.Some(onlyOnSource))
	}
	to := target.newTransferTarget()
	defer to.Close()
	return c.transfer(ctx, result, func(from *transfer.Broker) *transfer.Transfer { return transfer.NewMove(from, to) })
}

// preview counts without taking a message out.
func (c *Client) preview(ctx context.Context, s *survey, result *Transferred) error {
	status, err := c.Status(ctx)
	if err != nil {
		return err
	}
	result.Delays = max(status.Waiting-status.Keys, 0)
	result.Held = status.Held
	result.Parked = status.Parked
	result.Keys = status.Keys - status.Schedules
	result.Schedules = status.Schedules
	for _, dead := range status.DeadLetters {
		result.DeadLetters += dead.Count
	}
	for _, in := range status.Inboxes {
		if in.Outdated || in.Err != nil {
			what := "the keyed messages of " + in.Destination + ", whose dispatcher is of an older release or does not answer, so these counts are rough"
			result.Left = append(result.Left, Left{What: what, Count: in.Keys})
		}
	}
	result.Left = append(result.Left, c.outOfReach(ctx, s)...)
	return nil
}

// ExportWaiting writes all that [Client.Migrate] would move as JSON Lines, and leaves
// it waiting for the same times. It returns what it wrote, also with an error. What
// it could not see is listed in Left, and the error is then [ErrIncomplete].
//
// A queue can only be read by taking its messages out, so each is scheduled again.
// If the program or the broker is killed meanwhile, some may come twice.
func (c *Client) ExportWaiting(ctx context.Context, w io.Writer) (Transferred, error) {
	result := newTransferred(false)
	err := c.transfer(ctx, &result, func(from *transfer.Broker) *transfer.Transfer { return transfer.NewExport(from, w) })
	if err != nil {
		return result, fmt.Errorf("export: %w", err)
	}
	return result, nil
}

// ImportWaitingParams says how to import.
type ImportWaitingParams struct {
	// DryRun checks and counts the input, and schedules nothing.
	DryRun bool
	// SkipOverdue leaves out what has fallen due since the export, which otherwise goes
	// at once. A schedule goes on from its next tick.
	SkipOverdue bool
}

// ImportWaiting schedules what [Client.ExportWaiting] wrote. The objects may be spread
// over lines, or stand in an array. It checks them all before it schedules any, and
// returns what was confirmed, also with an error. A key that has a message keeps it.
func (c *Client) ImportWaiting(ctx context.Context, r io.Reader, params ImportWaitingParams) (Transferred, error) {
	result := newTransferred(params.DryRun)
	if err := c.importWaiting(ctx, r, params, &result); err != nil {
		return result, fmt.Errorf("import: %w", err)
	}
	return result, nil
}

func (c *Client) importWaiting(ctx context.Context, r io.Reader, params ImportWaitingParams, result *Transferred) error {
	checked, err := transfer.ReadImport(ctx, r, params.SkipOverdue)
	if err != nil {
		return err
	}
	defer checked.Close()
	missing, err := c.missing(ctx, checked.Ends)
	if err != nil {
		return err
	}
	for _, o := range missing {
		result.Missing = append(result.Missing, objectOf(o))
	}
	if params.DryRun {
		result.add(checked.Found, nil)
		return nil
	}
	to := c.newTransferTarget()
	defer to.Close()
	err = checked.Store(ctx, to)
	result.add(checked.Result())
	return err
}

func (c *Client) newTransferTarget() *transfer.Broker {
	return transfer.NewBroker(transfer.BrokerConfig{Conns: c.pair, Prefix: c.prefix, WithoutDeclare: c.withoutDeclare})
}
