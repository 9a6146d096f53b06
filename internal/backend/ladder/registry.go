package ladder

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// registry keeps an `expires` policy from deleting rungs and lanes, which have no
// consumer. Each program lists the queues that it uses in the registry queue, and
// that queue's one active consumer renews them all, also once their users are gone.
type registry struct {
	config  Config
	objects *declarations // of the registry itself

	mu sync.Mutex
	// own is the queues that this program uses, and whether each is listed. It
	// renews the others itself.
	own map[string]bool
	// forbidden is the dead-letter queues of other programs that this user may not read.
	forbidden map[string]bool

	// looked is set once the vhost has been searched for rungs from before the registry.
	looked  atomic.Bool
	looking *transport.Lock // held during that search
}

func newRegistry(config Config) *registry {
	return &registry{
		config: config, objects: newDeclarations(config, nil),
		own: map[string]bool{}, forbidden: map[string]bool{}, looking: transport.NewLock(),
	}
}

// add lists queues. If the registry fails their messages still go, and the next sweep tries again.
func (r *registry) add(ctx context.Context, link *transport.Link, queues []string) error {
	err := r.listOlderRungs(ctx, link)
	if err == nil && !r.config.WithoutDeclare {
		err = r.write(ctx, link, queues)
		r.config.report(ctx, "list queues in the registry", r.config.Prefix.Registry(), err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, queue := range queues {
		r.own[queue] = err == nil && !r.config.WithoutDeclare
	}
	return unlessRegistrysOwn(err)
}

// addOnce is add for a caller that does not remember what it has listed.
func (r *registry) addOnce(ctx context.Context, link *transport.Link, queue string) error {
	r.mu.Lock()
	_, added := r.own[queue]
	r.mu.Unlock()
	if added {
		return nil
	}
	return r.add(ctx, link, []string{queue})
}

// renewUnlisted looks after the queues of this program that no one else knows of.
func (r *registry) renewUnlisted(ctx context.Context, link *transport.Link) {
	r.mu.Lock()
	unlisted := maps.Clone(r.own)
	r.mu.Unlock()
	maps.DeleteFunc(unlisted, func(_ string, listed bool) bool { return listed })
	if len(unlisted) == 0 {
		return
	}
	queues := slices.Sorted(maps.Keys(unlisted))
	for _, gone := range r.renew(ctx, link, queues) {
		queues = slices.DeleteFunc(queues, func(queue string) bool { return queue == gone })
		r.mu.Lock()
		delete(r.own, gone)
		r.mu.Unlock()
	}
	r.objects.recheckLeaders(ctx, link)
	_ = r.add(ctx, link, queues) // It has reported a failure.
}

// renew returns the queues that are gone.
func (r *registry) renew(ctx context.Context, link *transport.Link, queues []string) (gone []string) {
	var first error
	for _, queue := range queues {
		r.mu.Lock()
		forbidden := r.forbidden[queue]
		r.mu.Unlock()
		if forbidden {
			continue
		}
		err := link.Renew(ctx, transport.Renewal{Queue: queue, Patience: min(link.Timeout(), leaderPatience)})
		switch {
		case errors.Is(err, transport.ErrMissing):
			gone = append(gone, queue)
		case transport.Code(err) == amqp091.AccessRefused && plan.IsDead(queue):
			r.mu.Lock()
			r.forbidden[queue] = true
			r.mu.Unlock()
		case first == nil:
			first = err
		}
	}
	r.config.report(ctx, "keep queues from expiring", "", first)
	return gone
}

// provide declares the registry.
func (r *registry) provide(ctx context.Context, link *transport.Link) error {
	if err := r.objects.ensure(ctx, link, nil, r.config.Prefix.RegistryObjects()); err != nil {
		return err
	}
	if r.objects.leaderless(link)[r.config.Prefix.Registry()] {
		return transport.ErrNoLeader
	}
	return nil
}

// write adds one message to the registry, with a queue's name on each line.
func (r *registry) write(ctx context.Context, link *transport.Link, queues []string) error {
	if err := r.provide(ctx, link); err != nil {
		return err
	}
	list := amqp091.Publishing{ContentType: "text/plain", Body: []byte(strings.Join(queues, "\n"))}
	return link.Send(ctx, transport.Batch{
		Messages: []transport.Message{{Publishing: list, Exchange: r.config.Prefix.Registry(), IfUnroutable: transport.Redeclare}},
		Redeclare: func() error {
			r.objects.forgetAll()
			return r.provide(ctx, link)
		},
	})
}

// listOlderRungs lists the rungs of a ladder that has no registry yet, as after an
// upgrade. It must come before this program declares anything.
func (r *registry) listOlderRungs(ctx context.Context, link *transport.Link) error {
	if r.looked.Load() || r.config.WithoutDeclare {
		return nil
	}
	if err := r.looking.Acquire(ctx, link); err != nil {
		return err
	}
	defer r.looking.Release()
	if r.looked.Load() {
		return nil
	}
	prefix := r.config.Prefix
	var failure error
	exists := func(o plan.Object) bool {
		if failure != nil {
			return false
		}
		err := declare.Verify(ctx, link, o)
		failure = unlessRegistrysOwn(err)
		return err == nil
	}
	var rungs []string
	if exists(prefix.LevelExchange(plan.Start)) && !exists(plan.Object{Kind: plan.Exchange, Name: prefix.Registry()}) {
		inUse := map[plan.Level]bool{}
		for _, rung := range plan.AllRungs() {
			if _, asked := inUse[rung.Level]; !asked {
				inUse[rung.Level] = exists(prefix.LevelExchange(rung.Level))
			}
			if inUse[rung.Level] {
				rungs = append(rungs, prefix.Rung(rung))
			}
		}
	}
	if failure != nil {
		return failure
	}
	// The registry comes before the first level, so that no one takes a new ladder for an old one.
	err := r.provide(ctx, link)
	if err == nil && len(rungs) > 0 {
		err = r.write(ctx, link, rungs)
	}
	err = unlessRegistrysOwn(err)
	r.looked.Store(err == nil)
	return err
}

// unlessRegistrysOwn keeps only the errors that would stop a message too, and
// that its caller should not have to wait for twice.
func unlessRegistrysOwn(err error) error {
	if isRefusal(err) || errors.Is(err, transport.ErrNoLeader) || errors.Is(err, transport.ErrRejected) || errors.Is(err, transport.ErrUnroutable) {
		return nil
	}
	return err
}
