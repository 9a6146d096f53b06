package declare

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/singleflight"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// ErrNoNativeLane is a native lane that was not made, because native delay has just ceased to work.
var ErrNoNativeLane = errors.New("cannot make a native lane")

// CacheConfig is what a Cache needs.
type CacheConfig struct {
	Prefix plan.Prefix
	// WithoutDeclare looks objects up instead of declaring them.
	WithoutDeclare bool
	// Register is told of each queue that has no consumer, before a message can enter it.
	Register func(ctx context.Context, link *transport.Link, queues ...string) error
	// Report is told of a failure that does not stop the caller. Its err may be nil.
	Report func(ctx context.Context, action, queue string, err error)
}

// Cache declares the ladder's objects, and remembers which exist, so that a route
// in use costs no request. It is safe for concurrent use.
type Cache struct {
	config   CacheConfig
	requests singleflight.Group
	// known starts afresh on each connection, which may have reached a new broker.
	known transport.PerLink[knownObjects]

	// mu guards the fields below, and those of every knownObjects.
	mu sync.RWMutex
	// used is every object that has been needed, each after those it leads to.
	used    []plan.Object
	wasUsed map[string]bool
}

// knownObjects is what a Cache has learnt on one connection.
type knownObjects struct {
	hops       map[plan.Hop]bool // those whose objects are all ready
	objects    map[string]stage  // by Object.String
	leaderless map[string]bool   // by the queue's name
}

// stage is how far an object has come.
type stage uint8

const (
	unknown stage = iota
	// declared objects exist, but a kill of the broker might lose a queue among them.
	declared
	// saved objects would outlast a kill.
	saved
	// registered objects have been passed to Register too, if they need that.
	registered
	// ready objects can take messages.
	ready
)

// NewCache returns an empty cache.
func NewCache(config CacheConfig) *Cache {
	c := &Cache{config: config, wasUsed: map[string]bool{}}
	c.known.New = func() *knownObjects {
		return &knownObjects{hops: map[plan.Hop]bool{}, objects: map[string]stage{}, leaderless: map[string]bool{}}
	}
	return c
}

// ForgetAll makes every object be declared again on its next use.
func (c *Cache) ForgetAll(link *transport.Link) { c.known.Reset(link) }

// Forget does the same for some objects.
func (c *Cache) Forget(link *transport.Link, objects ...plan.Object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, o := range objects {
		delete(c.known.Of(link).objects, o.String())
	}
}

// ForgetRoute does the same for the hops that a routing key names.
func (c *Cache) ForgetRoute(link *transport.Link, key string) {
	words := strings.Split(key, ".")
	var objects []plan.Object
	c.mu.Lock()
	maps.DeleteFunc(c.known.Of(link).hops, func(hop plan.Hop, _ bool) bool {
		named := slices.Contains(words, hop.Word())
		if named {
			objects = append(objects, c.config.Prefix.HopObjects(hop)...)
		}
		return named
	})
	c.mu.Unlock()
	c.Forget(link, objects...)
}

// Used lists every object that has been needed, on any connection.
func (c *Cache) Used() []plan.Object {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Clone(c.used)
}

// Ensure makes the objects of hops ready, and others. If a queue has no leader it
// fails with transport.ErrNoLeader.
func (c *Cache) Ensure(ctx context.Context, link *transport.Link, hops []plan.Hop, others ...plan.Object) error {
	err := c.ensureOnce(ctx, link, hops, others)
	if transport.Code(err) == amqp091.NotFound && !c.config.WithoutDeclare {
		// One end of a binding was deleted after we had declared it.
		c.ForgetAll(link)
		err = c.ensureOnce(ctx, link, hops, others)
	}
	return err
}

