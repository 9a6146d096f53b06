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
func (d *Dashboard) export(w http.ResponseWriter, r *http.Request) {
	s, valid := d.selected(w, r)
	if !valid {
		return
	}
	snapshot, err := d.snapshot(r.Context(), s.Queue)
	if err != nil {
		d.showNotice(w, r, deadSection, s.explainFailure(linksFrom(r), "export", err))
		return
	}
	defer snapshot.Close()
	filter, refusal := exportFilter(r, s, snapshot)
	if refusal != nil {
		d.showNotice(w, r, deadSection, *refusal)
		return
	}
	name := fmt.Sprintf("%s-dead-%s.jsonl", s.Queue, time.Now().UTC().Format("20060102-150405"))
	w.Header().Set("Content-Type", "application/jsonl")
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
	_ = http.NewResponseController(w).Flush() // The download shows at once, while the snapshot may still be filling.
	if _, err := millpond.ExportDeadLetters(w, snapshot.List(r.Context(), filter)); err != nil {
		// Breaking the connection keeps a part from passing for the whole.
		panic(http.ErrAbortHandler)
	}
}

// exportFilter selects the letters to export, or says why there is no export.
func exportFilter(r *http.Request, s selection, snapshot *millpond.DeadLetterSnapshot) (millpond.DeadLetterFilter, *notice) {
	to := linksFrom(r)
	now := time.Now()
	filter := s.filter(now)
	var (
		found matches
		err   error
	)
	agreed, wasAsked := fingerprintOf(r)
	switch {
	case wasAsked:
		filter, err = s.findAgain(r.Context(), snapshot, agreed)
		found.Fingerprint = agreed
	case len(s.Ticked) > 0:
		found, err = s.findMatches(r.Context(), snapshot, now, 0)
	default:
		found, err = s.findMatches(r.Context(), snapshot, now, 1)
	}
	n := notice{status: http.StatusNotFound, Icon: "search", Links: []link{{"Back to the queue", s.Back(to)}}}
	switch {
	case err != nil:
		n = s.explainFailure(to, "export", err)
	case found.Fingerprint.Count == 0:
		n.Heading = "There is nothing to export"
		n.Text = "No such dead letter is in the queue now. Those that you saw may have been requeued or purged."
	case found.Gone > 0:
		n.Heading = fmt.Sprintf("%d of the %d selected letters can no longer be exported", found.Gone, len(s.Ticked))
		n.Text = "Someone has requeued or purged them, or they have expired."
		n.Links = append(n.Links, link{"Export the rest", s.ExportAddress(to, found.Fingerprint)})
	default:
		return filter, nil
	}
	return filter, &n
}
