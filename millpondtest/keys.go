package millpondtest

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/keyed"
)

// A Broker is the dispatcher of all its topics. It never fails, so it has no
// use for the chunks of an index.

func newMachine(waiter keyed.Waiter) *keyed.Machine {
	return keyed.Restore(keyed.Config{Waiter: waiter, Random: rand.Uint64, Name: "millpondtest"}, nil, time.Now()).Machine
}

// ask is a keyed.Asker.
func (b *Broker) ask(ctx context.Context, item keyed.Item) (keyed.Result, error) {
	if ctx.Err() != nil {
		return keyed.Result{}, context.Cause(ctx)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.request(&item)[0].Results[0], nil
}

// request needs b.mu.
func (b *Broker) request(item *keyed.Item) []keyed.Answer {
	return b.dispatch(keyed.Bundle{ID: rand.Uint64(), ReplyTo: "caller", Items: []*keyed.Item{item}})
}

// dispatch needs b.mu.
func (b *Broker) dispatch(bundle keyed.Bundle) []keyed.Answer {
	now := time.Now()
	out := b.machine.Step(now, []keyed.Input{{Bundle: bundle}})
	for _, fault := range out.Faults {
		b.t.Errorf("millpondtest: %v", fault)
	}
	for _, carrier := range out.Carriers {
		total, _ := b.planner.Round(carrier.Wait) // The machine keeps within the limit.
		b.wait(&waiting{arrival: now.Add(total), carrier: &carrier.Bundle})
	}
	for _, release := range out.Releases {
		b.arrive(backend.Message{Publishing: release.Publishing, To: release.To, Handling: backend.Delayed})
	}
	return out.Answers
}