func (c *Cache) ensureOnce(ctx context.Context, link *transport.Link, hops []plan.Hop, others []plan.Object) error {
	// A ForgetAll from now on discards known, with what this call adds to it.
	known := c.known.Of(link)
	newHops, objects := c.missing(known, hops, others)
	if len(newHops)+len(objects) == 0 {
		return nil
	}
	ends, bindings := plan.SplitBindings(objects)
	if err := c.declareAll(ctx, link, known, ends); err != nil {
		return err
	}
	if len(c.before(known, saved, ends)) > 0 {
		if err := Save(ctx, link, c.config.Prefix); err != nil {
			return err
		}
	}
	if queues := c.unconsumed(c.before(known, registered, ends)); len(queues) > 0 {
		if err := c.config.Register(ctx, link, queues...); err != nil {
			return err
		}
	}
	if err := c.declareAll(ctx, link, known, bindings); err != nil {
		return err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, hop := range newHops {
		known.hops[hop] = true
	}
	for _, o := range objects {
		id := o.String()
		known.objects[id] = ready
		if !c.wasUsed[id] {
			c.wasUsed[id] = true
			c.used = append(c.used, o)
		}
	}
	return nil
}

// missing returns the hops and objects that are not known to be ready.
func (c *Cache) missing(known *knownObjects, hops []plan.Hop, others []plan.Object) (newHops []plan.Hop, objects []plan.Object) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	seen := map[plan.Hop]bool{}
	for _, hop := range hops {
		if !known.hops[hop] && !seen[hop] {
			seen[hop] = true
			newHops = append(newHops, hop)
			objects = append(objects, c.config.Prefix.HopObjects(hop)...)
		}
	}
	objects = slices.DeleteFunc(append(objects, others...), func(o plan.Object) bool { return known.objects[o.String()] == ready })
	return newHops, plan.Unique(objects)
}

// before returns the objects that have not reached a stage.
func (c *Cache) before(known *knownObjects, goal stage, objects []plan.Object) []plan.Object {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.DeleteFunc(slices.Clone(objects), func(o plan.Object) bool { return known.objects[o.String()] >= goal })
}

// unconsumed names the ladder's queues that no one consumes, which an `expires` policy would delete.
func (c *Cache) unconsumed(objects []plan.Object) (queues []string) {
	for _, o := range objects {
		if o.Kind == plan.Queue && !plan.IsDead(o.Name) && o.Name != c.config.Prefix.Parked() && o.Name != c.config.Prefix.Registry() {
			queues = append(queues, o.Name)
		}
	}
	return queues
}

// declareAll brings objects at least as far as declared.
func (c *Cache) declareAll(ctx context.Context, link *transport.Link, known *knownObjects, objects []plan.Object) error {
	for _, o := range c.before(known, declared, objects) {
		// Callers that need the same object share one request, which none of them can cancel.
		request := c.requests.DoChan(fmt.Sprintf("%p %s", known, o), func() (any, error) {
			return nil, c.declareOne(context.WithoutCancel(ctx), link, known, o)
		})
		select {
		case result := <-request:
			if result.Err != nil {
				return result.Err
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (c *Cache) declareOne(ctx context.Context, link *transport.Link, known *knownObjects, o plan.Object) error {
	id := o.String()
	c.mu.RLock()
	reached := known.objects[id]
	usedBefore := c.wasUsed[id]
	c.mu.RUnlock()
	if reached != unknown {
		return nil
	}
	// After a reconnect nearly every queue is as this program left it.
	reached = registered
	if !usedBefore || !o.IsQuorumQueue() || Verify(ctx, link, o) != nil {
		if o.Kind == plan.Queue && plan.IsNativeLane(o.Name) {
			if native := nativeSince(ctx, link, c.config.Prefix, time.Now().Add(-freshResult)); native.Err != nil {
				return fmt.Errorf("%w: %w", ErrNoNativeLane, native.Err)
			}
		}
		if err := c.Uncached(ctx, link, o); err != nil {
			return err
		}
		reached = saved
		if !c.config.WithoutDeclare && mayBeUnsaved(ctx, link, o) {
			reached = declared
		}
	}
	if o.IsQuorumQueue() {
		if err := c.checkLeader(ctx, link, known, o.Name); err != nil {
			return err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	known.objects[id] = max(known.objects[id], reached)
	return nil
}

// Uncached declares an object, or looks it up under WithoutDeclare, and remembers nothing of it.
func (c *Cache) Uncached(ctx context.Context, link *transport.Link, o plan.Object) error {
	if c.config.WithoutDeclare {
		return Verify(ctx, link, o)
	}
	return Unsaved(ctx, link, o)
}

// Restore declares again those of the objects that have been deleted. It goes on
// past a refusal, and returns the first.
func (c *Cache) Restore(ctx context.Context, link *transport.Link, objects []plan.Object) error {
	ends, bindings := plan.SplitBindings(objects)
	var refusal error
	for _, o := range append(ends, bindings...) {
		var err error
		if o.Kind == plan.Binding {
			err = c.Uncached(ctx, link, o)
		} else if err = Verify(ctx, link, o); errors.Is(err, transport.ErrMissing) && !c.config.WithoutDeclare {
			c.Forget(link, o)
			err = c.Ensure(ctx, link, nil, o)
		}
		if err != nil && !IsRefusal(err) {
			return err
		}
		refusal = cmp.Or(refusal, err)
	}
	return refusal
}
