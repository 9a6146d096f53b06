package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/millpond-go/millpond/internal/backend/ladder"
	"github.com/millpond-go/millpond/internal/backend/plugin"
	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/progress"
	"github.com/millpond-go/millpond/internal/transport"
)

// Applied is what [Client.Apply] did.
type Applied struct {
	// Declared has the queues, exchanges and bindings that were missing.
	Declared []Object `json:"declared"`
	// Shielded is true if the shield policy was set.
	Shielded bool `json:"shielded"`
	// Unshielded says why Apply could not set it.
	Unshielded string `json:"unshielded,omitempty"`
	// Unseen says what could not be seen, and why.
	Unseen []string `json:"unseen"`
}

// Apply declares what [Export] describes. Where the shield policy cannot be
// set, it says why in Unshielded. It returns what it did, also with an error.
func (c *Client) Apply(ctx context.Context, program Program) (Applied, error) {
	_, applied, err := c.declareMissing(ctx, []Program{program})
	if err != nil {
		return applied, fmt.Errorf("apply: %w", err)
	}
	if err := c.setShield(ctx); err != nil {
		applied.Unshielded = err.Error()
	} else {
		applied.Shielded = true
	}
	return applied, context.Cause(ctx)
}

// setShield sets the shield policy. For the inboxes that an earlier release made, it also cuts
// the 60 s for which RabbitMQ 4.3 waits for a consumer whose node is lost. An export cannot,
// since older brokers refuse a policy with that key.
func (c *Client) setShield(ctx context.Context) error {
	link, err := c.link(ctx)
	if err != nil {
		return err
	}
	shield := c.prefix.Shield(c.api.vhost)
	if link.AtLeast(4, 3) {
		shield.Definition[disconnectedTimeout] = plan.Takeover.Milliseconds()
	}
	return c.api.putPolicy(ctx, shield)
}

// RepairParams says what to do besides declaring and scheduling.
type RepairParams struct {
	// Programs adds all that these can need to what is declared.
	Programs []Program
	// Shield sets the policy that keeps other policies off the ladder.
	Shield bool
	// Release makes the broker try messages that are held for want of a queue now,
	// not within 180 s. Nothing can hurry those that a full queue has refused.
	Release bool
}

// Repaired is what [Client.Repair] did.
type Repaired struct {
	Applied
	// Scheduled parked messages are on their way again.
	Scheduled int `json:"scheduled"`
	// StillParked messages need something that the broker refuses to declare.
	StillParked int `json:"still_parked"`
	// Unaddressed messages named no destination, and are now dead letters of the parked queue.
	Unaddressed int  `json:"unaddressed"`
	Released    bool `json:"released"`
}

// Repair declares what is missing, and schedules parked messages for their
// original due time. Each leaves the parked queue only once its copy is
// confirmed. It also lists every queue for renewal, and lets dead letters be read
// again that a policy had hidden. It returns what it did, also with an error.
func (c *Client) Repair(ctx context.Context, params RepairParams) (Repaired, error) {
	var shieldErr, mendErr, releaseErr error
	// The shield goes first, or the policy that parked messages would park them again.
	if params.Shield {
		shieldErr = c.setShield(ctx)
	}
	s, applied, declareErr := c.declareMissing(ctx, params.Programs)
	done := Repaired{Applied: applied}
	done.Shielded = params.Shield && shieldErr == nil
	if s != nil && ctx.Err() == nil {
		mendErr = errors.Join(c.mend(ctx, s, &done), c.register(ctx, s), c.clearHiddenMarks(ctx, s))
		if params.Release {
			releaseErr = c.retryHeld(ctx, c.prefix.Shield(c.api.vhost).Pattern)
			done.Released = releaseErr == nil
		}
	}
	if err := errors.Join(shieldErr, declareErr, mendErr, releaseErr); err != nil {
		return done, fmt.Errorf("repair: %w", err)
	}
	return done, nil
}

// declareMissing declares what the vhost lacks. It goes on past an object that is refused
// or differs, and reports the first at the end.
func (c *Client) declareMissing(ctx context.Context, programs []Program) (*survey, Applied, error) {
	applied := Applied{Declared: []Object{}, Unseen: []string{}}
	s, wanted, err := c.inspect(ctx, programs)
	if err != nil {
		return nil, applied, err
	}
	applied.Unseen = s.unseen("lanes, and which bindings were missing")
	if slices.ContainsFunc(wanted, func(o plan.Object) bool { return o.Type == plugin.ExchangeType && s.lacks(o) }) {
		err := c.withLadder(ctx, func(backend *ladder.Ladder, _ *transport.Link) error { return plugin.Require(ctx, backend) })
		if err != nil {
			return s, applied, err
		}
	}
	var first error
	ends, bindings := plan.SplitBindings(wanted)
	for i, o := range slices.Concat(ends, bindings) {
		progress.Report(ctx, "declaring", i, len(wanted))
		if i == len(ends) && len(applied.Declared) > 0 {
			// No message may enter a new queue before the broker has it on disk.
			first = cmp.Or(first, declare.Save(ctx, s.link, c.prefix))
		}
		differences, err := s.differences(ctx, o)
		switch {
		case differences != "":
			first = cmp.Or(first, fmt.Errorf("%s exists with other settings: %s", o, differences))
		case s.lacks(o) || o.Kind == plan.Binding && s.apiErr != nil:
			err = declare.Unsaved(ctx, s.link, o)
		}
		if unlessRefused(err) != nil {
			return s, applied, err
		}
		first = cmp.Or(first, err)
		if err == nil && s.lacks(o) {
			applied.Declared = append(applied.Declared, objectOf(o))
		}
	}
	return s, applied, first
}

// retryHeld sets a harmless policy and takes it away again. On any change of
// policy a quorum queue routes again the messages that had no route. Those that
// a queue refused, or has not confirmed, wait out their 180 s regardless.
func (c *Client) retryHeld(ctx context.Context, pattern string) error {
	temporary := c.prefix.Shield(c.api.vhost)
	temporary.Name = c.prefix.Root() + "release"
	temporary.Pattern = pattern
	temporary.Priority++
	ctx = context.WithoutCancel(ctx)
	if err := c.api.putPolicy(ctx, temporary); err != nil {
		return err
	}
	return c.api.deletePolicy(ctx, temporary.Name)
}
