package millpondtest

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/index"
	"github.com/millpond-go/millpond/internal/keyed/machine"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// A Broker is the dispatcher of all its topics. It never fails, so it has no
// use for the chunks of an index, or for a queue of copies.

func newMachine(planner *plan.Planner) *machine.Machine {
	now := time.Now()
	m := machine.New(machine.Config{
		RoundWait: planner.Round, Random: rand.Uint64, Memory: machine.NewMemory(machine.DefaultCopyBytes),
		MessageSize: keyed.BundleSize, Name: "millpondtest",
	}, index.Restore(nil, index.DefaultLimits, rand.Uint64, now).Index, now)
	m.CopiesLoaded()
	return m
}

// ask is a keyed.Asker.
func (b *Broker) ask(ctx context.Context, call keyed.Call) (keyed.Result, error) {
	if ctx.Err() != nil {
		return keyed.Result{}, context.Cause(ctx)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.request(&call)[0].Results[0], nil
}

// Store implements consume.Dispatchers.
func (m memory) Store(_ context.Context, _ plan.Destination, requests []keyed.Item) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, request := range requests {
		m.request(request)
	}
	return nil
}

// Ask implements consume.Dispatchers.
func (m memory) Ask(plan.Destination) keyed.Asker { return m.ask }

// startTurns is called when a key's rate lets its next message start.
func (b *Broker) startTurns() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.finishDispatching()
}

// The methods below need b.mu.

func (b *Broker) request(item keyed.Item) []keyed.Answer {
	bundle := keyed.Bundle{ID: rand.Uint64(), ReplyTo: "caller", Items: []keyed.Item{item}}
	// It is encoded and read back, since the dispatcher learns from its headers too.
	input, _ := keyed.ParseInput(wire.Deliver(bundle.Publishing(wire.Record{}), "", ""), plan.Inbox{}, time.Now())
	return b.dispatch(input)
}

func (b *Broker) dispatch(input keyed.Input) []keyed.Answer {
	b.machine.Apply(time.Now(), input) // Nothing is ever under way for it to wait for.
	return append(b.machine.Answers(), b.finishDispatching()...)
}

// finishDispatching does all that the machine asks for, and returns the answers that had to wait.
func (b *Broker) finishDispatching() (answers []keyed.Answer) {
	now := time.Now()
	for busy := true; busy; {
		rounds := b.machine.Rounds(now)
		b.offer(rounds)
		batch := b.machine.Flush(now, false)
		for _, letter := range batch.DeadLetters {
			b.t.Errorf("millpondtest: %v", letter.Reason)
		}
		for _, carrier := range batch.Carriers {
			total, _ := b.planner.Round(carrier.Wait) // The machine keeps within the limit.
			b.wait(&waiting{arrival: now.Add(total), carrier: &carrier.Bundle})
		}
		b.machine.Committed(batch)
		b.offer(batch.Rounds)
		answers = append(answers, batch.Answers...)
		busy = len(rounds)+len(batch.Rounds) > 0
	}
	if next := b.machine.NextTurnAt(); !next.IsZero() {
		b.turnTimer.Reset(time.Until(next))
	}
	return answers
}

func (b *Broker) offer(rounds []*machine.Round) {
	for _, round := range rounds {
		outcomes := make([]machine.Outcome, len(round.Messages))
		for i, p := range round.Messages {
			d := wire.Deliver(p, "", round.To.Key)
			if wire.Read(p.Headers).Turn.ID != 0 {
				b.declare(round.To.Key).push(d) // Only a work queue takes turns.
			} else if !b.route(d) {
				outcomes[i].Cause = keyed.NoQueue
			}
		}
		b.machine.Settle(time.Now(), round, outcomes)
	}
}
