package dashboard_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/dashboard"
	"github.com/millpond-go/millpond/internal/dev/host"
	"github.com/millpond-go/millpond/schedule"
)

const markup = `<b x='1'>"&` + "\u202e"

var unsafeMarkup = regexp.MustCompile(`<b |<style|<script>| style=| on\w+="`)

// crawl follows every kind of link, as a browser's prefetch may.
func (s site) crawl() (pages []page) {
	seen := map[string]bool{s.home: true}
	for queue := []string{s.home}; len(queue) > 0; queue = queue[1:] {
		p := s.send(http.MethodGet, queue[0], nil).settled()
		require.Equal(s.t, http.StatusOK, p.status, "%s: %s", queue[0], p.text)
		pages = append(pages, p)
		for _, link := range addresses.FindAllStringSubmatch(p.html, -1) {
			address, _, _ := strings.Cut(p.resolve(link[1]), "#")
			require.True(s.t, strings.HasPrefix(address, s.home), "%s leaves the mount point", address)
			if kind, _, _ := strings.Cut(strings.ReplaceAll(address, "%20x=", ""), "="); !seen[kind] {
				seen[kind] = true
				queue = append(queue, address)
			}
		}
	}
	return pages
}

func TestFollowingEveryLinkChangesNothingAndShowsTextAsText(t *testing.T) {
	s := newSite(t)
	hostile := letter(markup, markup)
	hostile.Delivery.Body = []byte(markup)
	hostile.Delivery.RoutingKey = markup
	s.bury(markup, hostile)
	publisher := s.publisher()
	require.NoError(t, publisher.Publish("orders", keyed(time.Hour, schedule.Latest(markup))))

	var all strings.Builder
	for _, p := range s.crawl() {
		assert.Contains(t, p.header.Get("Content-Security-Policy"), "default-src 'none'; script-src 'self'; style-src 'self';")
		assert.Equal(t, "nosniff", p.header.Get("X-Content-Type-Options"))
		if p.header.Get("Content-Disposition") == "" {
			assert.Empty(t, unsafeMarkup.FindString(p.html), p.url)
			assert.NotContains(t, p.text, "\u202e", p.url)
			all.WriteString(p.text)
		}
	}
	for _, seen := range []string{`<b x='1'>"&\u202e`, "Purge 1 dead letter", "Requeue 1 dead letter", "Cancel 1 message?"} {
		assert.Contains(t, all.String(), seen)
	}
	assert.Equal(t, []string{markup}, s.stored(markup))
	_, err := publisher.Lookup(t.Context(), "orders", markup)
	assert.NoError(t, err)
}

func TestAChangeFromAnotherOriginIsRefused(t *testing.T) {
	s := newSite(t)
	s.bury("orders", letter("a", "why"))
	question := s.get("dead/orders/purge")
	for _, header := range [][]string{{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "http://other.example"}, {"Origin", "null"}} {
		assert.Equal(t, http.StatusForbidden, question.post(url.Values{}, header...).status, header)
	}
	assert.Equal(t, []string{"a"}, s.stored("orders"))
	assert.Contains(t, question.post(url.Values{}, "Sec-Fetch-Site", "same-origin").settled().text, "Purged 1 dead letter")
}

// behindProxy is the site as a proxy on plain HTTP serves it: the dashboard gets another Host than the browser sent.
func (s site) behindProxy(rewrite func(*httputil.ProxyRequest)) (_ site, origin string) {
	target, err := url.Parse(strings.TrimSuffix(s.home, mountPoint+"/"))
	require.NoError(s.t, err)
	proxy := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(target)
		rewrite(r)
	}})
	s.t.Cleanup(proxy.Close)
	s.home = proxy.URL + mountPoint + "/"
	return s, proxy.URL
}

