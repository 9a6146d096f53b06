package dashboard

import (
	"context"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/background"
	"github.com/millpond-go/millpond/internal/transport"
)

const (
	// A queue of up to smallQueue letters is read again for every page. The snapshot
	// of a larger one serves for snapshotLife, since reading it is work for the broker.
	smallQueue   = 1000
	snapshotLife = 5 * time.Minute
	// abandonedAfter is well above the time after which a page that waits asks again.
	abandonedAfter = 10 * time.Second
	// These bound memory: a snapshot keeps a few MiB, and the rest in a temporary file.
	mostSnapshots = 8
	mostSearches  = 8
)

// snapshotCache has the snapshots of dead letters that pages are made from. Each
// is closed when it has left the cache and no request uses it, or with the workers.
type snapshotCache struct {
	workers *background.Group
	open    func(ctx context.Context, queue string) (*millpond.DeadLetterSnapshot, error)

	mu sync.Mutex
	// kept has at most one snapshot of each queue, oldest first.
	kept []*cachedSnapshot
}

// cachedSnapshot is one reading of a queue, and the searches that were made in it.
type cachedSnapshot struct {
	queue   string
	opening *task[*millpond.DeadLetterSnapshot]
	// workers runs the opening and the searches.
	workers *background.Group
	// users counts who has yet to call release, the cache included.
	users atomic.Int32
	// shown is set once a page has been made of it. Until then someone waits for it.
	shown atomic.Bool
	// lastUsed is when a request last let go of it, in Unix ms.
	lastUsed atomic.Int64

	pages     *taskCache[[]letterRow]
	counts    *taskCache[counts]
	questions *taskCache[matches]
}

// use returns the queue's snapshot if that will do, and otherwise starts a new one. The caller must release it.
func (cache *snapshotCache) use(queue string, willDo func(*cachedSnapshot) bool) *cachedSnapshot {
	cache.mu.Lock()
	defer cache.mu.Unlock()
	cache.dropLocked(func(c *cachedSnapshot) bool { return c.queue == queue && !willDo(c) })
	i := slices.IndexFunc(cache.kept, func(c *cachedSnapshot) bool { return c.queue == queue })
	if i < 0 {
		if len(cache.kept) == mostSnapshots {
			cache.kept[0].release()
			cache.kept = slices.Delete(cache.kept, 0, 1)
		}
		i = len(cache.kept)
		cache.kept = append(cache.kept, cache.newSnapshot(queue))
	}
	cache.kept[i].users.Add(1)
	return cache.kept[i]
}

func (cache *snapshotCache) newSnapshot(queue string) *cachedSnapshot {
	w := background.NewGroup(cache.workers.Context())
	c := &cachedSnapshot{
		queue: queue, workers: w,
		opening:   start(w, func(ctx context.Context) (*millpond.DeadLetterSnapshot, error) { return cache.open(ctx, queue) }),
		pages:     &taskCache[[]letterRow]{workers: w, limit: mostSearches},
		counts:    &taskCache[counts]{workers: w, limit: mostSearches},
		questions: &taskCache[matches]{workers: w, limit: mostSearches},
	}
	c.users.Store(1)
	c.lastUsed.Store(time.Now().UnixMilli())
	closeAfterUse := func() {
		for transport.Sleep(w.Context(), snapshotLife) {
			cache.dropIf(func(other *cachedSnapshot) bool { return other == c && !c.isFilling() })
		}
		w.Close()
		if c.opening.err == nil {
			_ = c.opening.value.Close()
		}
	}
	if !cache.workers.Go(closeAfterUse) {
		closeAfterUse()
	}
	return c
}

// drop makes the next page read the queue again.
func (cache *snapshotCache) drop(queue string) {
	cache.dropIf(func(c *cachedSnapshot) bool { return c.queue == queue })
}

func (cache *snapshotCache) dropIf(match func(*cachedSnapshot) bool) {
	cache.mu.Lock()
	defer cache.mu.Unlock()
	cache.dropLocked(match)
}

func (cache *snapshotCache) dropLocked(match func(*cachedSnapshot) bool) {
	if i := slices.IndexFunc(cache.kept, match); i >= 0 {
		cache.kept[i].release()
		cache.kept = slices.Delete(cache.kept, i, i+1)
	}
}

func (c *cachedSnapshot) release() {
	c.lastUsed.Store(time.Now().UnixMilli())
	if c.users.Add(-1) == 0 {
		c.workers.Stop()
	}
}

// failure is why there is no snapshot, or only a part of one.
func (c *cachedSnapshot) failure() error {
	switch {
	case !c.opening.isDone():
		return nil
	case c.opening.err != nil:
		return c.opening.err
	}
	return c.opening.value.Err()
}

// progress is zero until the queue's length is known.
func (c *cachedSnapshot) progress() millpond.Progress {
	if !c.opening.isDone() || c.opening.err != nil {
		return millpond.Progress{}
	}
	return c.opening.value.Progress()
}

func (c *cachedSnapshot) isFilling() bool {
	p := c.progress()
	return c.failure() == nil && (!c.opening.isDone() || p.Done < p.Total)
}

func (c *cachedSnapshot) isSmall() bool { return c.progress().Total <= smallQueue }

// isCurrent tells whether a snapshot is as good as a new one. It is while it fills, since
// nobody can remove a letter then, and until the page that it was made for has shown it.
func (c *cachedSnapshot) isCurrent() bool {
	return c.isFilling() || !c.shown.Load() && time.Since(time.UnixMilli(c.lastUsed.Load())) < abandonedAfter
}

// isRecent also takes the snapshot of a large queue, for as long as the cache keeps it.
func (c *cachedSnapshot) isRecent() bool { return c.isCurrent() || c.failure() == nil && !c.isSmall() }

// againParam asks for a new snapshot.
const againParam = "again"

// snapshotAge is what a page says of a snapshot that may be old.
type snapshotAge struct {
	Read time.Time
	// Again is the address that reads the queue anew. It is empty for a queue that is read for every page.
	Again string
}

func (c *cachedSnapshot) age(list listing) snapshotAge {
	if c.isSmall() {
		return snapshotAge{}
	}
	return snapshotAge{Read: c.opening.ended, Again: withQuery("", url.Values(list), url.Values{againParam: {"1"}})}
}
