package dashboard

import (
	"fmt"
	"mime"
	"net/http"
	"time"

	"github.com/millpond-go/millpond"
)

// export reads the queue anew. It starts a download only if that will hold what
// was asked for, and leaves its progress and stopping to the browser.
func (d *Dashboard) export(r *request, s selection, a action) error {
	snapshot, err := d.snapshot(r.Context(), s.Queue)
	if err != nil {
		return s.explainFailure(r.to, a.Path, err)
	}
	defer snapshot.Close()
	filter, err := exportFilter(r, s, snapshot)
	if err != nil {
		return s.explainFailure(r.to, a.Path, err)
	}
	name := fmt.Sprintf("%s-dead-%s.jsonl", s.Queue, time.Now().UTC().Format("20060102-150405"))
	r.w.Header().Set("Content-Type", "application/jsonl")
	r.w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
	_ = http.NewResponseController(r.w).Flush() // The download shows at once, while the snapshot may still be filling.
	if _, err := millpond.ExportDeadLetters(r.w, snapshot.List(r.Context(), filter)); err != nil {
		// Breaking the connection keeps a part from passing for the whole.
		panic(http.ErrAbortHandler)
	}
	return nil
}

// exportFilter selects the letters to export, or says why there is no export.
func exportFilter(r *request, s selection, snapshot *millpond.DeadLetterSnapshot) (millpond.DeadLetterFilter, error) {
	if agreed, wasAsked := fingerprintOf(r); wasAsked {
		return s.findAgain(r.Context(), snapshot, agreed)
	}
	limit := 1 // One letter shows that a filter finds something.
	if len(s.Ticked) > 0 {
		limit = 0
	}
	found, _, err := s.findMatches(r.Context(), snapshot, time.Now(), limit)
	switch {
	case err != nil:
	case found.Fingerprint.Count == 0:
		err = newNotice(http.StatusNotFound, "There is nothing to export",
			"No such dead letter is in the queue now. Those that you saw may have been requeued or purged.")
	case found.Gone > 0:
		err = newNotice(http.StatusNotFound, fmt.Sprintf("%d of the %d selected letters can no longer be exported", found.Gone, len(s.Ticked)),
			"Someone has requeued or purged them, or they have expired.", link{"Export the rest", s.Address(r.to, export.Path, found.Fingerprint.Fields())})
	}
	return s.asOf(found.Fingerprint.AsOf), err
}
