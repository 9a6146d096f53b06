package ladder

import (
	"context"
	"slices"
	"sync"

	"github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/singleflight"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// declarations remembers what exists, so that a route in use costs no request.
type declarations struct {
	config  Config
	flights singleflight.Group

	mu sync.RWMutex
	// link, hops and present are what is known to exist now.
	link    *transport.Link
	hops    map[plan.Hop]bool
	present map[string]bool
	// used is every object that has been needed, each after those it leads to.
	used     []plan.Object
	usedOnce map[string]bool
}

func newDeclarations(config Config) *declarations {
	return &declarations{config: config, usedOnce: map[string]bool{}}
}

// forget makes every object be declared again on its next use.
func (d *declarations) forget() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.link = nil
}

func (d *declarations) inUse() []plan.Object {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.Clone(d.used)
}

// ensure provides the objects of hops, and others.
func (d *declarations) ensure(ctx context.Context, link *transport.Link, hops []plan.Hop, others []plan.Object) error {
	err := d.ensureOnce(ctx, link, hops, others)
	if transport.Code(err) == amqp091.NotFound && !d.config.WithoutDeclare {
		// One end of a binding was deleted after we had declared it.
		d.forget()
		err = d.ensureOnce(ctx, link, hops, others)
	}
	return err
}

func (d *declarations) ensureOnce(ctx context.Context, link *transport.Link, hops []plan.Hop, others []plan.Object) error {
	if len(others) == 0 && d.knows(link, hops) {
		return nil
	}
	d.mu.Lock()
	if d.link != link { // A new connection may have reached a new broker.
		d.link, d.hops, d.present = link, map[plan.Hop]bool{}, map[string]bool{}
	}
	// What is learnt goes into these maps, which a forget in between retires.
	knownHops, present := d.hops, d.present
	d.mu.Unlock()

	for i, hop := range hops {
		if d.knows(link, hops[i:i+1]) {
			continue
		}
		if err := d.ensureObjects(ctx, link, present, d.config.Prefix.HopObjects(hop)); err != nil {
			return err
		}
		d.mu.Lock()
		knownHops[hop] = true
		d.mu.Unlock()
	}
	return d.ensureObjects(ctx, link, present, others)
}

func (d *declarations) knows(link *transport.Link, hops []plan.Hop) bool {
	if len(hops) == 0 {
		return true
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.link == link && !slices.ContainsFunc(hops, func(hop plan.Hop) bool { return !d.hops[hop] })
}

func (d *declarations) ensureObjects(ctx context.Context, link *transport.Link, present map[string]bool, objects []plan.Object) error {
	for _, o := range objects {
		id := o.String()
		d.mu.RLock()
		known := present[id]
		d.mu.RUnlock()
		if known {
			continue
		}
		// Callers that need the same object share one request, which none of them can cancel.
		flight := d.flights.DoChan(id, func() (any, error) { return nil, d.provide(context.WithoutCancel(ctx), link, o) })
		select {
		case result := <-flight:
			if result.Err != nil {
				return result.Err
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		d.mu.Lock()
		present[id] = true
		if !d.usedOnce[id] {
			d.usedOnce[id], d.used = true, append(d.used, o)
		}
		d.mu.Unlock()
	}
	return nil
}

// provide declares an object, or looks it up where declaring is not allowed.
func (d *declarations) provide(ctx context.Context, link *transport.Link, o plan.Object) error {
	if d.config.WithoutDeclare {
		return declare.Verify(ctx, link, o)
	}
	return declare.Objects(ctx, link, o)
}
