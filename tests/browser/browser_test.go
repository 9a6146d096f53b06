// Package browser_test drives the dashboard in Chromium. It is a module of its
// own, so that the library's users do not depend on a browser driver.
package browser_test

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/dashboard"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

var shots = flag.String("shots", "", "save a screenshot of every page in this folder")

// insecureHost is a name that the browser maps to 127.0.0.1, and does not trust as it does localhost.
const insecureHost = "dashboard.test"

func TestMain(m *testing.M) { os.Exit(brokertest.Run(m)) }

func findBrowser(t *testing.T) string {
	for _, name := range []string{os.Getenv("MILLPOND_TEST_BROWSER"), "chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	const missing = "no browser: install Chromium, or name one in MILLPOND_TEST_BROWSER"
	if os.Getenv("CI") != "" {
		t.Fatal(missing)
	}
	t.Skip(missing)
	return ""
}

// visitor is a browser. It fails the test if a page throws, breaks the content
// policy, or fetches from anywhere else.
type visitor struct {
	t   *testing.T
	ctx context.Context
}

func newVisitor(t *testing.T) visitor {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(findBrowser(t)), chromedp.DisableGPU,
		chromedp.WSURLReadTimeout(brokertest.Patience), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("lang", "en-GB"),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP "+insecureHost+" 127.0.0.1"))
	allocator, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)
	// The driver logs each event that is newer than it is.
	ctx, closeTab := chromedp.NewContext(allocator, chromedp.WithErrorf(func(string, ...any) {}))
	t.Cleanup(closeTab)
	require.NoError(t, chromedp.Run(ctx))

	var (
		mu     sync.Mutex
		faults []string
	)
	chromedp.ListenTarget(ctx, func(event any) {
		mu.Lock()
		defer mu.Unlock()
		switch e := event.(type) {
		case *runtime.EventExceptionThrown:
			faults = append(faults, e.ExceptionDetails.Error())
		case *log.EventEntryAdded:
			if e.Entry.Source == log.SourceSecurity {
				faults = append(faults, e.Entry.Text)
			}
		case *network.EventRequestWillBeSent:
			if !strings.HasPrefix(e.Request.URL, "http://127.0.0.1:") && !strings.HasPrefix(e.Request.URL, "http://"+insecureHost+":") {
				faults = append(faults, "fetched "+e.Request.URL)
			}
		}
	})
	t.Cleanup(func() {
		mu.Lock()
		defer mu.Unlock()
		assert.Empty(t, faults)
	})
	v := visitor{t: t, ctx: ctx}
	v.do(chromedp.EmulateViewport(1280, 800), emulation.SetTimezoneOverride("Asia/Tokyo"), emulation.SetLocaleOverride().WithLocale("en-GB"))
	return v
}

func (v visitor) do(actions ...chromedp.Action) {
	v.t.Helper()
	ctx, cancel := context.WithTimeout(v.ctx, brokertest.Patience)
	defer cancel()
	require.NoError(v.t, chromedp.Run(ctx, actions...))
}

func evaluate[T any](v visitor, expression string) (result T) {
	v.t.Helper()
	v.do(chromedp.Evaluate(expression, &result))
	return result
}

// sees waits until the page has loaded and shows a text.
func (v visitor) sees(text string) {
	v.t.Helper()
	var shown string
	for deadline := time.Now().Add(brokertest.Patience); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		// This fails while one page gives way to the next.
		_ = chromedp.Run(v.ctx, chromedp.Evaluate(`document.readyState == "complete" ? document.body.innerText : ""`, &shown))
		if strings.Contains(shown, text) {
			return
		}
	}
	require.Contains(v.t, shown, text)
}

func (v visitor) open(address, text string) {
	v.t.Helper()
	v.do(chromedp.Navigate(address))
	v.sees(text)
}

// click uses the mouse, on the first element that matches.
func (v visitor) click(selector string) {
	v.t.Helper()
	at := evaluate[[2]float64](v, fmt.Sprintf(`(element => {
		element.scrollIntoView({block: "nearest"});
		const box = element.getClientRects()[0];
		return [box.x + box.width / 2, box.y + box.height / 2];
	})(document.querySelector(%q))`, selector))
	v.do(chromedp.MouseClickXY(at[0], at[1]))
}

// mount serves a dashboard under a path, as a program would, and returns its address.
func mount(t *testing.T, config dashboard.Config) (string, *httptest.Server) {
	pages, err := dashboard.New(config)
	require.NoError(t, err)
	mux := http.NewServeMux()
	mux.Handle("/staff/millpond/", http.StripPrefix("/staff/millpond", pages))
	server := httptest.NewServer(mux)
	t.Cleanup(func() {
		server.Close()
		_ = pages.Close()
	})
	return server.URL + "/staff/millpond/", server
}

func configOf(env *brokertest.Env) dashboard.Config {
	return dashboard.Config{Broker: admin.Config{Connection: amqp.ConnectionConfig{AmqpURI: env.URL}, ManagementURL: env.ManagementURL}}
}
