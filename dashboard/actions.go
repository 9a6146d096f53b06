package dashboard

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/wording"
)

// action is something that is done to dead letters, and the words for it.
type action struct {
	Path, Verb, Doing, Did string
}

var (
	requeue = action{Path: "requeue", Verb: "Requeue", Doing: "Requeuing", Did: "Requeued"}
	purge   = action{Path: "purge", Verb: "Purge", Doing: "Purging", Did: "Purged"}
)

// spreads are the paces that the page offers for a requeue.
var spreads = []string{"1 min", "10 min", "1 h", "6 h"}

var errChanged = errors.New("these are no longer the letters that you were asked about, so nothing was done")

// tally is the letters that someone is asked about. The answer brings it back,
// so that no other letter is touched, and no state is kept in between.
type tally struct {
	Count  int
	Digest string
}

// takeTally also passes each letter's ID to keep.
func takeTally(ctx context.Context, s *millpond.DeadLetterSnapshot, filter millpond.DeadLetterFilter, keep func(id string)) (tally, error) {
	hash := sha256.New()
	count := 0
	for letter, err := range s.List(ctx, filter) {
		if err != nil {
			return tally{}, err
		}
		id := letter.ID()
		keep(id)
		_, _ = io.WriteString(hash, id)
		count++
	}
	return tally{Count: count, Digest: hex.EncodeToString(hash.Sum(nil)[:16])}, nil
}

// askPage is the question before an action.
type askPage struct {
	Action   action
	Queue    string
	Criteria criteria
	Tally    tally
	// AsOf is the Unix time, in ms, from which the filter's ages were counted.
	AsOf    int64
	Spreads []string
	// Back is the list from which the question came.
	Back string
}

// selected opens what a request selects. If it returns no copy, it has answered the request.
func (d *Dashboard) selected(w http.ResponseWriter, r *http.Request) (*queueCopy, criteria, millpond.DeadLetterFilter) {
	query := r.URL.Query()
	chosen := criteriaOf(query)
	c := d.copies.use(queueOf(r))
	filter, err := chosen.filter(c.opening.began)
	switch {
	case err != nil:
		d.showNotice(w, r, deadSection, badRequest(err))
	case query.Has(selectionParam) && len(filter.IDs) == 0:
		d.showNotice(w, r, deadSection, notice{
			status: http.StatusBadRequest, Icon: "search", Heading: "No letter is selected", Text: "Tick the letters first.",
			Links: []link{{"Dead letters of " + c.queue, linksFrom(r).Queue(c.queue)}},
		})
	case d.awaitCopy(w, r, c):
		return c, chosen, filter
	}
	c.release()
	return nil, nil, filter
}

func (d *Dashboard) ask(a action) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		c, chosen, filter := d.selected(w, r)
		if c == nil {
			return
		}
		defer c.release()
		counting := c.tallies.find(c, url.Values(chosen).Encode(), func(ctx context.Context, s *millpond.DeadLetterSnapshot) (tally, error) {
			return takeTally(ctx, s, filter, func(string) {})
		})
		if !counting.await(r.Context(), time.Now().Add(patience)) {
			n := waitingFor("Counting the letters to "+a.Path, "Nothing is changed until you have seen how many there are.", c.progress())
			n.Links = []link{{"Cancel", linksFrom(r).Queue(c.queue)}}
			d.showNotice(w, r, deadSection, n)
			return
		}
		c.shown.Store(true)
		if counting.err != nil {
			d.showQueueError(w, r, c, counting.err)
			return
		}
		render(d, w, r, view{Template: "ask", Title: a.Verb + " dead letters of " + c.queue, Section: deadSection}, askPage{
			Action: a, Queue: c.queue, Criteria: chosen, Tally: counting.value, AsOf: c.opening.began.UnixMilli(), Spreads: spreads,
			Back: chosen.with(idParam, "").On(linksFrom(r).Queue(c.queue)),
		})
	}
}

// order is an action that someone has agreed to.
type order struct {
	Action action
	Queue  string
	Agreed tally
	// Spread is as it was chosen, and empty for all at once.
	Spread string

	spread time.Duration
	chosen criteria
	asOf   time.Time
}

