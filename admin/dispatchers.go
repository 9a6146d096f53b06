package admin

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millpond-go/millpond/internal/backend/ladder"
	"github.com/millpond-go/millpond/internal/dispatcher/election"
	"github.com/millpond-go/millpond/internal/inboxes"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/transport"
)

var (
	errNoCandidate = errors.New("it has no dispatcher")
	// errOutdated is a dispatcher whose entries have no id. It would never answer Peek, Move and the like.
	errOutdated = fmt.Errorf("%w: the dispatcher is of an older release, so upgrade the programs of its topics", errors.ErrUnsupported)
)

// dispatchers reaches inboxes for the length of one call. It owns a client that
// only asks, and one that also stands in where an inbox has no dispatcher.
type dispatchers struct {
	ladder  *ladder.Ladder
	asking  *inboxes.Client
	standIn *inboxes.Client
}

func (c *Client) newDispatchers() dispatchers {
	backend := c.newLadder(watermill.NopLogger{}, nil)
	standing := inboxes.Config{Config: election.Config{Ladder: backend}}
	asking := standing
	asking.WithoutDispatching = true
	standing.CloseGrace = c.pair.Publish.Timeout() // No successor will finish its work.
	return dispatchers{ladder: backend, asking: inboxes.New(asking), standIn: inboxes.New(standing)}
}

// askerOf returns the way to an inbox's dispatcher. If it has none, this process becomes it.
func (d dispatchers) askerOf(in inbox) keyed.Asker {
	if in.queue.Consumers > 0 {
		return d.asking.AskInbox(in.Inbox)
	}
	return d.standIn.AskInbox(in.Inbox)
}

func (d dispatchers) close() {
	d.standIn.Close()
	d.asking.Close()
	d.ladder.Close()
}

// askEach puts a question to all inboxes at once, so that a stuck dispatcher holds
// up no other. Unless standIn is set, it leaves out those that have no dispatcher.
// Each status has the error of its inbox.
func askEach(ctx context.Context, inboxes []inbox, standIn bool, ask func(context.Context, inbox, *InboxStatus) error) []InboxStatus {
	ctx, cancel := withHalfTheTime(ctx, keyed.ErrNoDispatcher)
	defer cancel()
	statuses := make([]InboxStatus, len(inboxes))
	var asking sync.WaitGroup
	for i, in := range inboxes {
		status := &statuses[i]
		*status = in.status()
		switch {
		case in.empty:
		case in.queue.countErr != nil:
			status.Err = in.queue.countErr
		case status.Candidates == 0 && !standIn:
			status.Err = errNoCandidate
		default:
			asking.Go(func() { status.Err = ask(ctx, in, status) })
		}
	}
	asking.Wait()
	return statuses
}

// countKeys asks each inbox's dispatcher for its counts.
func (c *Client) countKeys(ctx context.Context, inboxes []inbox, standIn bool) []InboxStatus {
	if len(inboxes) == 0 {
		return nil
	}
	// Asking means publishing, which under an alarm would only time out.
	alarms, _ := c.api.alarms(ctx)
	dispatchers := c.newDispatchers()
	defer dispatchers.close()
	return askEach(ctx, inboxes, standIn, func(ctx context.Context, in inbox, status *InboxStatus) error {
		if len(alarms) > 0 {
			return transport.ErrBlocked
		}
		counts, err := dispatchers.askerOf(in).Counts(ctx)
		if err == nil {
			status.addCounts(counts)
		}
		return err
	})
}
