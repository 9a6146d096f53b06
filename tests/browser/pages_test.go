package browser_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/internal/dev/host"
	"github.com/millpond-go/millpond/schedule"
)

// leastContrast finds the text that stands out least from what is behind it, as WCAG measures that.
const leastContrast = `(() => {
	const light = (colour) => colour.match(/[\d.]+/g).slice(0, 3).map((c) => c / 255)
		.map((c) => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4)
		.reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
	const behind = (e) => (c => c.startsWith("rgba") ? behind(e.parentElement) : c)(getComputedStyle(e).backgroundColor);
	return Math.min(...[...document.querySelectorAll("body *")]
		.filter((e) => [...e.childNodes].some((n) => n.nodeType == Node.TEXT_NODE && n.data.trim()))
		.map((e) => light(getComputedStyle(e).color) / light(behind(e)))
		.map((ratio) => Math.max(ratio, 1 / ratio)));
})()`

// hideMachine puts examples in place of this machine's names, for a screenshot that may go into the docs.
const hideMachine = `(() => {
	document.querySelector(".where .mono").textContent = "rabbit.example:5672/shop";
	for (const e of document.querySelectorAll("#dispatchers .small")) {
		if (e.textContent.includes(", process ")) e.textContent = "app-1, process 7";
	}
	return true;
})()`

// inspect looks at the page in light, in dark, and on a phone.
func (v visitor) inspect(name string) {
	v.t.Helper()
	for _, look := range []struct {
		name, scheme string
		width        int64
	}{{"phone", "light", 375}, {"dark", "dark", 1280}, {"light", "light", 1280}} {
		v.do(chromedp.EmulateViewport(look.width, 800),
			emulation.SetEmulatedMedia().WithFeatures([]*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: look.scheme}}))
		what := name + "-" + look.name
		assert.LessOrEqual(v.t, evaluate[int64](v, "document.documentElement.scrollWidth"), look.width, "%s scrolls sideways", what)
		assert.GreaterOrEqual(v.t, evaluate[float64](v, leastContrast), 4.5, what)
		assert.Equal(v.t, look.scheme == "dark", evaluate[bool](v, `getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] < 99`), what)
		if *shots != "" {
			var png []byte
			evaluate[bool](v, hideMachine)
			v.do(chromedp.EmulateViewport(look.width, min(evaluate[int64](v, "document.body.scrollHeight"), look.width/3+1100)), chromedp.CaptureScreenshot(&png))
			require.NoError(v.t, os.WriteFile(filepath.Join(*shots, what+".png"), png, 0o644))
		}
	}
	assert.Empty(v.t, evaluate[[]string](v, `[...document.querySelectorAll("input:not([type=hidden]), select")]
		.filter((e) => !e.labels.length && !e.ariaLabel).map((e) => e.outerHTML)`), "%s has controls with no name", name)
}

func TestEveryPageIsLegibleInLightInDarkAndOnAPhone(t *testing.T) {
	v := newVisitor(t)
	env := brokertest.Managed(t)
	home, _ := mount(t, configOf(env))
	v.open(home, "RabbitMQ ")
	v.inspect("empty-overview")
	v.open(home+"dead", "No dead letters")
	v.inspect("empty-queues")
	v.open(home+"scheduled", "Nothing is scheduled")
	v.inspect("empty-scheduled")

	openShop(t, env)
	home, _ = mount(t, configOf(env))
	v.open(home, "184 keys")
	v.sees("No problems found")
	v.sees("52 waiting") // The three that are out do not wait.
	v.inspect("overview")
	assert.GreaterOrEqual(t, evaluate[int](v, `[...document.querySelectorAll(".chart rect")].filter((bar) => bar.getBBox().width > 20).length`), 7)
	v.open(home+"dead", "payments")
	v.inspect("queues")
	v.open(home+"dead/payments", "1 to 50 of 412")
	v.inspect("letters")
	v.click("tbody a")
	v.sees("KETTLE-2L")
	v.inspect("letter")
	v.open(home+"dead/payments?cause=undecodable", "1 of 412")
	v.click("tbody a")
	v.sees("1f 8b 08")
	v.inspect("binary")
	v.open(home+"dead/payments?routing-key=tenant.7.%23&reason=refused", "of 412")
	v.click("summary")
	v.inspect("filter")
	v.click("a[href*=requeue]")
	v.sees("Pace")
	v.inspect("ask")
	v.click("form button")
	v.sees("Requeued")
	v.inspect("job")
	v.open(home+"scheduled", "of 189, soonest first")
	v.inspect("scheduled")
	v.click("tbody a")
	v.sees("the one that runs next")
	v.inspect("line")
	v.open(home+"scheduled?search=SALES", "nightly-sales")
	v.click("tbody a")
	v.sees("Run now")
	v.inspect("key")
	v.click("a[href*=move]")
	v.sees("Move 1 recurring schedule?")
	assert.Equal(t, "Asia/Tokyo", evaluate[string](v, `document.querySelector("input[name=zone]").value`))
	v.inspect("move")
	v.open(home+"scheduled?search=order-5710", "Cancel all 10 found")
	v.click("tbody input")
	v.sees("1 selected")
	v.inspect("found")
	v.click("#pending button")
	v.sees("Cancel 1 key?")
	v.inspect("cancel")
	v.open(home+"dead/paymnets", "Did you mean payments?")
	v.inspect("mistyped")

	config := configOf(env)
	config.Broker.ManagementURL = fmt.Sprintf("http://127.0.0.1:%d", host.FreePort())
	home, _ = mount(t, config)
	v.open(home, "RabbitMQ ")
	v.sees("The management API is away")
	v.inspect("no-management")
	config.Broker.Connection.AmqpURI = fmt.Sprintf("amqp://127.0.0.1:%d", host.FreePort())
	home, _ = mount(t, config)
	v.open(home, "The broker is away")
	v.inspect("no-broker")
}