func TestBehindAPlainHTTPProxyOurFormsWorkAndOthersDoNot(t *testing.T) {
	direct := newSite(t)
	s, origin := direct.behindProxy(func(*httputil.ProxyRequest) {})
	s.bury("orders", letter("a", "why"))
	question := s.get("dead/orders/purge")
	cookie, _, _ := strings.Cut(question.header.Get("Set-Cookie"), ";")

	forged := question
	forged.html = strings.Replace(question.html, `name="proof" value="`, `name="proof" value="0`, 1)
	assert.Equal(t, http.StatusForbidden, forged.post(url.Values{}, "Origin", "http://other.example", "Cookie", cookie).status)
	assert.Equal(t, http.StatusForbidden, question.post(url.Values{}, "Origin", origin, "Cookie", cookie+"0").status, "another visitor's form")
	assert.Equal(t, []string{"a"}, s.stored("orders"))
	assert.Contains(t, question.post(url.Values{}, "Origin", origin, "Cookie", cookie).settled().text, "Purged 1 dead letter")

	s, origin = direct.behindProxy((*httputil.ProxyRequest).SetXForwarded)
	s.bury("orders", letter("b", "why"))
	question = s.get("dead/orders/purge")
	assert.Equal(t, http.StatusForbidden, question.post(url.Values{}, "Origin", "http://other.example").status)
	assert.Contains(t, question.post(url.Values{}, "Origin", origin).settled().text, "Purged 1 dead letter", "X-Forwarded-Host needs no cookie")
}

func TestReadOnlyRemovesEveryAction(t *testing.T) {
	s := newSite(t, func(c *dashboard.Config) { c.ReadOnly = true })
	s.bury("orders", letter("a", "why"))
	require.NoError(t, s.publisher().Publish("orders", keyed(time.Hour, schedule.Latest("k"))))
	pages := s.crawl()
	assert.GreaterOrEqual(t, len(pages), 5)
	for _, p := range pages {
		assert.NotRegexp(t, `method="post"|/requeue|/purge|/export|/cancel|/move|/run\?|name="id"`, p.html, p.url)
	}
	for _, path := range []string{"dead/orders/requeue", "dead/orders/purge", "scheduled/cancel?topic=orders&key=k", "scheduled/run", "scheduled/move", "scheduled/cancel-many", "jobs/x/stop"} {
		assert.Equal(t, http.StatusForbidden, s.send(http.MethodPost, s.home+path, nil).status, path)
	}
	assert.Equal(t, http.StatusForbidden, s.get("dead/orders/export").status)
}

func offline(t *testing.T) *dashboard.Dashboard {
	address := fmt.Sprintf("://ops:s3cret@127.0.0.1:%d/", host.FreePort())
	pages, err := dashboard.New(dashboard.Config{Broker: admin.Config{Connection: amqp.ConnectionConfig{AmqpURI: "amqp" + address}, ManagementURL: "http" + address}})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, pages.Close()) })
	return pages
}

func TestWithNoBrokerEveryPageSaysSoAndShowsNoPassword(t *testing.T) {
	server := httptest.NewServer(offline(t))
	defer server.Close()
	s := site{t: t}
	for _, path := range []string{"/", "/dead", "/dead/orders", "/dead/orders/letters/x", "/dead/orders/purge", "/scheduled", "/scheduled/cancel?topic=t&key=k"} {
		p := s.send(http.MethodGet, server.URL+path, nil).shows("The broker is away")
		assert.Equal(t, http.StatusServiceUnavailable, p.status, path)
	}
	_, err := dashboard.New(dashboard.Config{Broker: admin.Config{Connection: amqp.ConnectionConfig{AmqpURI: "amqp://ops:s3cret/@host"}}})
	require.Error(t, err)
	assert.NotContains(t, err.Error(), "s3cret")
}

func TestItsAssetsAreFoundHoweverItIsMounted(t *testing.T) {
	for prefix, typed := range map[string]string{"": "/", "/ops": "/ops", "/ops/": "/ops/", "/a/b/": "/a/b/dead/x%2Fy/letters/z"} {
		server := httptest.NewServer(http.StripPrefix(prefix, offline(t)))
		s := site{t: t}
		p := s.send(http.MethodGet, server.URL+typed, nil)
		_, rest, _ := strings.Cut(p.html, `rel="stylesheet" href="`)
		address, _, _ := strings.Cut(rest, `"`)
		assert.Contains(t, s.send(http.MethodGet, p.resolve(address), nil).header.Get("Content-Type"), "text/css", typed)
		server.Close()
	}
}

func TestTheLibraryAndTheDashboardCompileNoPrometheus(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", ".", "..").Output()
	require.NoError(t, err)
	assert.Contains(t, string(out), "html/template")
	assert.NotRegexp(t, "prometheus|chromedp|cobra", string(out))
}

func TestTheLibraryCompilesNothingThatOnlyToolsNeed(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "..").Output()
	require.NoError(t, err)
	assert.Contains(t, string(out), "amqp091-go")
	assert.NotRegexp(t, "(?m)levenshtein|^golang.org/x/text", string(out))
}
