package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

// inspect surveys the vhost, and lists what should be on it: what the programs
// need, and what the queues that are there depend on.
func (c *Client) inspect(ctx context.Context, programs []Program) (*survey, []plan.Object, error) {
	var wanted []plan.Object
	for _, program := range programs {
		objects, err := program.objects(c.prefix)
		if err != nil {
			return nil, nil, err
		}
		wanted = append(wanted, objects...)
	}
	s, err := c.survey(ctx, wanted...)
	if err != nil {
		return nil, nil, err
	}
	return s, plan.Unique(append(s.implied(), wanted...)), nil
}

// implied lists what the existing queues depend on. Rungs and bindings are
// declared on first use, so the absence of one is no fault in itself.
func (s *survey) implied() []plan.Object {
	var objects []plan.Object
	add := func(hop plan.Hop, queue string) {
		needs := s.prefix.HopObjects(hop)
		if s.fed[queue] {
			needs = slices.DeleteFunc(needs, func(o plan.Object) bool { return o.Kind == plan.Binding && o.Name == queue })
		}
		objects = append(objects, needs...)
	}
	if _, used := s.exchanges[s.prefix.Level(plan.Start)]; used || s.queues[s.prefix.Parked()] != nil {
		objects = s.prefix.ParkedObjects()
	}
	for _, rung := range allRungs() {
		if name := s.prefix.Rung(rung); s.queues[name] != nil {
			add(plan.Hop{Rung: rung}, name)
		}
	}
	for _, l := range s.lanes() {
		if l.planned == nil {
			continue
		}
		add(plan.Hop{Lane: l.planned}, l.Name)
		if l.to.IsQueue() && l.to.Mode != plan.ToTemporary && !s.gone(l) {
			_, binding := s.prefix.WayBack(l.to)
			objects = append(objects, binding)
		}
	}
	for _, q := range s.queuesWhere(func(name string) bool { return !s.owns(name) }) {
		lasting := q.Durable && !bool(q.AutoDelete) && !q.Exclusive
		if lasting && wire.Text(q.Arguments[plan.ArgDeadLetterExchange]) == plan.DeadName(q.Name) {
			objects = append(objects, s.deadObjects(q.Name)...)
		}
	}
	return objects
}

// deadObjects leaves alone an exchange of that name that the user has bound in their own way.
func (s *survey) deadObjects(queue string) []plan.Object {
	if slices.ContainsFunc(s.bindings, func(b plan.Object) bool { return b.Source == plan.DeadName(queue) }) {
		return nil
	}
	return plan.DeadObjects(queue, false)
}

// mismatch says how an existing queue or exchange differs from want, or "".
func (s *survey) mismatch(ctx context.Context, want plan.Object) (string, error) {
	if want.Kind == plan.Binding || want.AcceptExisting || s.lacks(want) {
		return "", nil
	}
	if s.blind != nil {
		// Declaring what exists changes nothing, and makes the broker compare.
		err := s.link.Do(ctx, func(ch *amqp091.Channel) error { return declare.On(ch, want) })
		if transport.Code(err) == amqp091.PreconditionFailed {
			return err.Error(), nil
		}
		return "", unlessRefused(err)
	}
	found, _ := s.find(want)
	has, needs := settings(found), settings(want)
	names := slices.AppendSeq(slices.Collect(maps.Keys(has)), maps.Keys(needs))
	slices.Sort(names)
	var differences []string
	for _, name := range slices.Compact(names) {
		// The broker fills in the vhost's default queue type.
		if _, chosen := needs[name]; has[name] != needs[name] && (chosen || name != plan.ArgQueueType) {
			differences = append(differences, fmt.Sprintf("%s is %q, not %q", name, has[name], needs[name]))
		}
	}
	return strings.Join(differences, "; "), nil
}

// settings is text, because JSON has made floats of the broker's integers.
func settings(o plan.Object) map[string]string {
	all := map[string]string{
		"type": o.Type, "durable": wire.Text(!o.Transient), "auto-delete": wire.Text(o.AutoDelete), "internal": wire.Text(o.Internal),
	}
	for name, value := range o.Arguments {
		all[name] = wire.Text(value)
	}
	return all
}
