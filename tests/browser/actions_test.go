package browser_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/schedule"
)

const (
	listedUUIDs = `[...document.querySelectorAll("tbody a")].map((a) => a.innerText)`
	tickedUUIDs = `[...document.querySelectorAll("tbody tr:has(:checked) a")].map((a) => a.innerText)`
)

func (v visitor) tick(rows ...int) {
	for _, row := range rows {
		v.click(fmt.Sprintf("tbody tr:nth-child(%d) input", row))
	}
}

// anotherTab is a second operator.
func (v visitor) anotherTab() visitor {
	ctx, closeTab := chromedp.NewContext(v.ctx)
	v.t.Cleanup(closeTab)
	require.NoError(v.t, chromedp.Run(ctx))
	return visitor{t: v.t, ctx: ctx}
}

// behindProxy returns an address that leads to home, and passes each answer to onAnswer first.
func behindProxy(t *testing.T, home string, onAnswer func(*http.Response)) string {
	target, err := url.Parse(home)
	require.NoError(t, err)
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: target.Scheme, Host: target.Host}) },
		ModifyResponse: func(response *http.Response) error {
			onAnswer(response)
			return nil
		},
	})
	t.Cleanup(proxy.Close)
	return proxy.URL + target.Path
}

// doubleClick sends a form twice. The second click comes when the dashboard has
// answered the first, and the browser does not have that answer.
func (v visitor) doubleClick(home, path, question string) {
	var posts atomic.Int32
	firstAnswered := make(chan struct{})
	held := behindProxy(v.t, home, func(response *http.Response) {
		request := response.Request
		switch {
		case request.URL.RawQuery == "first-answered":
			select {
			case <-firstAnswered:
			case <-request.Context().Done():
			}
		case request.Method == http.MethodPost && posts.Add(1) == 1:
			close(firstAnswered)
			<-request.Context().Done()
		}
	})
	v.open(held+path, question)
	// While a navigation is pending the driver cannot reach the page, so the page clicks by itself.
	evaluate[bool](v, `(button => {
		fetch(document.querySelector(".brand img").src.split("?")[0] + "?first-answered").then(() => button.click());
		setTimeout(() => button.click());
		return true;
	})(document.querySelector("form[method=post] button"))`)
	require.True(v.t, brokertest.Within(brokertest.Patience, func() bool { return posts.Load() == 2 }))
}

func TestBackTicksTheSameLettersThoughOthersHaveGone(t *testing.T) {
	v := newVisitor(t)
	env := brokertest.Managed(t)
	bury(t, env, "payments", failures(8)...)
	home, _ := mount(t, configOf(env))
	v.open(home+"dead/payments", "1 to 8")
	uuids := evaluate[[]string](v, listedUUIDs)
	v.tick(4, 5)
	v.click("button[formaction$=purge]")
	v.sees("Purge 2 dead letters")

	store, err := millpond.NewDeadLetters(millpond.NewQueueConfig(env.URL), nil)
	require.NoError(t, err)
	defer store.Close()
	_, err = store.Requeue(t.Context(), "payments", millpond.RequeueParams{Filter: millpond.DeadLetterFilter{UUIDs: uuids[:2]}})
	require.NoError(t, err)

	evaluate[bool](v, "setTimeout(() => history.back()), true")
	v.sees("2 selected")
	assert.Equal(t, uuids[3:5], evaluate[[]string](v, tickedUUIDs))
	v.click("button[formaction$=purge]")
	v.sees("Purge 2 dead letters")
	v.sees(uuids[3])
	v.sees(uuids[4])
	v.click("form button")
	v.sees("Purged 2 dead letters")
	v.open(home+"dead/payments", "1 to 4")
	assert.Equal(t, []string{uuids[2], uuids[5], uuids[6], uuids[7]}, evaluate[[]string](v, listedUUIDs))
}

