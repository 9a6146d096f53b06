package dashboard

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"strings"
)

const (
	// onceField makes each showing of a form unique, so that a double click can be told from a second request.
	onceField = "once"
	// keptSubmissions is how many forms are remembered as having been sent.
	keptSubmissions = 1000

	// proofField holds the signature of the browser's visitorCookie.
	proofField    = "proof"
	visitorCookie = "millpond-visitor"
)

// once runs act for the first arrival of a form, and sends that and every repeat
// of it to the address that act returns. A browser abandons its first request at a
// double click, so act outlives the request. After a failure the form may be sent again.
func (d *Dashboard) once(r *request, act func(context.Context) (address string, err error)) error {
	key := rand.Text()
	if r.PostFormValue(onceField) != "" {
		sum := sha256.Sum256([]byte(r.URL.RequestURI() + " " + r.PostForm.Encode()))
		key = string(sum[:])
	}
	address, err := d.submissions.getOrStart(key, act).result(r.Context())
	if err != nil {
		return err
	}
	return redirect(r.w, address)
}

// sameOrigin refuses changes that another site's page asks for.
//
// Over HTTPS and on localhost a browser says whether a request comes from the
// page's own origin. Over plain HTTP it only names that origin, and behind a
// proxy that changes the Host there is nothing to compare the name with. There
// a form proves itself with a field that only a reader of our pages can know.
func (d *Dashboard) sameOrigin(next http.Handler) http.Handler {
	protection := http.NewCrossOriginProtection()
	refusal := d.serve(refuse("This form did not come from this dashboard",
		"Nothing was changed. If you sent it yourself, allow this site's cookie, open the page again, and repeat."))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		browserVouches := r.Header.Get("Sec-Fetch-Site") != ""
		allowed := protection.Check(asAddressed(r)) == nil || !browserVouches && d.hasProof(r)
		if !allowed {
			refusal.ServeHTTP(w, r)
			return
		}
		if !browserVouches && d.proofFor(r) == "" {
			cookie := &http.Cookie{Name: visitorCookie, Value: rand.Text(), Path: "/", HttpOnly: true, SameSite: http.SameSiteLaxMode}
			http.SetCookie(w, cookie)
			r = r.Clone(r.Context())
			r.AddCookie(cookie)
		}
		next.ServeHTTP(w, r)
	})
}

// asAddressed returns the request with the host that the browser used, if a proxy
// has passed that on. No page of another origin can make a browser send the header.
func asAddressed(r *http.Request) *http.Request {
	host, _, _ := strings.Cut(r.Header.Get("X-Forwarded-Host"), ",")
	if host == "" || strings.HasSuffix(r.Header.Get("Origin"), "//"+r.Host) {
		return r
	}
	addressed := *r
	addressed.Host = host
	return &addressed
}

// proofFor signs the visitor's cookie, or returns "" if there is none. The cookie
// alone would not do, since a site on another port of the same host can set it.
func (d *Dashboard) proofFor(r *http.Request) string {
	cookie, err := r.Cookie(visitorCookie)
	if err != nil {
		return ""
	}
	mac := hmac.New(sha256.New, []byte(d.secret))
	_, _ = mac.Write([]byte(cookie.Value))
	return hex.EncodeToString(mac.Sum(nil))
}

func (d *Dashboard) hasProof(r *http.Request) bool {
	proof := d.proofFor(r)
	return proof != "" && hmac.Equal([]byte(proof), []byte(r.PostFormValue(proofField)))
}
