package dashboard

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/wording"
)

// An action on dead letters takes two requests. The first, a GET, reads the queue and
// asks about the letters that it found. The second brings their fingerprint back, and
// starts a job. The job reads the queue again, gives up unless it finds the same
// letters, claims them against other jobs, and then acts on their IDs alone.

// action is something that is done to dead letters or to a key, and the words for it.
type action struct {
	// Path ends its address.
	Path             string
	Verb, Doing, Did string
}

var (
	requeue = action{Path: "requeue", Verb: "Requeue", Doing: "Requeuing", Did: "Requeued"}
	purge   = action{Path: "purge", Verb: "Purge", Doing: "Purging", Did: "Purged"}
	export  = action{Path: "export"}

	cancelKey = action{Path: "cancel", Verb: "Cancel", Did: "Cancelled"}
	moveKey   = action{Path: "move", Verb: "Move", Did: "Moved"}
	runKey    = action{Path: "run", Verb: "Run", Did: "Released"}
)

// paces are the periods that the page offers for a requeue.
var paces = []string{"1 min", "10 min", "1 h", "6 h"}

// askPage is the question before an action.
type askPage struct {
	selection
	matches
	Action action
	// Read is when the queue was read.
	Read  time.Time
	Paces []string
}

// ask shows the letters that an action would cover, as the queue has them now.
func (d *Dashboard) ask(r *request, s selection, a action) error {
	return d.withSnapshot(r, (*cachedSnapshot).isCurrent, func(r *request, c *cachedSnapshot) error {
		counting := c.questions.getOrStart(s.Address("", ""), func(ctx context.Context) (matches, error) {
			found, _, err := s.findMatches(ctx, c.opening.value, c.opening.ended, 0)
			return found, err
		})
		if !counting.await(r.Context(), time.Now().Add(longWait)) {
			return waitingFor("Counting the letters to "+a.Path, "Nothing is changed until you have seen how many there are.", c.progress())
		}
		c.shown.Store(true)
		if counting.err != nil {
			return d.queueError(r, counting.err)
		}
		return render(r, view{Template: "ask", Title: a.Verb + " dead letters of " + s.Queue},
			askPage{selection: s, matches: counting.value, Action: a, Read: c.opening.ended, Paces: paces})
	})
}

// jobSpec is an action that someone has agreed to.
type jobSpec struct {
	selection
	Action action
	Agreed fingerprint
	// Pace is as it was chosen, and empty for all at once.
	Pace   string
	period time.Duration
	// from is the address of whoever agreed.
	from string
}

// perform starts a job, and sends the browser to its page.
func (d *Dashboard) perform(r *request, s selection, a action) error {
	agreed, wasAsked := fingerprintOf(r)
	if !wasAsked {
		return badRequest(errors.New("this was not confirmed: use the page that says how many letters there are"))
	}
	pace := strings.TrimSpace(r.PostFormValue("spread"))
	period, err := wording.ParseDuration(cmp.Or(pace, "0"))
	if err != nil {
		return badRequest(err)
	}
	return d.once(r, func(ctx context.Context) (string, error) {
		j, err := d.jobs.start(jobSpec{selection: s, Action: a, Agreed: agreed, Pace: pace, period: period, from: r.RemoteAddr}, d.runJob)
		if err != nil {
			return "", err
		}
		j.await(ctx, time.Now().Add(shortWait)) // A short job is first seen when it has ended.
		return r.to.Page("jobs/" + j.id), nil
	})
}

func (d *Dashboard) runJob(ctx context.Context, j *job) (int, error) {
	spec := j.spec
	n, err := d.carryOut(ctx, j)
	d.snapshots.drop(spec.Queue)
	d.quickStatus.invalidate()
	d.config.Logger.Info(spec.Action.Did+" dead letters", watermill.LogFields{
		"queue": spec.Queue, "count": n, "agreed": spec.Agreed.Count, "from": spec.from, "error": wording.ErrorText(err),
	})
	return n, err
}

func (d *Dashboard) carryOut(ctx context.Context, j *job) (int, error) {
	spec := j.spec
	client, err := d.deadLetters(ctx)
	if err != nil {
		return 0, err
	}
	snapshot, err := client.Snapshot(ctx, spec.Queue)
	if err != nil {
		return 0, err
	}
	filter, err := spec.findAgain(ctx, snapshot, spec.Agreed)
	_ = snapshot.Close()
	if err != nil {
		return 0, err
	}
	if err := d.jobs.claim(j, filter.IDs); err != nil {
		return 0, err
	}
	defer d.jobs.dropClaim(j)
	if spec.Action == purge {
		return client.Purge(ctx, spec.Queue, filter)
	}
	return client.Requeue(ctx, spec.Queue, millpond.RequeueParams{Filter: filter, Pace: spec.period})
}
