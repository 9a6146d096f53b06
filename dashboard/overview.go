package dashboard

import (
	"cmp"
	"slices"
	"time"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
)

// How long one look at the broker serves every page.
const (
	statusAge    = 2 * time.Second
	diagnosisAge = 10 * time.Second
	// keysAge is how long a count of keys stands in for one that is slow to come.
	keysAge = 30 * time.Second
)

// shownRows is how many queues or inboxes a card of the overview lists at first.
const shownRows = 5

// overviewPage is the counts, the chart and the doctor's findings.
type overviewPage struct {
	Status admin.Status
	// At is when it was counted, and Stale says that a newer count is overdue.
	At    time.Time
	Stale bool
	Stats []stat
	Chart []bar
	Dead  queuesPage
	// Inboxes has those with no dispatcher first.
	Inboxes, MoreInboxes []admin.InboxStatus

	// Topics has those with the most held messages first, and then the most waiting.
	Topics []admin.TopicCount

	// Diagnosis is nil while the doctor is at work, or has failed with DoctorFailure.
	Diagnosis     *admin.Diagnosis
	DoctorFailure *notice
	// Unexplained says that the counts show trouble of which the older Diagnosis knows nothing.
	Unexplained bool
}

// stat is one of the large numbers.
type stat struct {
	Label, Note string
	Count       int
	// Incomplete makes Count a lower bound, and a zero unknown.
	Incomplete bool
	// Rough makes Count an estimate, and a zero unknown.
	Rough bool
	// Tone is the style of a count above zero.
	Tone string
	// Path is the page that says more, if there is one.
	Path string
}

// awaitStatus returns a look at the broker that has succeeded, or else what to show.
func (d *Dashboard) awaitStatus(r *request) (*task[admin.Status], error) {
	look := d.quickStatus.awaitFresh(r.Context(), time.Now().Add(longWait))
	if look == nil {
		return nil, waitingFor("Waiting for the broker", "RabbitMQ or its management API is slow to answer.", millpond.Progress{})
	}
	return look, look.err
}

func (d *Dashboard) showOverview(r *request) error {
	deadline := time.Now().Add(shortWait)
	doctor := d.diagnosis.fresh() // It works while the counting is awaited.
	look, err := d.awaitStatus(r)
	if err != nil {
		return err
	}
	// The look that asks the dispatchers is better, unless one of them keeps it waiting.
	counted := len(look.value.Inboxes) == 0
	status := look.value
	if !counted {
		full := d.fullStatus.awaitFresh(r.Context(), deadline)
		counted = full != nil && full.err == nil && time.Since(full.ended) <= keysAge
		if counted {
			status = full.value
		}
	}
	inboxes := sortInboxes(status.Inboxes)
	p := overviewPage{
		Status: status, At: look.ended, Stale: time.Since(look.ended) > statusAge+longWait,
		Stats: statsOf(status), Chart: chartOf(status.Due), Dead: listQueues(status),
		Inboxes: inboxes[:min(len(inboxes), shownRows)], MoreInboxes: inboxes[min(len(inboxes), shownRows):],
	}
	p.Dead.Failing = p.Dead.Failing[:min(len(p.Dead.Failing), shownRows)]
	p.Topics = slices.SortedStableFunc(slices.Values(status.Topics), func(a, b admin.TopicCount) int {
		return cmp.Or(b.Held-a.Held, b.Waiting-a.Waiting)
	})
	p.Topics = p.Topics[:min(len(p.Topics), 2*shownRows)]
	v := view{Template: "overview", Title: "Overview", Refresh: refreshIdle}
	if !counted {
		v.Refresh = refreshBusy
	}
	if !doctor.await(r.Context(), deadline) {
		doctor = d.diagnosis.finished()
	}
	switch {
	case doctor == nil:
		v.Refresh = refreshBusy
	case doctor.err != nil:
		failure := explain(doctor.err)
		p.DoctorFailure = &failure
	default:
		p.Diagnosis = &doctor.value
		p.Unexplained = doctor.value.AllClear() && status.Held+status.Parked+status.Overdue > 0
	}
	return render(r, v, p)
}

func statsOf(s admin.Status) []stat {
	dead := 0
	for _, q := range s.DeadLetters {
		dead += q.Count
	}
	keysNote := "can be cancelled"
	switch {
	case s.Overdue > 0:
		keysNote = number(s.Overdue) + " overdue"
	case s.Schedules > 0:
		keysNote = number(s.Schedules) + " recurring"
	}
	return []stat{
		{Label: "Waiting", Count: s.Waiting, Incomplete: (s.Partial || s.WaitingUnknown) && !s.Inexact, Rough: s.Inexact, Note: "delays and retries"},
		{Label: "Held", Count: s.Held, Incomplete: s.HeldUnknown || s.Inexact, Tone: "warn", Note: "due, but not taken"},
		{Label: "Parked", Count: s.Parked, Tone: "warn", Note: "lost their way"},
		{Label: "Keyed", Count: s.Keys, Incomplete: s.KeysUnknown, Path: "scheduled", Note: keysNote},
		{Label: "Dead", Count: dead, Incomplete: s.Partial, Tone: "bad", Path: "dead", Note: "given up on"},
	}
}

// sortInboxes puts inboxes with no dispatcher first, and then those with the most keys.
func sortInboxes(inboxes []admin.InboxStatus) []admin.InboxStatus {
	return slices.SortedStableFunc(slices.Values(inboxes), func(a, b admin.InboxStatus) int {
		return cmp.Or(min(a.Candidates, 1)-min(b.Candidates, 1), b.Keys-a.Keys)
	})
}
