package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/backend/plugin"
	"github.com/millpond-go/millpond/internal/letters"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transfer"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wording"
)

// lockRetry is the pause between tries at the lock, which a killed run holds for a moment longer.
const lockRetry = 250 * time.Millisecond

// transferRun is the source's side of one move or export. It decides which queues are
// read and when, and says what is left. It borrows its parts from Client.transfer.
type transferRun struct {
	client   *Client
	source   *transfer.Broker
	transfer *transfer.Transfer
}

// transfer runs the transfer that start makes, and adds its outcome to result.
func (c *Client) transfer(ctx context.Context, result *Transferred, start func(*transfer.Broker) *transfer.Transfer) error {
	unlock, err := c.awaitTransferLock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	source := transfer.NewBroker(transfer.BrokerConfig{Conns: c.pair, Prefix: c.prefix, IsSource: true})
	defer source.Close()
	r := &transferRun{client: c, source: source, transfer: start(source)}
	defer r.transfer.Close()
	err = r.run(ctx)

	result.add(r.transfer.Result())
	if err == nil && len(result.Left) > 0 {
		return ErrIncomplete
	}
	return err
}

func (c *Client) awaitTransferLock(ctx context.Context) (unlock func(), err error) {
	for giveUp := time.Now().Add(c.pair.Consume.Timeout()); ; {
		unlock, err = c.lock(ctx, c.prefix.TransferLock())
		if transport.Code(err) != amqp091.ResourceLocked {
			return unlock, err
		}
		if time.Now().After(giveUp) || !transport.Sleep(ctx, lockRetry) {
			return nil, cmp.Or(context.Cause(ctx), errors.New("another move or export is at work on this vhost: wait until it has ended"))
		}
	}
}

func (r *transferRun) run(ctx context.Context) error {
	s, err := r.client.survey(ctx)
	if err != nil {
		return err
	}
	if unused := r.client.unusedPrefix(s); unused != nil && unused.Severity == Problem {
		return errors.New(unused.Summary)
	}
	// A run that was killed may have left some.
	if err := r.removeCatches(ctx, s); err != nil {
		return err
	}
	var inboxes []plan.Inbox
	for _, in := range s.inboxes() {
		inboxes = append(inboxes, in.Inbox)
	}
	if err := r.transfer.OpenInboxes(ctx, inboxes); err != nil {
		return err
	}
	missed, err := r.transfer.Waiting(ctx, r.client.waitingQueues)
	if err != nil {
		return err
	}
	r.leaveMissed(s, missed)
	s, err = r.takeHeld(ctx)
	if err != nil {
		return err
	}
	for _, left := range r.client.outOfReach(ctx, s) {
		r.leave(left)
	}
	return r.takeDeadLetters(ctx, s)
}

func (r *transferRun) leave(left Left) { r.transfer.Leave(transfer.Left(left)) }

func (r *transferRun) leaveMissed(s *survey, missed transfer.Missed) {
	if len(missed.Out) > 0 {
		what := "keys that have a message in your queue or at work, which their others must not overtake: " + wording.Some(missed.Out) +
			". They start no more for a minute, so run this again when the source's subscribers have finished that one"
		r.leave(Left{What: what, Count: len(missed.Out)})
	}
	switch keys := missed.Keys; {
	case keys.Count == 0:
	case len(s.queuesWhere(func(name string) bool { return s.owns(name) && plan.IsNativeLane(name) })) > 0:
		what := "keys that the broker delays by itself, and of which their dispatcher has no copy. " +
			"A schedule among them never leaves, so publish it on the target and cancel it here"
		r.leave(Left{What: what, Count: keys.Count, Until: keys.Until})
	default:
		r.leave(Left{What: "keys whose messages were on their way each time, or were purged: run this again, or cancel them", Count: keys.Count})
	}
}

