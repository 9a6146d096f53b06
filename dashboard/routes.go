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
	mux.HandleFunc("GET /{$}", d.showOverview)
	mux.HandleFunc("GET /dead", d.showQueues)
	mux.HandleFunc("GET /dead/{$}", d.showQueues)
	mux.HandleFunc("GET /dead/{queue}", d.showLetters)
	mux.HandleFunc("GET /dead/{queue}/letters/{id}", d.showLetter)
	mux.HandleFunc("GET /scheduled", d.showScheduled)
	mux.HandleFunc("GET /scheduled/key", d.showKey)
	mux.HandleFunc("GET /assets/{name}", serveAsset)
	mux.HandleFunc("GET /", d.showNotFound)
	for pattern, action := range map[string]http.HandlerFunc{
		"GET /dead/{queue}/export":    d.export,
		"GET /dead/{queue}/requeue":   d.ask(requeue),
		"POST /dead/{queue}/requeue":  d.perform(requeue),
		"GET /dead/{queue}/purge":     d.ask(purge),
		"POST /dead/{queue}/purge":    d.perform(purge),
		"GET /jobs":                   d.showJobs,
		"GET /jobs/{id}":              d.showJob,
		"POST /jobs/{id}/stop":        d.stopJob,
		"GET /scheduled/move":         d.askAboutKey(moveKey),
		"POST /scheduled/move":        d.changeKey(moveKey),
		"GET /scheduled/run":          d.askAboutKey(runKey),
		"POST /scheduled/run":         d.changeKey(runKey),
		"GET /scheduled/cancel-many":  d.askCancelMany,
		"POST /scheduled/cancel-many": d.cancelMany,
		"GET /scheduled/cancel":       d.askAboutKey(cancelKey),
		"POST /scheduled/cancel":      d.changeKey(cancelKey),
	} {
		if d.config.ReadOnly {
			action = d.refuseAction
		}
		mux.Handle(pattern, action)
	}
	return withHeaders(rooted(http.MaxBytesHandler(d.sameOrigin(mux), largestForm)))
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
			redirect(w, "./"+path.Base(typed)+"/")
			return
		}
		r = r.Clone(r.Context())
		r.URL.RawPath = "/" + r.URL.EscapedPath()
		r.URL.Path = "/" + r.URL.Path
		next.ServeHTTP(w, r)
	})
}

// redirect keeps the address relative, where http.Redirect would drop the mount point.
func redirect(w http.ResponseWriter, address string) {
	w.Header().Set("Location", address)
	w.WriteHeader(http.StatusSeeOther)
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

// Asset changes with the files, so that browsers may keep them.
func (l links) Asset(name string) string { return l.Page("assets/" + name + "?v=" + assetVersion()) }

// Queue is the address of a queue's dead letters.
func (l links) Queue(queue string) string {
	// Browsers and http.ServeMux take the first three for parts of the path, even escaped.
	if queue == "." || queue == ".." || queue == "/" || plan.IsDead(queue) {
		queue += plan.DeadSuffix
	}
	return l.Page("dead/" + url.PathEscape(queue))
}

// queueOf is the reverse of links.Queue. "orders.dead" means "orders", as in the command.
func queueOf(r *http.Request) string {
	return strings.TrimSuffix(r.PathValue("queue"), plan.DeadSuffix)
}

func withQuery(address string, queries ...url.Values) string {
	query := url.Values{}
	for _, part := range queries {
		maps.Copy(query, part)
	}
	if len(query) == 0 {
		return address
	}
	return address + "?" + query.Encode()
}
