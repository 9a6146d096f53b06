package dashboard

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/millpond-go/millpond"
)

const (
	mostRunningJobs = 8
	// keptJobs bounds how many outcomes can still be looked at.
	keptJobs = 100
)

// jobs remembers the actions that are under way, and the last that have ended.
type jobs struct {
	workers *workers

	mu   sync.Mutex
	kept []*job // oldest first
}

// job is an order that is being carried out. Its value is how many letters it dealt with.
type job struct {
	*task[int]
	id    string
	order order
}

func newJobs(w *workers) *jobs { return &jobs{workers: w} }

// start returns the id of a new job.
func (js *jobs) start(o order, work func(context.Context) (int, error)) (string, error) {
	js.mu.Lock()
	defer js.mu.Unlock()
	running := 0
	for _, j := range js.kept {
		if !j.isDone() {
			running++
		}
	}
	if running == mostRunningJobs {
		return "", fmt.Errorf("%d actions are running: let one end, or stop it", running)
	}
	if len(js.kept) == keptJobs {
		oldest := slices.IndexFunc(js.kept, (*job).isDone)
		js.kept = slices.Delete(js.kept, oldest, oldest+1)
	}
	j := &job{task: start(js.workers, work), id: rand.Text(), order: o}
	js.kept = append(js.kept, j)
	return j.id, nil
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
	order
	ID       string
	Running  bool
	Progress millpond.Progress

	Done    int
	Stopped bool
	// Full says that the queue took no more.
	Full    bool
	Failure string
}

func (j *job) view() jobView {
	v := jobView{order: j.order, ID: j.id, Running: !j.isDone(), Progress: *j.progress.Load()}
	if v.Running {
		return v
	}
	v.Done = j.value
	v.Stopped = errors.Is(j.err, context.Canceled)
	v.Full = errors.Is(j.err, millpond.ErrRejected)
	if !v.Stopped {
		v.Failure = errorText(j.err)
	}
	return v
}

func (d *Dashboard) showJob(w http.ResponseWriter, r *http.Request) {
	j := d.jobs.find(r.PathValue("id"))
	if j == nil {
		d.showNotice(w, r, deadSection, notice{
			status: http.StatusNotFound, Icon: "search", Heading: "This action is not known here",
			Text:  "Only the process that started an action knows how it went, and only until it restarts. The queue shows what is left.",
			Links: []link{{"All queues", linksFrom(r).Page("dead")}},
		})
		return
	}
	now := j.view()
	v := view{Template: "job", Title: now.Action.Verb + " dead letters of " + now.Queue, Section: deadSection}
	if now.Running {
		v.Refresh = refreshBusy
	}
	render(d, w, r, v, now)
}

func (d *Dashboard) stopJob(w http.ResponseWriter, r *http.Request) {
	j := d.jobs.find(r.PathValue("id"))
	if j == nil {
		d.showJob(w, r)
		return
	}
	j.stop()
	j.await(r.Context(), time.Now().Add(shortPatience))
	redirect(w, linksFrom(r).Page("jobs/"+j.id))
}