// tabTo presses Tab until the focus is on a control with this text, and checks that the focus shows.
func (v visitor) tabTo(text string) {
	v.t.Helper()
	for range 60 {
		v.do(chromedp.KeyEvent(kb.Tab))
		if strings.HasPrefix(evaluate[string](v, `(e => e == document.body ? "" : e.ariaLabel ?? e.innerText.trim())(document.activeElement)`), text) {
			assert.Equal(v.t, "solid", evaluate[string](v, "getComputedStyle(document.activeElement).outlineStyle"))
			return
		}
	}
	v.t.Fatalf("Tab does not reach %q", text)
}

func TestALetterIsRequeuedByKeyboardAloneWithOrWithoutJavaScript(t *testing.T) {
	v := newVisitor(t)
	env := brokertest.Managed(t)
	bury(t, env, "payments", failures(3)...)
	home, _ := mount(t, configOf(env))
	for done, withoutScripts := range []bool{false, true} {
		v.do(emulation.SetScriptExecutionDisabled(withoutScripts))
		v.open(home+"dead/payments", "oldest first")
		assert.Equal(t, withoutScripts, evaluate[bool](v, `document.getElementById("select-all").hidden`))
		v.tabTo("Skip to the content")
		v.do(chromedp.KeyEvent(kb.Enter))
		v.tabTo("Select " + evaluate[string](v, `document.querySelector("tbody a").innerText`))
		v.do(chromedp.KeyEvent(" "), chromedp.KeyEvent(kb.Enter))
		v.sees("Requeue 1 dead letter of payments?")
		v.tabTo("Requeue 1 dead letter")
		v.do(chromedp.KeyEvent(kb.Enter))
		v.sees("Requeued 1 dead letter of payments")
		env.AwaitReady("payments", done+1)
	}
}

func TestSelectAllTicksThePageAndPurgeSaysHowMany(t *testing.T) {
	v := newVisitor(t)
	env := brokertest.Managed(t)
	letters := failures(53)
	letters[0].Reason = `<img src=x onerror="document.title='ran'"><script>document.title='ran'</script>`
	bury(t, env, "payments", letters...)
	home, _ := mount(t, configOf(env))
	v.open(home+"dead/payments", letters[0].Reason)
	assert.Equal(t, "Dead letters of payments · millpond", evaluate[string](v, "document.title"))
	v.sees("0 selected")
	v.click("#select-all")
	v.sees("50 selected")
	v.click("button[formaction$=purge]")
	v.sees("Purge 50 dead letters of payments?")
	v.click("form button")
	v.sees("Purged 50 dead letters of payments")
	env.AwaitReady("payments.dead", 3)
}

func TestTheOverviewRefreshesInPlaceAndSaysWhenItCannot(t *testing.T) {
	v := newVisitor(t)
	env := brokertest.Managed(t)
	home, server := mount(t, configOf(env))
	v.open(home, "No dead letters")
	v.tabTo("All queues")
	evaluate[bool](v, "window.sameDocument = true")
	bury(t, env, "payments", failures(2)...)
	v.sees("payments")
	assert.True(t, evaluate[bool](v, "window.sameDocument === true"))
	assert.Equal(t, "All queues", evaluate[string](v, "document.activeElement.innerText"))

	server.Close()
	v.sees("The dashboard does not answer")
}

func TestADueTimeIsShownInTheReadersZoneAndAsTimeLeft(t *testing.T) {
	v := newVisitor(t)
	env := brokertest.Managed(t)
	publisher := newPublisher(t, env)
	msg := delayed(12*time.Minute + 29*time.Second)
	schedule.Message(msg, schedule.Latest("order-123"))
	require.NoError(t, publisher.Publish("orders.timeout", msg))
	entry, err := publisher.Lookup(t.Context(), "orders.timeout", "order-123")
	require.NoError(t, err)

	home, _ := mount(t, configOf(env))
	v.open(home+"scheduled", "in 12 min")
	v.sees(entry.Due.In(time.FixedZone("Tokyo", 9*60*60)).Format("2006, 15:04:05"))
}
