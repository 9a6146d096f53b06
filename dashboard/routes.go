package dashboard

import (
	"maps"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/millpond-go/millpond/internal/plan"
)

// contentPolicy allows the dashboard's own files, and nothing inline.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// largestForm is far above the few fields that any of our forms posts.
const largestForm = 64 << 10

func (d *Dashboard) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /assets/{name}", serveAsset)
	for pattern, page := range map[string]handler{
		"GET /{$}":                       d.showOverview,
		"GET /dead":                      d.showQueues,
		"GET /dead/{$}":                  d.showQueues,
		"GET /dead/{queue}":              d.fromSnapshot(d.showLetters),
		"GET /dead/{queue}/letters/{id}": d.fromSnapshot(d.showLetter),
		"GET /scheduled":                 d.showScheduled,
		"GET /scheduled/key":             onKey(action{}, d.showKey),
		"GET /":                          showNotFound,
	} {
		mux.Handle(pattern, d.serve(page))
	}
	for pattern, act := range map[string]handler{
		"GET /dead/{queue}/export":    onLetters(export, d.export),
		"GET /dead/{queue}/requeue":   onLetters(requeue, d.ask),
		"POST /dead/{queue}/requeue":  onLetters(requeue, d.perform),
		"GET /dead/{queue}/purge":     onLetters(purge, d.ask),
		"POST /dead/{queue}/purge":    onLetters(purge, d.perform),
		"GET /jobs":                   d.showJobs,
		"GET /jobs/{id}":              d.showJob,
		"POST /jobs/{id}/stop":        d.stopJob,
		"GET /scheduled/move":         onKey(moveKey, d.showKey),
		"POST /scheduled/move":        onKey(moveKey, d.changeKey),
		"GET /scheduled/run":          onKey(runKey, d.showKey),
		"POST /scheduled/run":         onKey(runKey, d.changeKey),
		"GET /scheduled/cancel":       onKey(cancelKey, d.showKey),
		"POST /scheduled/cancel":      onKey(cancelKey, d.changeKey),
		"GET /scheduled/cancel-many":  d.askCancelMany,
		"POST /scheduled/cancel-many": d.cancelMany,
	} {
		if d.config.ReadOnly {
			act = refuse("This dashboard is read-only", "It was started with its actions turned off.")
		}
		mux.Handle(pattern, d.serve(act))
	}
	return withHeaders(rooted(http.MaxBytesHandler(d.sameOrigin(mux), largestForm)))
}

// handler answers a request, or returns an error, which is then shown as a notice.
type handler func(*request) error

// request is one visit to a page, and the way to answer it.
type request struct {
	*http.Request
	w         http.ResponseWriter
	dashboard *Dashboard
	query     url.Values
	to        links
	// back is the links with which any notice ends. A handler sets it first.
	back []link
}

func (d *Dashboard) serve(handle handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, raw *http.Request) {
		r := &request{Request: raw, w: w, dashboard: d, query: raw.URL.Query(), to: linksFrom(raw)}
		if err := handle(r); err != nil {
			r.show(explain(err))
		}
	})
}

func withHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		// With no-referrer a browser would send our own forms with the origin "null".
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}

// rooted serves a mount point that was stripped with or without its last slash.
func rooted(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/") {
			next.ServeHTTP(w, r)
			return
		}
		if typed, _, _ := strings.Cut(r.RequestURI, "?"); r.URL.Path == "" && !strings.HasSuffix(typed, "/") {
			// Relative links need the browser to be inside the mount point.
			_ = redirect(w, "./"+path.Base(typed)+"/")
			return
		}
		r = r.Clone(r.Context())
		r.URL.RawPath = "/" + r.URL.EscapedPath()
		r.URL.Path = "/" + r.URL.Path
		next.ServeHTTP(w, r)
	})
}

// redirect keeps the address relative, where http.Redirect would drop the mount point.
// Like render it returns nil, for a handler to end with.
func redirect(w http.ResponseWriter, address string) error {
	w.Header().Set("Location", address)
	w.WriteHeader(http.StatusSeeOther)
	return nil
}

// links is the way from one page up to the mount point, and makes that page's addresses.
type links string

func linksFrom(r *http.Request) links {
	if depth := strings.Count(r.URL.EscapedPath(), "/") - 1; depth > 0 {
		return links(strings.Repeat("../", depth))
	}
	return "./"
}

// Page is the address of a path below the mount point.
func (l links) Page(path string) string { return string(l) + path }

// Asset is the address of a script, a style sheet or an image, which browsers may keep.
func (l links) Asset(name string) string { return l.Page("assets/" + name + "?v=" + assetVersion) }

// Queue is the address of a queue's dead letters.
func (l links) Queue(queue string) string {
	// Browsers and http.ServeMux take the first three for parts of the path, even escaped.
	if queue == "." || queue == ".." || queue == "/" || plan.IsDead(queue) {
		queue += plan.DeadSuffix
	}
	return l.Page("dead/" + url.PathEscape(queue))
}

// queue is the reverse of links.Queue. "orders.dead" means "orders", as in the command.
func (r *request) queue() string { return strings.TrimSuffix(r.PathValue("queue"), plan.DeadSuffix) }

func withQuery(address string, queries ...url.Values) string {
	query := url.Values{}
	for _, part := range queries {
		maps.Copy(query, part)
	}
	if encoded := query.Encode(); encoded != "" {
		return address + "?" + encoded
	}
	return address
}
