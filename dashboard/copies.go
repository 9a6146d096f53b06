package dashboard

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millpond-go/millpond"
)

const (
	// A queue of up to smallQueue letters is read again for every page. The copy
	// of a larger one serves for copyLife, since reading it is work for the broker.
	smallQueue = 1000
	copyLife   = 5 * time.Minute
	// abandonedAfter is well above the time after which a page that waits asks again.
	abandonedAfter = 10 * time.Second
	// These bound memory: a copy keeps a few MiB, and the rest in a temporary file.
	mostCopies   = 8
	mostSearches = 8
)

// copies owns the private copies of dead letters that pages are made from.
type copies struct {
	workers *workers
	open    func(ctx context.Context, queue string) (*millpond.DeadLetterSnapshot, error)

	mu sync.Mutex
	// kept has at most one copy of each queue, oldest first.
	kept []*queueCopy
}

// queueCopy is one reading of a queue, and the searches that were made in it.
type queueCopy struct {
	owner   *copies
	queue   string
	opening *task[*millpond.DeadLetterSnapshot]
	expiry  *time.Timer
	// shown is set once a page has been made of it. Until then someone waits for it.
	shown atomic.Bool
	// users counts who has yet to call release, the owner included. The owner's lock guards it.
	users int
	// released is when a request last let go of it. The owner's lock guards it.
	released time.Time

	pages   *taskCache[[]letterRow]
	counts  *taskCache[counts]
	surveys *taskCache[survey]
}

func newCopies(w *workers, open func(context.Context, string) (*millpond.DeadLetterSnapshot, error)) *copies {
	return &copies{workers: w, open: open}
}

// recent returns a copy that may be as old as copyLife. The caller must release it.
func (cs *copies) recent(queue string) *queueCopy {
	return cs.use(queue, func(c *queueCopy) bool { return c.isCurrent() || c.failure() == nil && !c.isSmall() })
}

// current returns a copy that is being made, or has just been. The caller must release it.
func (cs *copies) current(queue string) *queueCopy { return cs.use(queue, (*queueCopy).isCurrent) }

func (cs *copies) use(queue string, willDo func(*queueCopy) bool) *queueCopy {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.dropLocked(func(c *queueCopy) bool { return c.queue == queue && !willDo(c) })
	i := slices.IndexFunc(cs.kept, func(c *queueCopy) bool { return c.queue == queue })
	if i >= 0 {
		cs.kept[i].users++
		return cs.kept[i]
	}
	if len(cs.kept) == mostCopies {
		oldest := cs.kept[0]
		cs.dropLocked(func(c *queueCopy) bool { return c == oldest })
	}
	opening := start(cs.workers, func(ctx context.Context) (*millpond.DeadLetterSnapshot, error) { return cs.open(ctx, queue) })
	c := &queueCopy{
		owner: cs, queue: queue, opening: opening, users: 2, released: time.Now(),
		pages:   newTaskCache[[]letterRow](cs.workers, mostSearches),
		counts:  newTaskCache[counts](cs.workers, mostSearches),
		surveys: newTaskCache[survey](cs.workers, mostSearches),
	}
	c.expiry = time.AfterFunc(copyLife, c.expire)
	cs.kept = append(cs.kept, c)
	return c
}

// drop makes the next page read the queue again.
func (cs *copies) drop(queue string) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.dropLocked(func(c *queueCopy) bool { return c.queue == queue })
}

func (cs *copies) close() {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.dropLocked(func(*queueCopy) bool { return true })
}

func (cs *copies) dropLocked(match func(*queueCopy) bool) {
	cs.kept = slices.DeleteFunc(cs.kept, func(c *queueCopy) bool {
		if !match(c) {
			return false
		}
		c.expiry.Stop()
		c.releaseLocked()
		return true
	})
}

func (c *queueCopy) expire() {
	c.owner.mu.Lock()
	defer c.owner.mu.Unlock()
	if c.isFilling() {
		c.expiry.Reset(copyLife)
		return
	}
	c.owner.dropLocked(func(other *queueCopy) bool { return other == c })
}

func (c *queueCopy) release() {
	c.owner.mu.Lock()
	defer c.owner.mu.Unlock()
	c.releaseLocked()
}

func (c *queueCopy) releaseLocked() {
	c.users--
	c.released = time.Now()
	if c.users > 0 {
		return
	}
	c.opening.stop()
	c.pages.stop()
	c.counts.stop()
	c.surveys.stop()
	// The opening may yet succeed. Once the workers are closed, closing the client ends its reading.
	closeSnapshot := func(context.Context) (struct{}, error) {
		<-c.opening.done
		if c.opening.err != nil {
			return struct{}{}, c.opening.err
		}
		return struct{}{}, c.opening.value.Close()
	}
	if c.opening.isDone() {
		_, _ = closeSnapshot(context.Background())
	} else {
		start(c.owner.workers, closeSnapshot)
	}
}

// failure is why there is no copy, or only a part of one.
func (c *queueCopy) failure() error {
	switch {
	case !c.opening.isDone():
		return nil
	case c.opening.err != nil:
		return c.opening.err
	}
	return c.opening.value.Err()
}

// progress is zero until the queue's length is known.
func (c *queueCopy) progress() millpond.Progress {
	if !c.opening.isDone() || c.opening.err != nil {
		return millpond.Progress{}
	}
	return c.opening.value.Progress()
}

func (c *queueCopy) isFilling() bool {
	p := c.progress()
	return c.failure() == nil && (!c.opening.isDone() || p.Done < p.Total)
}

func (c *queueCopy) isSmall() bool { return c.progress().Total <= smallQueue }

// isCurrent tells whether the copy still holds the queue's letters, so that nobody
// can have removed one, or was made for a page that is still waiting to show it.
func (c *queueCopy) isCurrent() bool {
	return c.isFilling() || !c.shown.Load() && time.Since(c.released) < abandonedAfter
}

// age is what a page says of a copy that may be old. It is zero for one that is read for every page.
func (c *queueCopy) age(address string, list listing) copyAge {
	if c.isSmall() {
		return copyAge{}
	}
	return copyAge{Read: c.opening.ended, Again: withQuery(address, list.Query(), url.Values{againParam: {"1"}})}
}

type copyAge struct {
	Read time.Time
	// Again is the address that reads the queue anew.
	Again string
}

// againParam asks for a new copy.
const againParam = "again"

// readAgain tells whether a request asks for a new copy. If so, it has answered it.
func (d *Dashboard) readAgain(w http.ResponseWriter, r *http.Request, address string) bool {
	query := r.URL.Query()
	if !query.Has(againParam) {
		return false
	}
	d.copies.drop(queueOf(r))
	redirect(w, listingOf(query).On(address))
	return true
}