func TestADoubleClickShowsTheFirstClicksResult(t *testing.T) {
	v := newVisitor(t)
	env := brokertest.Managed(t)
	home, _ := mount(t, configOf(env))
	for action, did := range map[string]string{"purge": "Purged", "requeue": "Requeued"} {
		bury(t, env, "payments", failures(3)...)
		v.doubleClick(home, "dead/payments/"+action, "3 dead letters of payments?")
		v.sees(did + " 3 dead letters of payments")
	}
	env.AwaitReady("payments", 3)

	msg := delayed(time.Hour)
	schedule.Message(msg, schedule.Latest("order-1"))
	require.NoError(t, newPublisher(t, env).Publish("timeouts", msg))
	v.open(home+"scheduled?topic=timeouts", "order-1")
	v.doubleClick(home, strings.TrimPrefix(evaluate[string](v, `document.querySelector("tbody .action a").href`), home), "Cancel 1 message?")
	v.sees("Cancelled order-1")
}

func TestASecondOperatorIsToldOfAPacedRequeueAndSeesItsBannerClear(t *testing.T) {
	first := newVisitor(t)
	env := brokertest.Managed(t)
	bury(t, env, "payments", failures(20)...)
	home, _ := mount(t, configOf(env))
	first.open(home+"dead/payments/requeue", "Requeue 20 dead letters")
	first.do(chromedp.SetValue("select", "6 h", chromedp.ByQuery))
	first.click("form button")
	first.sees("Requeuing: 1 of 20")
	first.inspect("paced")

	second := first.anotherTab()
	second.open(home+"dead/payments/requeue", "Requeuing 20 dead letters of payments over 6 h, 1 so far")
	second.click("form button")
	second.sees("Another action is at work on some of these letters")
	second.inspect("overlap")
	second.open(home+"dead/payments", "1 so far")
	second.tick(1)

	first.click("form button")
	first.sees("Requeued 1 of 20 dead letters")
	second.do(page.BringToFront())
	env.Eventually("the banner clears", func() bool {
		return !strings.Contains(evaluate[string](second, "document.body.innerText"), "Requeuing")
	})
	second.sees("1 selected")
	env.AwaitReady("payments.dead", 19)
}

func TestAnActionWorksBehindAPlainHTTPProxy(t *testing.T) {
	v := newVisitor(t)
	env := brokertest.Managed(t)
	bury(t, env, "payments", failures(2)...)
	home, _ := mount(t, configOf(env))
	proxied := behindProxy(t, home, func(response *http.Response) { assert.Empty(t, response.Request.Header.Get("Sec-Fetch-Site")) })
	v.open(strings.Replace(proxied, "127.0.0.1", insecureHost, 1)+"dead/payments/purge", "Purge 2 dead letters")
	v.click("form button")
	v.sees("Purged 2 dead letters")
}

func TestRoutingKeysBreakBetweenWordsAndASelectionsButtonsStayInView(t *testing.T) {
	v := newVisitor(t)
	env := brokertest.Managed(t)
	letters := failures(50)
	letters[0].Delivery.RoutingKey = "tenant.northwind_traders.subscription.renewal.authorisation.declined"
	bury(t, env, "payments", letters...)
	home, _ := mount(t, configOf(env))
	v.open(home+"dead/payments", "Routing keys")
	assert.Empty(t, evaluate[[]string](v, `[...document.querySelectorAll(":has(> wbr)")].flatMap((e) => [...e.childNodes]).filter((word) => {
		const range = document.createRange();
		range.selectNode(word);
		return range.getClientRects().length > 1 && !word.data?.includes("-");
	}).map((word) => word.textContent)`))
	assert.Greater(t, evaluate[int](v, `document.querySelectorAll("tbody tr:first-child wbr").length`), 5)

	v.tick(50)
	assert.Greater(t, evaluate[float64](v, "scrollY"), 1000.0)
	assert.InDelta(t, 30, evaluate[float64](v, `document.querySelector("button[formaction$=purge]").getBoundingClientRect().top`), 30)
}
