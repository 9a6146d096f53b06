package dashboard

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millpond-go/millpond"
)

var errChanged = errors.New("the letters have changed")

// selection is the letters that a page is about: those that were ticked, or else
// all that match the list's filter.
type selection struct {
	Queue string
	// List is where the request came from, and where to go back to.
	List listing
	// Ticked has the IDs of single letters.
	Ticked []string

	filter millpond.DeadLetterFilter
}

// selectionOf fails if the list's filter cannot be used.
func selectionOf(r *request, ticked ...string) (s selection, err error) {
	s = selection{Queue: r.queue(), List: letterListing(r.query), Ticked: slices.Compact(slices.Sorted(slices.Values(ticked)))}
	s.filter, err = filterOf(s.List)
	if len(ticked) > 0 {
		s.filter = millpond.DeadLetterFilter{IDs: s.Ticked}
	}
	return s, err
}

// onLetters reads the selection of an action for handle, and refuses one that cannot be used.
func onLetters(a action, handle func(*request, selection, action) error) handler {
	return func(r *request) error {
		s, err := selectionOf(r, r.query[idParam]...)
		r.back = s.back(r.to)
		switch {
		case r.query.Has(tickedParam) && len(s.Ticked) == 0:
			return newNotice(http.StatusBadRequest, "No letter is selected", "Tick the letters first.")
		case err != nil:
			return badRequest(err)
		}
		return handle(r, s, a)
	}
}

// asOf is the filter with the letters' ages taken at one time, so that it goes on selecting the same ones.
func (s selection) asOf(unixMilli int64) millpond.DeadLetterFilter {
	s.filter.AsOf = time.UnixMilli(unixMilli)
	return s.filter
}

// Address is that of an action's question, or of the export.
func (s selection) Address(to links, action string, more ...url.Values) string {
	return withQuery(to.Queue(s.Queue)+"/"+action, append(more, url.Values(s.List), url.Values{idParam: s.Ticked})...)
}

// Back is the address of the list.
func (s selection) Back(to links) string { return s.List.On(to.Queue(s.Queue)) }

func (s selection) back(to links) []link { return []link{{"Back to the queue", s.Back(to)}} }

// fingerprint identifies the letters that a selection had at one moment. A question
// hands it to the browser and the answer brings it back, so that no other letter
// is touched, and no state is kept in between.
type fingerprint struct {
	Count int
	// Digest covers the letters' IDs, in order.
	Digest string
	// AsOf is the Unix time, in ms, at which ages were taken.
	AsOf int64
}

// Fields is the fingerprint as a form or a link carries it.
func (f fingerprint) Fields() url.Values {
	return url.Values{"count": {strconv.Itoa(f.Count)}, "digest": {f.Digest}, "as-of": {strconv.FormatInt(f.AsOf, 10)}}
}

// fingerprintOf is the reverse of Fields. It returns false if the request has none.
func fingerprintOf(r *request) (fingerprint, bool) {
	count, _ := strconv.Atoi(r.FormValue("count"))
	asOf, err := strconv.ParseInt(r.FormValue("as-of"), 10, 64)
	return fingerprint{Count: count, Digest: r.FormValue("digest"), AsOf: asOf}, count > 0 && err == nil
}

// findAgain returns a filter for exactly the letters of a fingerprint, or errChanged if some have gone.
func (s selection) findAgain(ctx context.Context, snapshot *millpond.DeadLetterSnapshot, agreed fingerprint) (millpond.DeadLetterFilter, error) {
	// Those that have come since stand behind them, beyond the limit.
	found, ids, err := s.findMatches(ctx, snapshot, time.UnixMilli(agreed.AsOf), agreed.Count)
	if err == nil && found.Fingerprint != agreed {
		err = errChanged
	}
	return millpond.DeadLetterFilter{IDs: ids, Limit: agreed.Count}, err
}

// matches is what a selection finds in a snapshot, for someone to be asked about.
type matches struct {
	Fingerprint fingerprint
	// Rows has the first of the letters.
	Rows []letterRow
	// Gone counts the ticked letters that are no longer there.
	Gone int
}

// Unlisted is how many letters follow those in Rows.
func (m matches) Unlisted() int { return m.Fingerprint.Count - len(m.Rows) }

// findMatches also returns the letters' IDs. It stops after limit letters, unless that is 0.
func (s selection) findMatches(ctx context.Context, snapshot *millpond.DeadLetterSnapshot, asOf time.Time, limit int) (found matches, ids []string, err error) {
	filter := s.asOf(asOf.UnixMilli())
	filter.Limit = limit
	for letter, err := range snapshot.List(ctx, filter) {
		if err != nil {
			return matches{}, nil, err
		}
		ids = append(ids, letter.ID())
		if len(found.Rows) < pageSize {
			found.Rows = append(found.Rows, newLetterRow(letter))
		}
	}
	digest := sha256.Sum256([]byte(strings.Join(ids, "")))
	found.Fingerprint = fingerprint{Count: len(ids), Digest: hex.EncodeToString(digest[:16]), AsOf: asOf.UnixMilli()}
	found.Gone = len(slices.DeleteFunc(slices.Clone(s.Ticked), func(id string) bool { return slices.Contains(ids, id) }))
	return found, ids, nil
}

// explainFailure says why an action or an export did not go through, and what to do.
func (s selection) explainFailure(to links, action string, err error) notice {
	switch {
	case errors.Is(err, errChanged):
		return newNotice(http.StatusConflict, "These are no longer the letters that you were asked about",
			"Some have been requeued or purged since, or have expired, so nothing was done.",
			link{"Try again with those that are there now", s.Address(to, action)})
	case errors.Is(err, millpond.ErrRejected):
		return newNotice(http.StatusConflict, "The queue is full", "Try again once it has room.")
	case errors.Is(err, millpond.ErrMissing):
		return newNotice(http.StatusNotFound, "There is no queue named "+s.Queue, "Start its subscriber, which declares it, and try again.")
	}
	n := explain(err)
	n.refresh = 0
	return n
}