// waitingQueues is a transfer.Lister of the parked messages, rungs and lanes.
func (c *Client) waitingQueues(ctx context.Context, longest time.Duration) (levels [][]string, messages int, err error) {
	s, err := c.survey(ctx)
	if err != nil {
		return nil, 0, err
	}
	var lanes []string
	for _, l := range s.lanes() {
		if l.wait > 0 && l.wait <= longest {
			lanes = append(lanes, l.Name)
		}
	}
	rungs := map[plan.Level][]string{plan.Start: {s.prefix.Caught(), s.prefix.Parked()}}
	for _, r := range slices.Backward(s.rungs()) {
		if r.Wait() <= longest {
			rungs[r.Level] = append(rungs[r.Level], r.Name)
		}
	}
	for _, level := range slices.Sorted(maps.Keys(rungs)) {
		levels = append(levels, slices.DeleteFunc(rungs[level], func(name string) bool { return s.queues[name] == nil }))
	}
	if len(lanes) > 0 {
		levels = append(levels, lanes)
	}
	for _, name := range slices.Concat(levels...) {
		messages += s.ready(name)
	}
	return levels, messages, nil
}

// deadLetterOwners lists the queues that have dead letters, or may have while someone reads them.
func (s *survey) deadLetterOwners() []plan.Destination {
	var owners []plan.Destination
	for _, q := range s.queuesWhere(plan.IsDead) {
		name := strings.TrimSuffix(q.Name, plan.DeadSuffix)
		// Ours have an exchange of their name, which a user's own queue with that ending lacks.
		exchange, isOurs := s.exchanges[q.Name]
		ofOtherPrefix := !s.owns(name) && (ladderQueue.MatchString(name) || strings.HasSuffix(name, ".v1.inbox"))
		if isOurs && !ofOtherPrefix && q.MessagesReady+q.Delayed+q.Consumers > 0 {
			owners = append(owners, plan.Back(name, exchange.AutoDelete))
		}
	}
	return owners
}

func (r *transferRun) takeDeadLetters(ctx context.Context, s *survey) error {
	for _, queue := range s.deadLetterOwners() {
		err := r.transfer.DeadLetters(ctx, queue)
		if errors.Is(err, letters.ErrBusy) {
			r.leave(Left{What: fmt.Sprintf("the dead letters of %s: %v", plan.Quote(queue.Key), err)})
		} else if err != nil {
			return fmt.Errorf("the dead letters of %s: %w", plan.Quote(queue.Key), err)
		}
	}
	return nil
}

// outOfReach names the messages that no client can take out, or that could not be looked for.
func (c *Client) outOfReach(ctx context.Context, s *survey) []Left {
	if s.apiErr != nil {
		return []Left{{What: fmt.Sprintf("any keys, held messages, fixed or native delays, dead letters and messages in the plugin, which cannot be found: %v", s.apiErr)}}
	}
	var left []Left
	if s.noStatistics {
		left = append(left, Left{What: fmt.Sprintf("any held messages, which cannot be counted: %v", ErrNoStatistics)})
	}
	native := 0
	for _, q := range s.queuesWhere(func(name string) bool { return s.owns(name) || s.isUsers(name) }) {
		native += q.Delayed
	}
	if native > 0 {
		left = append(left, Left{What: "messages that the broker delays by itself", Count: native, Until: time.Now().Add(plan.MaxNativeDelay)})
	}
	return append(left, c.inPlugin(ctx, s)...)
}

// inPlugin names the exchanges of the delayed-message plugin that have messages, or cannot count
// them. Delays wait in the user's own exchange if it is of that type.
func (c *Client) inPlugin(ctx context.Context, s *survey) (left []Left) {
	exchanges, err := listOf[struct {
		Name    string `json:"name"`
		Type    string `json:"type"`
		Delayed *int   `json:"messages_delayed"`
	}](ctx, c.api, "exchanges")
	if err != nil {
		return []Left{{What: fmt.Sprintf("any messages in the delayed-message plugin, which cannot be counted: %v", err)}}
	}
	for _, e := range exchanges {
		ofOtherPrefix := strings.HasSuffix(e.Name, ".v1.delayed") && e.Name != plugin.Exchange(s.prefix).Name
		if e.Type != plugin.ExchangeType || ofOtherPrefix {
			continue
		}
		waiting := Left{What: "messages in the delayed-message plugin's exchange " + plan.Quote(e.Name), Until: time.Now().Add(plugin.Limit)}
		if e.Delayed != nil {
			waiting.Count = *e.Delayed
		}
		if e.Delayed == nil || waiting.Count > 0 {
			left = append(left, waiting)
		}
	}
	return left
}
