package dashboard

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"html/template"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wording"
	"github.com/millpond-go/millpond/schedule"
)

//go:embed templates assets
var files embed.FS

// templates has each page, joined with the layout, by the name of its file.
var templates = sync.OnceValue(func() map[string]*template.Template {
	layout := template.Must(template.New("layout.html").Funcs(functions).ParseFS(files, "templates/layout.html", "templates/parts.html"))
	pages := map[string]*template.Template{}
	names, _ := fs.Glob(files, "templates/*.html")
	for _, name := range names {
		pages[strings.TrimSuffix(path.Base(name), ".html")] = template.Must(template.Must(layout.Clone()).ParseFS(files, name))
	}
	return pages
})

var assetVersion = sync.OnceValue(func() string {
	hash := sha256.New()
	names, _ := fs.Glob(files, "assets/*")
	for _, name := range names {
		content, _ := files.ReadFile(name)
		_, _ = hash.Write(content)
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:6])
})

func serveAsset(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "private, max-age=86400")
	http.ServeFileFS(w, r, files, "assets/"+path.Base(r.PathValue("name")))
}

// The sections of the navigation.
const (
	overviewSection  = "overview"
	deadSection      = "dead"
	scheduledSection = "scheduled"
)

// The seconds after which a page asks again.
const (
	refreshBusy = 1
	refreshIdle = 5
	refreshKeys = 15
)

// view is how a page is sent.
type view struct {
	Template string
	// status is 200 if left out.
	status  int
	Title   string
	Section string
	// Refresh is in seconds, and 0 for a page that stays as it is.
	Refresh int
}

// Reload is Refresh for a browser with no JavaScript. That loses the reader's
// place, so it comes less often.
func (v view) Reload() int { return 4 * v.Refresh }

// page is what a template gets.
type page[T any] struct {
	view
	To       links
	Broker   brokerName
	ReadOnly bool
	Running  []jobView
	// Proof goes into each form that changes something.
	Proof string
	Body  T
}

// Once is a new value for a form's onceField.
func (page[T]) Once() string { return rand.Text() }

func render[T any](d *Dashboard, w http.ResponseWriter, r *http.Request, v view, body T) {
	p := page[T]{view: v, To: linksFrom(r), Broker: d.broker, ReadOnly: d.config.ReadOnly, Proof: d.proofFor(r), Body: body}
	if v.Template != "job" {
		p.Running = d.jobs.running()
	}
	var html bytes.Buffer
	if err := templates()[v.Template].Execute(&html, p); err != nil {
		d.config.Logger.Error("Cannot render a page of the dashboard", err, nil)
		http.Error(w, "The page could not be rendered. The log says why.", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(max(v.status, http.StatusOK))
	_, _ = html.WriteTo(w)
}

// notice is a page that has only one thing to say.
type notice struct {
	status  int
	refresh int

	Icon    string
	Heading string
	Text    string
	// Detail is an error's own words.
	Detail   string
	Progress *millpond.Progress
	Links    []link
}

type link struct {
	Text, Address string
}

func (d *Dashboard) showNotice(w http.ResponseWriter, r *http.Request, section string, n notice) {
	if r.Method == http.MethodPost {
		n.refresh = 0 // Asking again would be a GET of another page.
	}
	if n.refresh > 0 && n.Progress == nil {
		n.Text += " This page keeps trying."
	}
	render(d, w, r, view{Template: "notice", status: n.status, Title: n.Heading, Section: section, Refresh: n.refresh}, n)
}

// explain puts a failure into plain words.
func explain(err error) notice {
	n := notice{status: http.StatusServiceUnavailable, refresh: refreshIdle, Icon: "alert", Detail: errorText(err)}
	switch {
	case errors.Is(err, millpond.ErrNotConnected):
		n.Heading = "The broker is away"
		n.Text = "RabbitMQ cannot be reached, or refuses the login, so nothing can be counted or changed."
	case errors.Is(err, admin.ErrNoManagement):
		n.Heading = "The management API is away"
		n.Text = "This takes RabbitMQ's management API. Check its address, and that the user has the management tag."
	case errors.Is(err, millpond.ErrBusy):
		n.Heading = "Something else is reading these letters"
		n.Text = "A subscriber or another reader holds some of them, so a list would not be whole."
	case errors.Is(err, millpond.ErrNoDispatcher):
		n.Heading = "A dispatcher does not answer"
		n.Text = "The program that holds these keys is stuck, or is still reading them. If this lasts, restart it."
	case errors.Is(err, millpond.ErrTimeout):
		n.Heading = "The broker does not answer"
		n.Text = "It may be overloaded, or under a memory or disk alarm."
	case transport.Code(err) == amqp091.AccessRefused:
		n.status = http.StatusBadGateway
		n.refresh = 0
		n.Heading = "The broker refuses this user"
		n.Text = "The dashboard's user lacks a permission on the queue or exchange that is named below. Grant it, or use another user."
	case errors.Is(err, millpond.ErrInvalidMessage), errors.Is(err, schedule.ErrInvalidRule), errors.Is(err, millpond.ErrDelayTooLong):
		return badRequest(err)
	default:
		n.status = http.StatusBadGateway
		n.refresh = 0
		n.Heading = "That did not work"
		n.Text = "The reason is below. Try again, and if it stays so, run `millpond doctor`."
	}
	return n
}

func badRequest(err error) notice {
	return notice{status: http.StatusBadRequest, Icon: "alert", Heading: "That cannot be used", Detail: errorText(err)}
}

// waitingFor is a page that asks again until there is something to show.
func waitingFor(heading, text string, progress millpond.Progress) notice {
	return notice{refresh: refreshBusy, Icon: "clock", Heading: heading, Text: text, Progress: &progress}
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return wording.WithoutPasswords(strings.TrimPrefix(err.Error(), "millpond: "))
}

func (d *Dashboard) showNotFound(w http.ResponseWriter, r *http.Request) {
	d.showNotice(w, r, "", notice{
		status: http.StatusNotFound, Icon: "search", Heading: "There is no such page",
		Links: []link{{"Go to the overview", linksFrom(r).Page("")}},
	})
}

func (d *Dashboard) refuseAction(w http.ResponseWriter, r *http.Request) {
	d.showNotice(w, r, "", notice{
		status: http.StatusForbidden, Icon: "lock", Heading: "This dashboard is read-only", Text: "It was started with its actions turned off.",
	})
}

// A page waits this long for what it cannot do without, and for what it can add later.
const (
	patience      = 3 * time.Second
	shortPatience = 600 * time.Millisecond
)