func orderOf(r *http.Request, a action) (order, error) {
	o := order{Action: a, Queue: queueOf(r), Spread: strings.TrimSpace(r.PostFormValue("spread")), chosen: criteriaOf(r.URL.Query())}
	count, countErr := strconv.Atoi(r.PostFormValue("count"))
	asOf, asOfErr := strconv.ParseInt(r.PostFormValue("as-of"), 10, 64)
	if countErr != nil || asOfErr != nil || count < 1 {
		return order{}, errors.New("this was not confirmed: use the page that says how many letters there are")
	}
	o.Agreed = tally{Count: count, Digest: r.PostFormValue("digest")}
	o.asOf = time.UnixMilli(asOf)
	var spreadErr error
	o.spread, spreadErr = wording.ParseDuration(cmp.Or(o.Spread, "0"))
	_, filterErr := o.chosen.filter(o.asOf)
	return o, errors.Join(spreadErr, filterErr)
}

func (d *Dashboard) perform(a action) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		o, err := orderOf(r, a)
		if err != nil {
			d.showNotice(w, r, deadSection, badRequest(err))
			return
		}
		id, err := d.once(r, func(context.Context) (string, error) {
			return d.jobs.start(o, func(ctx context.Context) (int, error) {
				n, err := d.carryOut(ctx, o)
				d.copies.drop(o.Queue)
				d.status.forget()
				d.config.Logger.Info(a.Did+" dead letters", watermill.LogFields{
					"queue": o.Queue, "count": n, "agreed": o.Agreed.Count, "from": r.RemoteAddr, "error": errorText(err),
				})
				return n, err
			})
		})
		if err != nil {
			d.showNotice(w, r, deadSection, notice{status: http.StatusTooManyRequests, Icon: "clock", Heading: "Too much is under way", Text: err.Error()})
			return
		}
		if j := d.jobs.find(id); j != nil {
			j.await(r.Context(), time.Now().Add(shortPatience))
		}
		redirect(w, linksFrom(r).Page("jobs/"+id))
	}
}

func (d *Dashboard) carryOut(ctx context.Context, o order) (int, error) {
	ids, err := d.agreedLetters(ctx, o)
	if err != nil {
		return 0, err
	}
	client, err := d.deadLetters(ctx)
	if err != nil {
		return 0, err
	}
	// The limit leaves out an exact duplicate that has arrived since.
	filter := millpond.DeadLetterFilter{IDs: ids, Limit: len(ids)}
	if o.Action == purge {
		return client.Purge(ctx, o.Queue, filter)
	}
	return client.Requeue(ctx, o.Queue, millpond.RequeueParams{Filter: filter, Spread: o.spread})
}

// agreedLetters finds the letters of an order's tally again. Later ones stand behind them.
func (d *Dashboard) agreedLetters(ctx context.Context, o order) (ids []string, err error) {
	c := d.copies.use(o.Queue)
	defer c.release()
	snapshot, err := c.opening.result(ctx)
	if err != nil {
		return nil, err
	}
	filter, _ := o.chosen.filter(o.asOf) // orderOf has checked it.
	filter.Limit = o.Agreed.Count
	found, err := takeTally(ctx, snapshot, filter, func(id string) { ids = append(ids, id) })
	if err == nil && found != o.Agreed {
		return nil, errChanged
	}
	return ids, err
}

// export leaves progress and stopping to the browser's own download.
func (d *Dashboard) export(w http.ResponseWriter, r *http.Request) {
	c, _, filter := d.selected(w, r)
	if c == nil {
		return
	}
	defer c.release()
	c.shown.Store(true)
	name := fmt.Sprintf("%s-dead-%s.jsonl", c.queue, time.Now().UTC().Format("20060102-150405"))
	w.Header().Set("Content-Type", "application/jsonl")
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
	_ = http.NewResponseController(w).Flush() // The download shows at once, while the copy may still be filling.
	if _, err := millpond.ExportDeadLetters(w, c.opening.value.List(r.Context(), filter)); err != nil {
		// Breaking the connection keeps a part from passing for the whole.
		panic(http.ErrAbortHandler)
	}
}
