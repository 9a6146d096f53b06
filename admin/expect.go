package admin

import (
	"context"
	"errors"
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
	if s.queues[s.prefix.Answers()] != nil {
		// The stream of an earlier export does the work of the pool.
		wanted = slices.DeleteFunc(wanted, func(o plan.Object) bool { return strings.HasPrefix(o.Name, s.prefix.Answers()) })
	}
	return s, plan.Unique(slices.Concat(s.neededByLadder(), s.neededByKeys(), s.neededByUsers(), wanted)), nil
}

// neededByLadder lists what the existing rungs and lanes depend on. Rungs and
// bindings are declared on first use, so the absence of one is no fault in itself.
func (s *survey) neededByLadder() []plan.Object {
	var objects []plan.Object
	add := func(hop plan.Hop, queue string) {
		needs := s.prefix.HopObjects(hop)
		if s.reachable[queue] {
			needs = slices.DeleteFunc(needs, func(o plan.Object) bool { return o.Kind == plan.Binding && o.Name == queue })
		}
		objects = append(objects, needs...)
	}
	if _, used := s.exchanges[s.prefix.Level(plan.Start)]; used || s.queues[s.prefix.Parked()] != nil {
		objects = s.prefix.ParkedObjects()
	}
	for _, r := range s.rungs() {
		add(plan.Hop{Rung: r.Rung}, r.Name)
	}
	for _, l := range s.lanes() {
		if l.planned == nil || l.orphan {
			continue
		}
		add(plan.Hop{Lane: l.planned}, l.Name)
		if l.to.IsQueue() && l.to.Mode != plan.ToTemporary && !s.gone(l) {
			_, binding := s.prefix.WayBack(l.to)
			objects = append(objects, binding)
		}
	}
	return objects
}

// neededByKeys lists every inbox with its index, where one of them is there or messages are held for it.
func (s *survey) neededByKeys() []plan.Object {
	var objects []plan.Object
	for _, in := range s.inboxes() {
		objects = append(objects, in.Objects()...)
	}
	for _, q := range s.queuesWhere(s.owns) {
		if in, isIndex := s.indexOf(q.Name); isIndex {
			objects = append(objects, in.Objects()...)
		}
	}
	for _, l := range s.lanes() {
		if in, isInbox := s.prefix.ParseInbox(l.to.Key); isInbox && l.toInbox && l.Held+l.MessagesReady > 0 {
			objects = append(objects, in.Objects()...)
		}
	}
	return objects
}

// neededByUsers lists the dead letters that users' queues lead to. It leaves
// alone an exchange of that name that the user has bound in their own way.
func (s *survey) neededByUsers() []plan.Object {
	var objects []plan.Object
	for _, q := range s.queuesWhere(func(name string) bool { return !s.owns(name) }) {
		dead := plan.DeadName(q.Name)
		lasting := q.Durable && !bool(q.AutoDelete) && !q.Exclusive
		if lasting && wire.Text(q.Arguments[plan.ArgDeadLetterExchange]) == dead && len(s.keysBoundTo(dead)) == 0 {
			objects = append(objects, plan.DeadObjects(q.Name, false)...)
		}
	}
	return objects
}

// differences says how an existing queue or exchange differs from want, or is empty.
func (s *survey) differences(ctx context.Context, want plan.Object) (string, error) {
	if want.Kind == plan.Binding || want.AcceptExisting || s.lacks(want) {
		return "", nil
	}
	if s.apiErr != nil {
		// Declaring what exists changes nothing, and makes the broker compare.
		err := declare.Unsaved(ctx, s.link, want)
		if transport.Code(err) == amqp091.PreconditionFailed {
			return errors.Unwrap(err).Error(), nil
		}
		return "", unlessRefused(err)
	}
	found, _ := s.find(want)
	has := settings(found)
	for name := range want.NewArguments {
		delete(has, name)
	}
	needs := settings(want)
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

// settings lists an object's settings as text, since JSON has made floats of the broker's integers.
func settings(o plan.Object) map[string]string {
	all := map[string]string{
		"type": o.Type, "durable": wire.Text(!o.Transient), "auto-delete": wire.Text(o.AutoDelete), "internal": wire.Text(o.Internal),
	}
	for name, value := range o.Arguments {
		all[name] = wire.Text(value)
	}
	return all
}
