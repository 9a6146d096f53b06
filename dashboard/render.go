package dashboard

import (
	"bytes"
	"crypto/rand"
	"embed"
	"html/template"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"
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

// assetVersion makes browsers fetch the assets again after a restart, which may be an upgrade.
var assetVersion = rand.Text()

func serveAsset(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "private, max-age=86400")
	http.ServeFileFS(w, r, files, "assets/"+path.Base(r.PathValue("name")))
}

// A page waits this long for what it cannot do without, and for what it can add later.
const (
	longWait  = 3 * time.Second
	shortWait = 600 * time.Millisecond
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
	status int
	Title  string
	// Refresh is in seconds, and 0 for a page that stays as it is.
	Refresh int
}

// Reload is Refresh for a browser with no JavaScript. That loses the reader's
// place, so it comes less often.
func (v view) Reload() int { return 4 * v.Refresh }

// page is what a template gets.
type page[T any] struct {
	view
	// Section is the first part of the path that was asked for.
	Section  string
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

// render answers with a page. It returns nil, for a handler to end with.
func render[T any](r *request, v view, body T) error {
	d := r.dashboard
	section, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	p := page[T]{view: v, Section: section, To: r.to, Broker: d.broker, ReadOnly: d.config.ReadOnly, Proof: d.proofFor(r.Request), Body: body}
	if v.Template != "job" {
		p.Running = d.jobs.running()
	}
	var html bytes.Buffer
	if err := templates()[v.Template].Execute(&html, p); err != nil {
		d.config.Logger.Error("Cannot render a page of the dashboard", err, nil)
		http.Error(r.w, "The page could not be rendered. The log says why.", http.StatusInternalServerError)
		return nil
	}
	r.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	r.w.WriteHeader(max(v.status, http.StatusOK))
	_, _ = html.WriteTo(r.w)
	return nil
}
