package transfer

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
)

// A dispatcher of format 2 cannot tell a key's messages apart, and a cancel there
// could hit a newer one. Its keys stay where they are, and are named as left.
var errOldDispatcher = errors.New("its dispatcher is of an older release: upgrade or stop the programs that use it")

// dispatcherState is what one inbox's dispatcher said when it was first asked.
type dispatcherState struct {
	counts keyed.Counts
	// unusable is why the dispatcher cannot take part, or nil.
	unusable error
}

// dispatcher asks an inbox's dispatcher once. When it has answered, the messages
// of all earlier requests are on the ladder.
func (b *Broker) dispatcher(ctx context.Context, inbox plan.Inbox) (dispatcherState, error) {
	ask, _ := b.dispatchers.LoadOrStore(inbox, sync.OnceValues(func() (dispatcherState, error) {
		results, err := b.inboxes.AskAll(ctx, inbox, []keyed.Call{{Op: keyed.Count}})
		switch {
		case errors.Is(err, keyed.ErrNoDispatcher):
			return dispatcherState{unusable: err}, nil
		case err != nil:
			return dispatcherState{}, err
		case results[0].Counts.Summary == nil:
			return dispatcherState{counts: results[0].Counts, unusable: errOldDispatcher}, nil
		}
		return dispatcherState{counts: results[0].Counts}, nil
	}))
	return ask.(func() (dispatcherState, error))()
}

// ref names a key, or with an ID one of its messages, on either broker.
type ref struct {
	// inbox is the label of the key's inbox.
	inbox, topic, key string
	id                uint64
}

func (b *Broker) refOf(item *keyed.Message) ref {
	return ref{inbox: b.prefix.InboxOf(item.To).Label, topic: item.Topic, key: item.Key, id: item.ID}
}

func (r ref) withID(id uint64) ref {
	r.id = id
	return r
}

// question is a call, and the label of the inbox that it is for.
type question struct {
	inbox string
	keyed.Call
}

func (r ref) question(op keyed.Op) question {
	return question{inbox: r.inbox, Call: keyed.Call{Op: op, Topic: r.topic, Key: r.key, ID: r.id}}
}

// ask returns a result for each question.
func (b *Broker) ask(ctx context.Context, questions []question) ([]keyed.Result, error) {
	calls := map[string][]keyed.Call{}
	places := map[string][]int{}
	for i, q := range questions {
		calls[q.inbox] = append(calls[q.inbox], q.Call)
		places[q.inbox] = append(places[q.inbox], i)
	}
	results := make([]keyed.Result, len(questions))
	for label := range calls {
		inbox := plan.Inbox{Prefix: b.prefix, Label: label}
		answers, err := b.inboxes.AskAll(ctx, inbox, calls[label])
		if err != nil {
			return nil, err
		}
		for i, result := range answers {
			if result.Refusal == keyed.Unsupported {
				return nil, fmt.Errorf("queue %s: %w", plan.Quote(inbox.Name()), errOldDispatcher)
			}
			results[places[label][i]] = result
		}
	}
	return results, nil
}

// askEach asks one question about each subject.
func askEach[T any](ctx context.Context, b *Broker, subjects []T, about func(T) question) ([]keyed.Result, error) {
	questions := make([]question, len(subjects))
	for i, subject := range subjects {
		questions[i] = about(subject)
	}
	return b.ask(ctx, questions)
}
