package faults

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/schedule"
)

// useKey carries out an order on a key, and puts the answer in the reply.
func (p *program) useKey(o order, r *reply) error {
	publisher, err := p.publisher(o.Topic)
	if err != nil {
		return err
	}
	publish := func(msg *message.Message, rule schedule.Rule) error {
		schedule.Message(msg, rule)
		return publisher.Publish(o.Topic.Name, msg)
	}
	ctx := context.Background()
	switch o.Verb {
	case latest:
		return publish(o.Jobs[0].message(), schedule.Latest(o.Key))
	case first:
		return publish(o.Jobs[0].message(), schedule.First(o.Key))
	case latestOfMany:
		batch := make([]*message.Message, len(o.Jobs))
		for i, j := range o.Jobs {
			batch[i] = j.message()
			schedule.Message(batch[i], schedule.Latest(o.Keys[i]))
		}
		return publisher.Publish(o.Topic.Name, batch...)
	case recur:
		return publish(job{Series: &o.Rule.ID}.message(), o.Rule.rule())
	case cancellation:
		return publisher.Publish(o.Topic.Name, schedule.Cancellation(o.Key))
	case cancel:
		r.Found, err = publisher.Cancel(ctx, o.Topic.Name, o.Key)
		return err
	case lookUp:
		entry, err := publisher.Lookup(ctx, o.Topic.Name, o.Key)
		if errors.Is(err, schedule.ErrNotFound) {
			return nil
		}
		r.Found = err == nil
		r.FoundID, _ = strconv.Atoi(entry.UUID)
		return err
	case peek:
		msg, err := publisher.Peek(ctx, o.Topic.Name, o.Key)
		if err == nil {
			var j job
			err = json.Unmarshal(msg.Payload, &j)
			r.Found = true
			r.FoundID = j.ID
		}
		return r.unlessAnswer(err)
	case move:
		r.Found, err = publisher.Move(ctx, o.Topic.Name, o.Key, o.Due)
		return r.unlessAnswer(err)
	case fire:
		r.Found, err = publisher.Fire(ctx, o.Topic.Name, o.Key)
		return r.unlessAnswer(err)
	case cancelAll:
		r.Count, err = publisher.CancelAll(ctx, o.Topic.Name, o.Key)
		return err
	case takeTurn:
		return publish(o.Jobs[0].message(), o.Turns.rule())
	case listKeys:
		for entry, err := range publisher.Pending(ctx, o.Topic.Name, "") {
			if err != nil {
				return err
			}
			r.Keys = append(r.Keys, entry.Key)
		}
		return nil
	default:
		return fmt.Errorf("no such order: %s", o.Verb)
	}
}

// unlessAnswer keeps the errors that leave open what a call did.
func (r *reply) unlessAnswer(err error) error {
	r.NotKept = errors.Is(err, schedule.ErrNotKept)
	if r.NotKept || errors.Is(err, schedule.ErrNotFound) {
		return nil
	}
	return err
}

func (t turns) rule() schedule.Rule {
	switch t.Rule {
	case inOrder:
		return schedule.InOrder(t.Key)
	case limited:
		return schedule.Limit(t.Key, schedule.Limits{InFlight: t.InFlight, PerSecond: t.PerSecond})
	case unique:
		return schedule.First(t.Key).UntilDone()
	default:
		return schedule.Latest(t.Key).UntilDone()
	}
}

func (r recurrence) rule() schedule.Rule {
	if r.Cron != "" {
		return schedule.Cron(r.Key, r.Cron, time.UTC)
	}
	return schedule.Every(r.Key, r.Interval)
}

func (p *program) handleTick(msg *message.Message, seriesID int, now time.Time) {
	due, _ := millpond.DueTime(msg.Context())
	p.emit(event{Tick: &tick{Series: seriesID, UUID: msg.UUID, Due: due, At: now}})
}
