package election

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/machine"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// A queue with no leader blocks the channel that publishes to it, and a refusal closes
// that. So each destination gets a channel of its own, as far as these limits allow.
const (
	// maxChannelsPerOffer is how many channels the rounds of one call share.
	maxChannelsPerOffer = 8
	// A client's dispatchers together use this many at once, and riskyChannels more for
	// the destinations that have blocked or closed one.
	usualChannels = 24
	riskyChannels = 4
	// sharedTimeout is how long rounds that share a channel wait for it. Each is then tried alone.
	sharedTimeout = 3 * time.Second
)

// offered is one message of a round, and where its outcome goes.
type offered struct {
	round   *machine.Round
	message amqp091.Publishing
	outcome *machine.Outcome
}

// Offer spreads the rounds over channels, and works on all of those at once.
func (b *broker) Offer(ctx context.Context, rounds []*machine.Round, settle func(*machine.Round, []machine.Outcome)) error {
	var groups [][]*machine.Round
	var shared [maxChannelsPerOffer][]*machine.Round
	for i, round := range rounds {
		if round.Risky || len(round.Messages[0].Body) > keyed.BundleSize {
			groups = append(groups, []*machine.Round{round})
		} else {
			shared[i%len(shared)] = append(shared[i%len(shared)], round)
		}
	}
	var all errgroup.Group
	for _, group := range append(groups, shared[:]...) {
		if len(group) > 0 {
			all.Go(func() error { return b.offerTogether(ctx, group, settle) })
		}
	}
	return all.Wait()
}

// offerTogether offers rounds on one channel.
func (b *broker) offerTogether(ctx context.Context, rounds []*machine.Round, settle func(*machine.Round, []machine.Outcome)) error {
	limit := b.all.usualOffers
	if rounds[0].Risky {
		limit = b.all.riskyOffers
	}
	if limit.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer limit.Release(1)

	var messages []offered
	outcomes := make([][]machine.Outcome, len(rounds))
	for i, round := range rounds {
		outcomes[i] = make([]machine.Outcome, len(round.Messages))
		for j, p := range round.Messages {
			outcomes[i][j].Skipped = !round.IsWanted(j)
			if !outcomes[i][j].Skipped {
				messages = append(messages, offered{round: round, message: p, outcome: &outcomes[i][j]})
			}
		}
	}
	if len(rounds) > 1 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, sharedTimeout, transport.ErrTimeout)
		defer cancel()
	}
	if err := b.offerMessages(ctx, messages); err != nil {
		return err
	}
	for i, round := range rounds {
		settle(round, outcomes[i])
	}
	return nil
}

// offerMessages fills in the outcomes. If the broker closes the channel, it offers what had
// no answer again in smaller groups, until it knows which destination or message is at fault.
func (b *broker) offerMessages(ctx context.Context, messages []offered) error {
	if len(messages) == 0 {
		return nil
	}
	fates, err := b.link.Offer(ctx, b.address(messages))
	code := transport.Code(err) // It is 0 unless the broker has closed the channel.
	if err != nil && (errors.Is(err, transport.ErrNotConnected) || code == 0 && !errors.Is(err, transport.ErrTimeout)) {
		return err
	}
	var unanswered []offered
	for i, m := range messages {
		switch {
		case fates == nil || fates[i] == transport.Unanswered:
			unanswered = append(unanswered, m)
		case fates[i] == transport.Rejected:
			m.outcome.Cause = keyed.Rejected
		case fates[i] == transport.Returned:
			m.outcome.Cause = keyed.NoQueue
		}
	}
	oneRound := len(unanswered) > 0 && unanswered[0].round == unanswered[len(unanswered)-1].round
	for len(unanswered) > 0 {
		n := 1
		m := unanswered[0]
		switch {
		case code == 0:
			m.outcome.Cause = keyed.Silent
		case code == amqp091.NotFound:
			// The destinations of an inbox share their exchange. As a lane does, it drops what is for a temporary one that has gone.
			if m.round.To.Mode != plan.Discard {
				m.outcome.Cause = keyed.NoQueue
			}
		case code == amqp091.AccessRefused && oneRound:
			m.outcome.Cause = keyed.Denied
		case len(messages) == 1:
			m.outcome.Invalid = err
		default:
			// Each round is tried alone, and if it is at fault, each of its messages.
			if !oneRound {
				n = slices.IndexFunc(unanswered, func(other offered) bool { return other.round != m.round })
			}
			if err := b.offerMessages(ctx, unanswered[:n]); err != nil {
				return err
			}
		}
		unanswered = unanswered[n:]
	}
	return nil
}

func (b *broker) address(messages []offered) []transport.Message {
	addressed := make([]transport.Message, len(messages))
	for i, m := range messages {
		to := m.round.To
		addressed[i].Publishing = m.message
		addressed[i].Exchange, addressed[i].Key = b.name.Prefix.Address(to)
		if to.Mode != plan.Discard && to.Mode != plan.Filter {
			addressed[i].IfUnroutable = transport.Fail
		}
	}
	return addressed
}
