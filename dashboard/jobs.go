package dashboard

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/background"
)

const (
	mostRunningJobs = 32
	// keptJobs bounds how many outcomes can still be looked at.
	keptJobs = 100
)

// jobs remembers the actions that are under way, and the last that have ended.
type jobs struct {
	workers *background.Group

	mu   sync.Mutex
	kept []*job // oldest first
}

// job is an action that is being carried out. Its value is how many letters it dealt with.
type job struct {
	*task[int]
	id   string
	spec jobSpec
	// claimed has the sorted IDs of the letters that it is at work on. The lock of jobs guards it.
	claimed []string
}

// start runs work as a new job, and forgets the oldest that has ended if it must.
func (js *jobs) start(spec jobSpec, work func(context.Context, *job) (int, error)) (*job, error) {
	js.mu.Lock()
	defer js.mu.Unlock()
	if running := slices.DeleteFunc(slices.Clone(js.kept), (*job).isDone); len(running) == mostRunningJobs {
		return nil, newNotice(http.StatusTooManyRequests, "Too much is under way", counted(mostRunningJobs, "action")+" are running: let one end, or stop it.")
	}
	if len(js.kept) == keptJobs {
		oldest := slices.IndexFunc(js.kept, (*job).isDone)
		js.kept = slices.Delete(js.kept, oldest, oldest+1)
	}
	j := &job{id: rand.Text(), spec: spec}
	j.task = start(js.workers, func(ctx context.Context) (int, error) { return work(ctx, j) })
	js.kept = append(js.kept, j)
	return j, nil
}

// claim reserves letters for j, and fails if another job has one of them. Two jobs
// would undo each other's pace or purpose.
func (js *jobs) claim(j *job, ids []string) error {
	sorted := slices.Sorted(slices.Values(ids))
	isOurs := func(id string) bool {
		_, found := slices.BinarySearch(sorted, id)
		return found
	}
	js.mu.Lock()
	defer js.mu.Unlock()
	for _, other := range js.kept {
		if other.spec.Queue == j.spec.Queue && slices.ContainsFunc(other.claimed, isOurs) {
			// This shows on j's page, which lies beside the other's.
			return newNotice(http.StatusConflict, "Another action is at work on some of these letters",
				"Nothing was done. Let that one end, or stop it first.", link{"Watch or stop it", other.id})
		}
	}
	j.claimed = sorted
	return nil
}

func (js *jobs) dropClaim(j *job) {
	js.mu.Lock()
	defer js.mu.Unlock()
	j.claimed = nil
}

func (js *jobs) find(id string) *job {
	js.mu.Lock()
	defer js.mu.Unlock()
	if i := slices.IndexFunc(js.kept, func(j *job) bool { return j.id == id }); i >= 0 {
		return js.kept[i]
	}
	return nil
}

func (js *jobs) running() (views []jobView) {
	js.mu.Lock()
	defer js.mu.Unlock()
	for _, j := range js.kept {
		if v := j.view(); v.Running {
			views = append(views, v)
		}
	}
	return views
}

// jobView is a job at one moment.
type jobView struct {
	jobSpec
	ID       string
	Running  bool
	Progress millpond.Progress

	// These are set for the page of a job that has ended.
	Done    int
	Stopped bool
	Failure *notice
}

func (j *job) view() jobView {
	return jobView{jobSpec: j.spec, ID: j.id, Running: !j.isDone(), Progress: *j.progress.Load()}
}

func (d *Dashboard) showJob(r *request) error {
	j := d.jobs.find(r.PathValue("id"))
	if j == nil {
		return newNotice(http.StatusNotFound, "This action is not known here",
			"Only the process that started an action knows how it went, and a restart stops it. The queue shows what is left.",
			link{"All queues", r.to.Page("dead")})
	}
	now := j.view()
	v := view{Template: "job", Title: now.Action.Verb + " dead letters of " + now.Queue}
	if now.Running {
		v.Refresh = refreshBusy
		return render(r, v, now)
	}
	now.Done = j.value
	now.Stopped = errors.Is(j.err, context.Canceled)
	if j.err != nil && !now.Stopped {
		failure := now.explainFailure(r.to, now.Action.Path, j.err)
		now.Failure = &failure
	}
	return render(r, v, now)
}

// showJobs is the banners of running jobs alone. Pages that do not refresh poll it.
func (d *Dashboard) showJobs(*request) error {
	return notice{Heading: counted(len(d.jobs.running()), "action") + " under way"}
}

func (d *Dashboard) stopJob(r *request) error {
	id := r.PathValue("id")
	if j := d.jobs.find(id); j != nil {
		j.stop()
		j.await(r.Context(), time.Now().Add(shortWait)) // Its page can then say how far it came.
	}
	return redirect(r.w, r.to.Page("jobs/"+url.PathEscape(id)))
}
