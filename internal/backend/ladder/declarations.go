package ladder

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/singleflight"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// declarations remembers what exists, so that a route in use costs no request.
type declarations struct {
	config Config
	// register is told of each rung and lane before a message enters it. It may be nil.
	register func(ctx context.Context, link *transport.Link, queues []string) error
	requests singleflight.Group

	mu    sync.RWMutex
	known *known
	// used is every object that has been needed, each after those it leads to.
	used     []plan.Object
	usedOnce map[string]bool
}

// known is what holds on one link. The mutex of its declarations guards it.
type known struct {
	link       *transport.Link
	hops       map[plan.Hop]bool
	objects    map[string]progress
	leaderless map[string]bool // by the queue's name
}

// progress is how far an object has come.
type progress uint8

const (
	unknown progress = iota
	// declared objects exist, but a kill of the broker might lose a queue among them.
	declared
	saved
	// listed objects are in the registry too, if they belong there.
	listed
	ready
)

func newKnown(link *transport.Link) *known {
	return &known{link: link, hops: map[plan.Hop]bool{}, objects: map[string]progress{}, leaderless: map[string]bool{}}
}

func newDeclarations(config Config, register func(context.Context, *transport.Link, []string) error) *declarations {
	return &declarations{
		config: config, register: register, known: newKnown(nil),
		usedOnce: map[string]bool{},
	}
}

// on returns what is known of a link. A new connection may have reached a new broker.
func (d *declarations) on(link *transport.Link) *known {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.known.link != link {
		d.known = newKnown(link)
	}
	return d.known
}

// forgetAll makes every object be declared again on its next use.
func (d *declarations) forgetAll() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.known = newKnown(nil)
}

// forget does the same for some objects.
func (d *declarations) forget(objects []plan.Object) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, o := range objects {
		delete(d.known.objects, o.String())
	}
}

// forgetRoute does the same for the hops that a routing key names.
func (d *declarations) forgetRoute(key string) {
	words := strings.Split(key, ".")
	var objects []plan.Object
	d.mu.Lock()
	maps.DeleteFunc(d.known.hops, func(hop plan.Hop, _ bool) bool {
		named := slices.Contains(words, hop.Word())
		if named {
			objects = append(objects, d.config.Prefix.HopObjects(hop)...)
		}
		return named
	})
	d.mu.Unlock()
	d.forget(objects)
}

func (d *declarations) inUse() []plan.Object {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.Clone(d.used)
}

// ensure provides the objects of hops, and others. If a queue has no leader it
// fails with transport.ErrNoLeader.
func (d *declarations) ensure(ctx context.Context, link *transport.Link, hops []plan.Hop, others []plan.Object) error {
	err := d.ensureOnce(ctx, link, hops, others)
	if transport.Code(err) == amqp091.NotFound && !d.config.WithoutDeclare {
		// One end of a binding was deleted after we had declared it.
		d.forgetAll()
		err = d.ensureOnce(ctx, link, hops, others)
	}
	return err
}

func (d *declarations) ensureOnce(ctx context.Context, link *transport.Link, hops []plan.Hop, others []plan.Object) error {
	newHops, objects := d.missing(link, hops, others)
	if len(newHops)+len(objects) == 0 {
		return nil
	}
	// What is learnt goes into k, which a forgetAll in between retires.
	k := d.on(link)
	ends, bindings := plan.SplitBindings(objects)
	if err := d.provide(ctx, k, ends); err != nil {
		return err
	}
	if len(d.shortOf(k, saved, ends)) > 0 {
		if err := declare.Save(ctx, link, d.config.Prefix); err != nil {
			return err
		}
	}
	if queues := d.waitingQueues(d.shortOf(k, listed, ends)); len(queues) > 0 && d.register != nil {
		if err := d.register(ctx, link, queues); err != nil {
			return err
		}
	}
	if err := d.provide(ctx, k, bindings); err != nil {
		return err
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	for _, hop := range newHops {
		k.hops[hop] = true
	}
	for _, o := range objects {
		id := o.String()
		k.objects[id] = ready
		if !d.usedOnce[id] {
			d.usedOnce[id] = true
			d.used = append(d.used, o)
		}
	}
	return nil
}

// missing returns the hops and objects that are not known to be ready.
func (d *declarations) missing(link *transport.Link, hops []plan.Hop, others []plan.Object) (newHops []plan.Hop, objects []plan.Object) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	k := d.known
	if k.link != link {
		k = newKnown(link)
	}
	var seen map[plan.Hop]bool
	for _, hop := range hops {
		if k.hops[hop] || seen[hop] {
			continue
		}
		if seen == nil {
			seen = map[plan.Hop]bool{}
		}
		seen[hop] = true
		newHops = append(newHops, hop)
		objects = append(objects, d.config.Prefix.HopObjects(hop)...)
	}
	objects = append(objects, others...)
	objects = slices.DeleteFunc(objects, func(o plan.Object) bool { return k.objects[o.String()] == ready })
	if len(objects) == 0 {
		return newHops, nil
	}
	return newHops, plan.Unique(objects)
}

// shortOf returns the objects that have not come so far.
func (d *declarations) shortOf(k *known, goal progress, objects []plan.Object) []plan.Object {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.DeleteFunc(slices.Clone(objects), func(o plan.Object) bool { return k.objects[o.String()] >= goal })
}

// waitingQueues names the queues that no one consumes, which an `expires` policy would delete.
func (d *declarations) waitingQueues(objects []plan.Object) (queues []string) {
	for _, o := range objects {
		if o.Kind == plan.Queue && !plan.IsDead(o.Name) && o.Name != d.config.Prefix.Parked() {
			queues = append(queues, o.Name)
		}
	}
	return queues
}
