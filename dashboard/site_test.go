package dashboard_test

import (
	"fmt"
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/dashboard"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/internal/dev/host"
)

func TestMain(m *testing.M) { os.Exit(brokertest.Run(m)) }

const mountPoint = "/staff/millpond"

// site is a dashboard that a program has mounted under a path.
type site struct {
	*brokertest.Env
	t    *testing.T
	home string
}

func newSite(t *testing.T, changes ...func(*dashboard.Config)) site {
	t.Parallel()
	return site{Env: brokertest.Managed(t), t: t}.with(changes...)
}

// with starts another dashboard on the same vhost.
func (s site) with(changes ...func(*dashboard.Config)) site {
	config := dashboard.Config{Broker: admin.Config{Connection: amqp.ConnectionConfig{AmqpURI: s.URL}, ManagementURL: s.ManagementURL}}
	for _, change := range changes {
		change(&config)
	}
	pages, err := dashboard.New(config)
	require.NoError(s.t, err)
	server := httptest.NewServer(http.StripPrefix(mountPoint, pages))
	s.t.Cleanup(func() {
		server.Close()
		assert.NoError(s.t, pages.Close())
	})
	s.home = server.URL + mountPoint + "/"
	return s
}

func withoutAPI(c *dashboard.Config) {
	c.Broker.ManagementURL = fmt.Sprintf("http://ops:s3cret@127.0.0.1:%d", host.FreePort())
}

// page is an answer, as a reader sees it.
type page struct {
	site   site
	url    *url.URL
	status int
	header http.Header
	html   string
	text   string
}

var (
	tags       = regexp.MustCompile(`<[^>]*>`)
	addresses  = regexp.MustCompile(`<a [^>]*href="([^"]*)"[^>]*>(?s:(.*?))</a>`)
	postForm   = regexp.MustCompile(`method="post" action="([^"]*)"`)
	hidden     = regexp.MustCompile(`type="hidden" name="([^"]*)" value="([^"]*)"`)
	letterLink = regexp.MustCompile(`/letters/(\w+)[^"]*">([^<]*)`)
)

func textOf(markup string) string {
	return strings.Join(strings.Fields(html.UnescapeString(tags.ReplaceAllString(markup, " "))), " ")
}

func (s site) send(method, address string, form url.Values, headers ...string) page {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), method, address, strings.NewReader(form.Encode()))
	require.NoError(s.t, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(s.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(s.t, err)
	assert.NotContains(s.t, string(body), "s3cret")
	return page{site: s, url: response.Request.URL, status: response.StatusCode, header: response.Header, html: string(body), text: textOf(string(body))}
}

func (s site) get(path string) page { return s.send(http.MethodGet, s.home+path, nil).settled() }

func (p page) reload() page { return p.site.send(http.MethodGet, p.url.String(), nil) }

// settled asks again for as long as the page says that it is at work.
func (p page) settled() page {
	p.site.Eventually("the page settles", func() bool {
		busy := strings.Contains(p.html, `data-refresh="1"`)
		if busy {
			p = p.reload()
		}
		return !busy
	})
	return p
}

// shows asks again until the page has a text.
func (p page) shows(text string) page {
	p.site.t.Helper()
	for deadline := time.Now().Add(brokertest.Patience); !strings.Contains(p.text, text) && time.Now().Before(deadline); p = p.reload() {
		time.Sleep(200 * time.Millisecond)
	}
	require.Contains(p.site.t, p.text, text)
	return p
}

func (p page) resolve(attribute string) string {
	address, err := p.url.Parse(html.UnescapeString(attribute))
	require.NoError(p.site.t, err)
	return address.String()
}

// follow opens the first link whose text starts so.
func (p page) follow(text string) page {
	p.site.t.Helper()
	_, main, _ := strings.Cut(p.html, "<main")
	for _, link := range addresses.FindAllStringSubmatch(main, -1) {
		if strings.HasPrefix(textOf(link[2]), text) {
			return p.site.send(http.MethodGet, p.resolve(link[1]), nil).settled()
		}
	}
	require.FailNow(p.site.t, "no such link", "%q in %s", text, p.text)
	return page{}
}

// post sends the page's form, and does not wait for the work.
func (p page) post(form url.Values, headers ...string) page {
	p.site.t.Helper()
	action := postForm.FindStringSubmatch(p.html)
	require.NotNil(p.site.t, action, p.text)
	for _, field := range hidden.FindAllStringSubmatch(p.html, -1) {
		form.Set(field[1], field[2])
	}
	return p.site.send(http.MethodPost, p.resolve(action[1]), form, headers...)
}

func (p page) confirm() page { return p.post(url.Values{}).settled() }

// listed is the UUIDs and the IDs of the letters in the page's list.
func (p page) listed() (uuids, ids []string) {
	for _, link := range letterLink.FindAllStringSubmatch(p.html, -1) {
		ids = append(ids, link[1])
		uuids = append(uuids, html.UnescapeString(link[2]))
	}
	return uuids, ids
}

func (p page) uuids() []string {
	uuids, _ := p.listed()
	return uuids
}

func (s site) declare(queue string, arguments ...amqp091.Table) {
	_, err := s.Channel().QueueDeclare(queue, true, false, false, false, append(arguments, amqp091.Table{"x-queue-type": "quorum"})[0])
	require.NoError(s.t, err)
}

func (s site) store() *millpond.DeadLetters {
	store, err := millpond.NewDeadLetters(millpond.NewQueueConfig(s.URL), nil)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = store.Close() })
	return store
}

// bury declares the queue, and gives it dead letters.
func (s site) bury(queue string, letters ...millpond.DeadLetter) {
	s.declare(queue)
	require.NoError(s.t, s.store().Add(s.t.Context(), queue, letters...))
}

// stored is the UUIDs of a queue's dead letters, as another reader finds them.
func (s site) stored(queue string) (uuids []string) {
	for letter, err := range s.store().List(s.t.Context(), queue, millpond.DeadLetterFilter{}) {
		require.NoError(s.t, err)
		uuids = append(uuids, letter.UUID())
	}
	return uuids
}

func letter(uuid, reason string) millpond.DeadLetter {
	return millpond.DeadLetter{
		Cause: millpond.CauseFailed, Reason: reason, Attempts: 3, At: time.Now(),
		Delivery: amqp091.Delivery{Headers: amqp091.Table{"_watermill_message_uuid": uuid}, Body: []byte("body of " + uuid)},
	}
}

func many(n int) (letters []millpond.DeadLetter, uuids []string) {
	for i := range n {
		uuids = append(uuids, fmt.Sprintf("m%05d", i))
		letters = append(letters, letter(uuids[i], fmt.Sprintf("order %d: timeout", i)))
	}
	return letters, uuids
}
