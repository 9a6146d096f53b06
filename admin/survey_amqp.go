package admin

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/millpond-go/millpond/internal/backend/plugin"
	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// lookUpKnownNames asks for each name that a ladder can have. Lanes and inboxes have no such list.
func (s *survey) lookUpKnownNames(ctx context.Context, more []plan.Object) error {
	candidates := slices.Concat(more, s.prefix.RegistryObjects(), s.prefix.ProbeObjects())
	candidates = append(candidates, s.prefix.KeyedExchange(), s.prefix.PooledAnswers(0), plan.Object{Kind: plan.Queue, Name: s.prefix.Answers()})
	candidates = append(candidates, plugin.Exchange(s.prefix), s.prefix.NativeExchange())
	// The default prefix is the one other that can be tried.
	candidates = append(candidates, plan.Prefix(plan.DefaultPrefix).LevelExchange(plan.Start))
	for _, temporary := range []bool{false, true} {
		back, _ := s.prefix.WayBack(plan.Back("", temporary))
		candidates = append(candidates, back)
	}
	for _, r := range plan.AllRungs() {
		candidates = append(candidates, s.prefix.HopObjects(plan.Hop{Rung: r})...)
	}
	if err := s.lookUp(ctx, candidates); err != nil {
		return err
	}
	// These are worth asking for only if the first of their kind exists.
	var further []plan.Object
	if s.queues[s.prefix.PooledAnswers(0).Name] != nil {
		further, _ = plan.SplitBindings(s.prefix.AnswerObjects())
	}
	for _, r := range s.rungs() {
		for r.Shard = 1; r.Shard < plan.Shards; r.Shard++ {
			further = append(further, plan.Object{Kind: plan.Queue, Name: s.prefix.Rung(r.Rung)})
		}
	}
	return s.lookUp(ctx, further)
}

// lookUp adds those of the queues and exchanges that exist.
func (s *survey) lookUp(ctx context.Context, candidates []plan.Object) error {
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx) // The first timeout ends them all.
	group.SetLimit(lookupsAtOnce)
	for _, o := range plan.Unique(candidates) {
		group.Go(func() (err error) {
			q := &queueInfo{}
			q.Name = o.Name
			if o.Kind == plan.Queue {
				err = s.count(ctx, q)
			} else {
				err = declare.Verify(ctx, s.link, o)
			}
			mu.Lock()
			defer mu.Unlock()
			switch {
			case errors.Is(err, transport.ErrMissing), transport.Code(err) == amqp091.NotFound:
			case err != nil && strings.HasPrefix(o.Name, string(s.prefix)), err != nil && plan.IsDead(o.Name):
				return err
			case err != nil: // Other names may be closed to this user.
				return unlessRefused(err)
			case o.Kind == plan.Queue:
				s.queues[o.Name] = q
			case o.Kind == plan.Exchange:
				s.exchanges[o.Name] = o
			}
			return nil
		})
	}
	return group.Wait()
}
