package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millpond-go/millpond/internal/backend/ladder"
	"github.com/millpond-go/millpond/internal/dispatcher/election"
	"github.com/millpond-go/millpond/internal/inboxes"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/observe"
)

const (
	surveyEvery = 2 * time.Second
	// The pause after a slow survey is pauseFactor times its length, to spare a large vhost.
	pauseFactor        = 10
	longestSurveyPause = 15 * time.Second
	// renewEvery is well inside the shortest `expires` that the docs promise to outlast.
	renewEvery = 15 * time.Second
)

// MaintainParams says what [Client.Maintain] does besides its upkeep.
type MaintainParams struct {
	// Release has the broker try a held lane again within seconds of its missing
	// queue, exchange or binding coming back, not within 180 s, and a rung that
	// found no route. It takes the policymaker tag. Nothing can hurry messages
	// that a full queue has refused.
	Release bool
	// Logger is told what is done, and once of each failure. Default silent.
	Logger watermill.LoggerAdapter
	// Hooks are told of its dispatching and its failures.
	Hooks []observe.Hooks
}

// Maintain does for every topic what a running program does for its own: it
// stands as dispatcher for each inbox, mends parked messages, and renews leases.
// It outlasts outages, and returns when ctx ends. Any number may run at once.
//
// Finding inboxes and held lanes takes the management API.
func (c *Client) Maintain(ctx context.Context, params MaintainParams) {
	logger := cmp.Or[watermill.LoggerAdapter](params.Logger, watermill.NopLogger{})
	hooks := observe.Join(params.Hooks...)
	lanes := c.newLadder(logger, hooks.Error)
	defer lanes.Close()
	candidates := inboxes.New(inboxes.Config{Config: election.Config{Ladder: lanes, Logger: logger, Hooks: hooks, WithEvents: len(params.Hooks) > 0}})
	defer candidates.Close()
	m := &maintainer{
		client: c, logger: logger, ladder: lanes, candidates: candidates, release: params.Release,
		standing: map[plan.Inbox]bool{}, failing: map[string]bool{},
	}
	for {
		began := time.Now()
		m.look(ctx)
		if !transport.Sleep(ctx, min(max(surveyEvery, pauseFactor*time.Since(began)), longestSurveyPause)) {
			return
		}
	}
}

// maintainer is what one call of Maintain remembers from one survey to the next.
type maintainer struct {
	client     *Client
	logger     watermill.LoggerAdapter
	ladder     *ladder.Ladder
	candidates *inboxes.Client
	release    bool

	hasSeenQueues bool
	standing      map[plan.Inbox]bool
	renewedAt     time.Time
	// retries has an entry for each rung and lane, if release is set.
	retries map[string]*laneRetries
	// failing has the tasks whose last try failed.
	failing map[string]bool
}

func (m *maintainer) look(ctx context.Context) {
	s, err := m.survey(ctx)
	m.report(ctx, "look for inboxes and held lanes", err)
	if s != nil || err != nil {
		m.ladder.Resume() // Without the management API it looks for a ladder by itself.
	}
	if s == nil {
		return
	}
	m.stand(s)
	if m.release {
		m.report(ctx, "release held lanes", m.releaseHeld(ctx, s))
	}
	if time.Since(m.renewedAt) >= renewEvery {
		m.renewedAt = time.Now()
		m.renew(ctx, s)
	}
}

// survey returns nil for a vhost with no ladder, where each survey would write a line in the broker's log.
func (m *maintainer) survey(ctx context.Context) (*survey, error) {
	if _, err := m.client.link(ctx); err != nil {
		return nil, err
	}
	if !m.hasSeenQueues {
		queues, err := m.client.api.queues(ctx)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrNoManagement, err)
		}
		names := survey{prefix: m.client.prefix}
		if !slices.ContainsFunc(queues, func(q queueInfo) bool { return names.owns(q.Name) }) {
			return nil, nil
		}
		m.hasSeenQueues = true
	}
	s, err := m.client.list(ctx)
	if err != nil {
		return nil, err
	}
	if s.apiErr != nil {
		return nil, s.apiErr
	}
	return s, nil
}

// report logs when a task begins to fail, and when it works again.
func (m *maintainer) report(ctx context.Context, task string, err error) {
	switch {
	case ctx.Err() != nil:
	case err != nil && !m.failing[task]:
		m.logger.Error("Cannot "+task, err, nil)
	case err == nil && m.failing[task]:
		m.logger.Info("Can "+task+" again", nil)
	}
	m.failing[task] = err != nil
}

func (m *maintainer) stand(s *survey) {
	for _, in := range s.inboxes() {
		if m.standing[in.Inbox] {
			continue
		}
		m.standing[in.Inbox] = true
		m.logger.Info("Standing as dispatcher", watermill.LogFields{"inbox": in.Name()})
		if in.owner != (plan.Destination{}) {
			m.candidates.Watch(in.owner) // This way it first checks that it may publish there.
		} else {
			m.candidates.Stand(in.Inbox)
		}
	}
}

// renew covers the queues that no program has put in the registry, such as those of imported definitions.
func (m *maintainer) renew(ctx context.Context, s *survey) {
	policies := m.client.api.policies(ctx)
	var queues []string
	for _, q := range s.queuesWhere(s.isOursOrDead) {
		_, meantToExpire := q.Arguments[plan.ArgExpires]
		if policies.imposes(q, "expires") && !meantToExpire && !q.Exclusive && q.Consumers == 0 {
			queues = append(queues, q.Name)
		}
	}
	m.ladder.RenewAll(ctx, s.link, queues)
}
