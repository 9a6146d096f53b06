package dashboard

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/wording"
)

// reasonWidth is how much of a text fits a row.
const reasonWidth = 180

// queuesPage lists the queues that have dead letters.
type queuesPage struct {
	Failing, Empty []admin.DeadCount
	Most           int
	Status         admin.Status
}

func (d *Dashboard) showQueues(r *request) error {
	if queue := strings.TrimSpace(r.query.Get("queue")); queue != "" {
		return redirect(r.w, r.to.Queue(strings.TrimSuffix(queue, ".dead")))
	}
	look, err := d.awaitStatus(r)
	if err != nil {
		return err
	}
	return render(r, view{Template: "queues", Title: "Dead letters", Refresh: refreshIdle}, listQueues(look.value))
}

func listQueues(status admin.Status) queuesPage {
	p := queuesPage{Status: status, Most: 1}
	for _, q := range status.DeadLetters {
		if q.Count == 0 {
			p.Empty = append(p.Empty, q)
			continue
		}
		p.Failing = append(p.Failing, q)
		p.Most = max(p.Most, q.Count)
	}
	slices.SortStableFunc(p.Failing, func(a, b admin.DeadCount) int { return cmp.Compare(b.Count, a.Count) })
	return p
}

// lettersPage is one page of a queue's dead letters.
type lettersPage struct {
	selection
	// Invalid says what is wrong with the filter.
	Invalid string
	// Reading is how far the snapshot has come.
	Reading millpond.Progress
	Age     snapshotAge

	// Listed is false while Rows are being searched for.
	Listed bool
	Rows   []letterRow
	pager

	// Grouped is false while the fields below are being counted.
	Grouped              bool
	Matches              int
	Reasons, RoutingKeys groupCard
}

// letterRow keeps only what a list shows, since a letter may be large.
type letterRow struct {
	ID, UUID, Cause, Reason, RoutingKey, Handler, Preview string
	Attempts                                              int
	At                                                    time.Time
}

func newLetterRow(l millpond.DeadLetter) letterRow {
	return letterRow{
		ID: l.ID(), UUID: wording.Brief(l.UUID(), reasonWidth), Cause: l.Cause, Reason: wording.Brief(l.Reason, reasonWidth),
		RoutingKey: l.Delivery.RoutingKey, Handler: wording.Brief(l.Handler, reasonWidth), Preview: preview(l.Payload()),
		Attempts: l.Attempts, At: l.At,
	}
}

func (d *Dashboard) showLetters(r *request, c *cachedSnapshot) error {
	began := time.Now()
	s, err := selectionOf(r)
	p := lettersPage{selection: s, Reading: c.progress()}
	v := view{Template: "letters", Title: "Dead letters of " + s.Queue}
	if err != nil {
		c.shown.Store(true)
		p.Invalid = err.Error()
		v.status = http.StatusBadRequest
		return render(r, v, p)
	}

	snapshot := c.opening.value
	filter := s.asOf(c.opening.ended.UnixMilli())
	rows := c.pages.getOrStart(s.List.On(""), func(ctx context.Context) ([]letterRow, error) { return listPage(ctx, snapshot, filter, s.List) })
	groups := c.counts.getOrStart(s.List.Filter().On(""), func(ctx context.Context) (counts, error) { return countLetters(ctx, snapshot, filter) })
	if c.isSmall() {
		groups.await(r.Context(), began.Add(longWait))
	}
	p.Listed = rows.await(r.Context(), began.Add(shortWait))
	p.Grouped = groups.isDone()
	if p.Listed {
		err = rows.err
		p.Rows = rows.value[:min(len(rows.value), pageSize)]
		p.pager = s.List.pager(r.to.Queue(s.Queue), len(rows.value))
	}
	if p.Grouped {
		err = cmp.Or(err, groups.err)
		p.Matches = groups.value.total()
		p.Reasons, p.RoutingKeys = groups.value.cards(s.List)
	}
	switch {
	case err != nil:
		return d.queueError(r, err)
	case !p.Listed || !p.Grouped:
		v.Refresh = refreshBusy
	case len(p.Rows) == 0 && s.List.skipped() > 0: // An action has emptied this page.
		return redirect(r.w, s.List.pageOf(p.Matches).On(r.to.Queue(s.Queue)))
	default:
		c.shown.Store(true)
	}
	p.Reading = c.progress()
	p.Age = c.age(s.List)
	return render(r, v, p)
}

// listPage returns one row more than a page has, if there is a next page.
func listPage(ctx context.Context, s *millpond.DeadLetterSnapshot, filter millpond.DeadLetterFilter, list listing) (rows []letterRow, err error) {
	skip := list.skipped()
	filter.Limit = skip + pageSize + 1
	filter.NewestFirst = list.NewestFirst()
	for letter, err := range s.List(ctx, filter) {
		if err != nil {
			return nil, err
		}
		if skip > 0 {
			skip--
			continue
		}
		rows = append(rows, newLetterRow(letter))
	}
	return rows, nil
}

// snapshotHandler is a handler of a page that is made from a snapshot.
type snapshotHandler func(*request, *cachedSnapshot) error

// fromSnapshot gives show a recent snapshot, unless the visitor has asked for a new one.
func (d *Dashboard) fromSnapshot(show snapshotHandler) handler {
	return func(r *request) error {
		if r.query.Has(againParam) {
			d.snapshots.drop(r.queue())
			return redirect(r.w, letterListing(r.query).On("./"+path.Base(r.URL.EscapedPath())))
		}
		return d.withSnapshot(r, (*cachedSnapshot).isRecent, show)
	}
}

// withSnapshot lends show a snapshot of the request's queue that will do, once it is open.
func (d *Dashboard) withSnapshot(r *request, willDo func(*cachedSnapshot) bool, show snapshotHandler) error {
	c := d.snapshots.use(r.queue(), willDo)
	defer c.release()
	if !c.opening.await(r.Context(), time.Now().Add(longWait)) {
		return waitingFor("Waiting for the dead letters of "+c.queue,
			"The broker is slow to answer, or another reader has them. Readers take turns, so that each sees every letter.", millpond.Progress{})
	}
	if err := c.failure(); err != nil {
		return d.queueError(r, err)
	}
	return show(r, c)
}

// queueError drops the snapshot that has failed, and suggests a name for a queue that does not exist.
func (d *Dashboard) queueError(r *request, err error) error {
	d.snapshots.drop(r.queue())
	if !errors.Is(err, millpond.ErrMissing) {
		return err
	}
	r.back = []link{{"All queues", r.to.Page("dead")}}
	n := newNotice(http.StatusNotFound, "There is no queue named "+r.queue(), "")
	if look, err := d.awaitStatus(r); err == nil {
		var names []string
		for _, q := range look.value.DeadLetters {
			names = append(names, q.Queue)
		}
		if nearest := wording.Nearest(r.queue(), names); nearest != "" {
			n.Links = []link{{"Did you mean " + nearest + "?", r.to.Queue(nearest)}}
		}
	}
	return n
}
