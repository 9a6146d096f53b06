package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

// server is a running `millpond serve`.
type server struct {
	*process
	t   *testing.T
	url string
}

func (u user) serve(args ...string) server {
	p := u.command(append([]string{"serve", "--listen", "127.0.0.1:0"}, args...)...)
	require.NoError(u.t, p.Start())
	s := server{process: p, t: u.t}
	require.Eventually(u.t, func() bool {
		s.url = regexp.MustCompile(`http://[\d.:]+`).FindString(p.out.String())
		return s.url != ""
	}, brokertest.Patience, 20*time.Millisecond, "%s", &p.err)
	u.t.Cleanup(func() {
		_ = p.Wait() // The test's context has ended it.
		assert.NotContains(u.t, p.out.String()+p.err.String(), "s3cret")
	})
	return s
}

func (s server) get(path string, changes ...func(*http.Request)) (status int, body string) {
	request, err := http.NewRequestWithContext(s.t.Context(), http.MethodGet, s.url+path, nil)
	require.NoError(s.t, err)
	for _, change := range changes {
		change(request)
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(s.t, err)
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	require.NoError(s.t, err)
	assert.NotContains(s.t, string(content), "s3cret")
	return response.StatusCode, string(content)
}

func (s server) metrics() string {
	_, body := s.get("/metrics")
	return body
}

func TestServeAnswersOnlyToLoopbackNamesAndStopsCleanly(t *testing.T) {
	s := offline(t).serve()
	for name, want := range map[string]int{
		"localhost:8672": 200, "LOCALHOST": 200, "127.0.0.1": 200, "[::1]:80": 200,
		"rebound.example": 403, "localhost.example:8672": 403, "127.0.0.1.example": 403, "192.0.2.1": 403,
	} {
		for _, path := range []string{"/assets/page.css", "/metrics"} {
			status, _ := s.get(path, func(r *http.Request) { r.Host = name })
			assert.Equal(t, want, status, name)
		}
	}
	assert.Contains(t, s.metrics(), `millpond_up{api="amqp"} 0`)
	assert.NotContains(t, s.metrics(), "millpond_parked_messages")
	assert.Equal(t, 0, s.interrupt(t))
}

func TestServeRefusesAnOpenAddressWithNoPassword(t *testing.T) {
	u := offline(t)
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0"} {
		assert.Contains(t, u.exits(exitUsage, "serve", "--listen", address), "needs a password")
	}
	assert.Contains(t, u.exits(exitUsage, "serve", "--listen", ""), "HOST:PORT")
	assert.Contains(t, u.exits(exitUsage, "serve", "--listen", ":0", "--password-file", os.DevNull), "must hold the password")
	assert.Contains(t, u.exits(exitFailed, "serve", "--listen", u.serve().url), "--listen chooses another")
	for _, address := range []string{defaultListen, "8672"} {
		d, err := newAccess(address, "")
		require.NoError(t, err)
		assert.True(t, d.isLoopback(), address)
	}
}

func TestThePasswordGuardsPagesAndMetrics(t *testing.T) {
	u := offline(t)
	file := filepath.Join(t.TempDir(), "password")
	require.NoError(t, os.WriteFile(file, []byte("\ufeffs3cret:ü\r\n"), 0o600))
	s := u.serve("--password-file", file)
	for password, want := range map[string]int{"s3cret:ü": 200, "s3cret": 401, "": 401} {
		for _, path := range []string{"/assets/page.css", "/metrics"} {
			status, _ := s.get(path, func(r *http.Request) { r.SetBasicAuth("anyone", password) })
			assert.Equal(t, want, status, password)
		}
	}
}

func TestAnOpenAddressTakesAnyHostNameWithThePassword(t *testing.T) {
	t.Setenv(passwordVariable, "s3cret")
	d, err := newAccess(":8672", "")
	require.NoError(t, err)
	answer := func(password string) int {
		request := httptest.NewRequest(http.MethodGet, "http://ops.example/", nil)
		request.SetBasicAuth("", password)
		response := httptest.NewRecorder()
		d.guard(http.NotFoundHandler()).ServeHTTP(response, request)
		return response.Code
	}
	assert.Equal(t, http.StatusNotFound, answer("s3cret"))
	assert.Equal(t, http.StatusUnauthorized, answer("other"))
}

func TestServeShowsDeadLettersAndCountsThem(t *testing.T) {
	u := online(t)
	u.bury("orders", letter("first", "no stock"))
	s := u.serve("--read-only")
	u.Eventually("the page", func() bool {
		_, page := s.get("/dead/orders")
		return strings.Contains(page, "no stock") && !strings.Contains(page, "Purge")
	})
	u.Eventually("the gauge", func() bool { return strings.Contains(s.metrics(), `millpond_dead_letters{queue="orders"} 1`) })
	assert.Contains(t, s.metrics(), `millpond_held_messages{destination="the next hop"} 0`)

	partial := u.withoutAPI().serve("orders").metrics()
	assert.Contains(t, partial, `millpond_up{api="management"} 0`)
	assert.Contains(t, partial, `millpond_dead_letters{queue="orders"} 1`)
	assert.NotRegexp(t, `millpond_held_messages|place="lanes"`, partial, "unknown is not zero")
}

func TestAPasswordFileLetsInHoweverItWasSavedOrIsRefusedAtTheStart(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "password")
	for _, saved := range []string{"caf\u00e9", "cafe\u0301\n", "\xff\xfec\x00a\x00f\x00\xe9\x00\r\x00\n\x00"} {
		require.NoError(t, os.WriteFile(file, []byte(saved), 0o600))
		d, err := newAccess(defaultListen, file)
		require.NoError(t, err)
		for typed, want := range map[string]bool{"caf\u00e9": true, "cafe\u0301": true, "cafe": false} {
			request := httptest.NewRequest(http.MethodGet, "/", nil)
			request.SetBasicAuth("", typed)
			assert.Equal(t, want, d.admits(request), "saved %q, typed %q", saved, typed)
		}
	}
	for _, saved := range []string{"caf\xe9", "\ufeffcaf\xe9", "c\x00a\x00"} {
		require.NoError(t, os.WriteFile(file, []byte(saved), 0o600))
		_, err := newAccess(defaultListen, file)
		assert.ErrorContains(t, err, "one line of UTF-8", "%q", saved)
	}
}

func TestAHangingManagementAPIIsNotTakenForASilentBroker(t *testing.T) {
	u := online(t)
	api := brokertest.NewProxy(t, u.management)
	defer api.Stall()()
	u.management = api.URL
	s := u.serve("--no-upkeep")
	u.Eventually("the gauges", func() bool {
		return strings.Contains(s.metrics(), "millpond_up{api=\"amqp\"} 1\nmillpond_up{api=\"management\"} 0")
	})
}
