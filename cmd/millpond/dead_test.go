package main

import (
	"bufio"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/dev/broker"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/internal/wire"
)

func (u user) listed(args ...string) (uuids []string) {
	for _, l := range ask[[]letterView](u, append([]string{"dead", "list"}, args...)...) {
		uuids = append(uuids, l.UUID)
	}
	return uuids
}

func TestDeadLettersAreListedFilteredGroupedAndShown(t *testing.T) {
	u := online(t)
	old := letter("a", "no stock")
	old.At = time.Now().Add(-72 * time.Hour)
	u.bury("orders", old, letter("b", "Timeout"), letter("c", "Timeout"))

	assert.Equal(t, []string{"a", "b", "c"}, u.listed("orders"))
	assert.Equal(t, []string{"b"}, u.listed("orders.dead", "--reason", "timeout", "--limit", "1"))
	assert.Equal(t, []string{"a"}, u.listed("orders", "--older-than", "2d"))
	assert.Equal(t, []string{"c", "b"}, u.listed("orders", "--newest-first", "--limit", "2", "--newer-than", "10 minutes"))
	assert.Empty(t, u.listed("orders", "--cause", "expired"))
	assert.Regexp(t, `(?s)2 .* Timeout.*1 .* no stock`, u.ok("dead", "list", "orders", "--by-reason"))
	assert.Contains(t, u.ok("dead", "show", "orders", "c"), "body of c")
	assert.Contains(t, u.exits(exitFailed, "dead", "show", "orders", "z"), "no such dead letter")
	assert.Contains(t, u.exits(exitFailed, "dead", "list", "ordres"), "missing")
	assert.Equal(t, []admin.DeadCount{{Queue: "orders", Count: 3}}, ask[admin.Status](u, "status").DeadLetters)
}

func TestRequeueAndPurgeTouchOnlyWhatWasAgreed(t *testing.T) {
	u := online(t)
	u.bury("orders", letter("a", "x"), letter("b", "y"), letter("c", "y"), letter("d", "z"))

	assert.Contains(t, u.ok("dead", "requeue", "orders", "--all", "--dry-run"), "Would requeue 4 ")
	assert.Contains(t, u.ok("dead", "purge", "orders", "--reason", "y", "--dry-run", "--yes"), "Would purge 2 ")
	assert.Contains(t, u.exits(exitFailed, "dead", "purge", "orders", "--all"), "--yes")
	assert.Contains(t, u.typing("n\n").exits(exitFailed, "dead", "purge", "orders", "--all"), "Delete 4 dead letters of orders (a, b, c, d) for good?")
	require.Equal(t, []string{"a", "b", "c", "d"}, u.listed("orders"))

	assert.Contains(t, u.typing("y\n").ok("dead", "purge", "orders", "--uuid", "a"), "Purged 1 dead letter of")
	assert.Contains(t, u.ok("dead", "requeue", "orders", "--reason", "y", "--pace", "200ms"), "Requeued 2 ")
	u.AwaitReady("orders", 2)
	assert.Equal(t, tally{Queue: "orders", Action: "purge", Count: 1}, ask[tally](u, "dead", "purge", "orders", "--all", "--yes"))
	u.AwaitReady("orders.dead", 0)
}

func TestAPurgeSparesLettersThatCameWhileItAsked(t *testing.T) {
	u := online(t)
	u.bury("orders", letter("a", "x"), letter("b", "x"))
	asking := u.command("dead", "purge", "orders", "--all")
	asking.Stdin = nil
	keyboard, err := asking.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, asking.Start())
	u.Eventually("the question", func() bool { return strings.Contains(asking.err.String(), "[y/N]") })

	u.ok("dead", "requeue", "orders", "a")
	require.NoError(t, u.store().Add(t.Context(), "orders", letter("c", "x")))
	_, err = fmt.Fprintln(keyboard, "y")
	require.NoError(t, err)
	require.NoError(t, asking.Wait())
	assert.Contains(t, asking.out.String(), "Purged 1 ")
	assert.Equal(t, []string{"c"}, u.listed("orders"))
}

func TestMessageTextCannotSteerATerminal(t *testing.T) {
	u := online(t)
	const hostile = "größe\x1b[2J\x07\r\u009b31m\x7f\u202e"
	l := letter(hostile, hostile)
	l.Delivery.Headers[hostile] = "\x9b"
	const queue = "q\x1b[31m"
	u.bury(queue, l)
	for _, args := range [][]string{
		{"status"}, {"dead", "list", queue}, {"dead", "list", queue, "--by-reason"}, {"dead", "show", queue}, {"dead", "export", queue},
	} {
		for _, format := range []string{"--json=false", "--json"} {
			out := u.ok(append(args, format)...)
			assert.False(t, strings.ContainsAny(out, "\x1b\x07\r\u009b\x7f\u202e"), "%q", out)
			assert.Equal(t, strings.ToValidUTF8(out, ""), out)
		}
	}
	assert.Contains(t, u.ok("dead", "show", queue), `größe\x1b[2J`)
	assert.Equal(t, []string{hostile}, u.listed(queue), "JSON escapes it, and loses nothing")
}

func TestExportAndImportLoseNothing(t *testing.T) {
	u := online(t)
	rich := letter("a", "bad \xff byte")
	rich.Topic = "topic"
	rich.Handler = "handler"
	rich.Subscriber = "subscriber"
	rich.Delivery = amqp091.Delivery{
		Exchange: "events", RoutingKey: "a.b", Body: []byte{0, 0xff, '\n'},
		ContentType: "a/b", ContentEncoding: "gzip", DeliveryMode: 2, Priority: 3, CorrelationId: "c", ReplyTo: "r", Expiration: "60000",
		MessageId: "m", Timestamp: time.Unix(1_700_000_000_000, 0), Type: "t", UserId: "someone", AppId: "app",
		Headers: amqp091.Table{
			"void": nil, "bool": true, "i8": int8(-8), "u8": uint8(200), "i16": int16(-16), "u16": uint16(65535), "i32": int32(-32),
			"u32": uint32(math.MaxUint32), "i64": int64(math.MaxInt64), "f32": float32(0.1), "f64": math.SmallestNonzeroFloat64,
			"decimal": amqp091.Decimal{Scale: 2, Value: -1234}, "time": time.Unix(1_700_000_000, 0), "bytes": []byte("text"),
			"binary": "\xfe", "empty": "", "table": amqp091.Table{"array": []wire.Field{int32(1), "two", amqp091.Table{}}},
		},
	}
	empty := letter("b", "")
	empty.Delivery.Body = nil
	empty.At = rich.At.Add(time.Second) // Their priorities differ, so only their age orders them.
	u.bury("from", rich, empty)
	read := func(queue string) (all []millpond.DeadLetter) {
		for l, err := range u.store().List(t.Context(), queue, millpond.DeadLetterFilter{}) {
			require.NoError(t, err)
			l.Message = nil
			l.Delivery.ConsumerTag = ""
			l.Delivery.DeliveryTag = 0
			l.Delivery.Redelivered = false
			all = append(all, l)
		}
		return all
	}
	want := read("from")
	require.Equal(t, rich.Delivery, want[0].Delivery)

	file := filepath.Join(t.TempDir(), "dead.jsonl")
	assert.Contains(t, u.ok("dead", "export", "from", file), "Exported 2 ")
	assert.Contains(t, u.exits(exitFailed, "dead", "export", "from", file), "exists")
	u.declare("to")
	assert.Contains(t, u.ok("dead", "import", "to", file, "--dry-run"), "Would import 2 ")
	assert.Contains(t, u.ok("dead", "import", "to", file), "Imported 2 ")
	assert.Equal(t, want, read("to"))

	lines := u.ok("dead", "export", "from")
	u.declare("windows")
	u.typing("\ufeff"+strings.ReplaceAll(lines, "\n", "\r\n \r\n")).ok("dead", "import", "windows")
	assert.Equal(t, want, read("windows"))

	u.declare("powershell")
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(lines)
	require.NoError(t, err)
	u.typing(wide).ok("dead", "import", "powershell")
	assert.Equal(t, want, read("powershell"))

	u.declare("none")
	assert.Contains(t, u.typing(lines+lines[:40]).exits(exitFailed, "dead", "import", "none"), "line 3")
	assert.Empty(t, read("none"))
	assert.Contains(t, u.exits(exitFailed, "dead", "import", "mistyped", file), "missing")
}

func many(n int) (letters []millpond.DeadLetter, uuids []string) {
	for i := range n {
		letters = append(letters, letter(strconv.Itoa(i), "x"))
		uuids = append(uuids, strconv.Itoa(i))
	}
	return letters, uuids
}

func TestAListingCutShortKeepsTheOrder(t *testing.T) {
	u := online(t)
	letters, uuids := many(1000)
	u.bury("orders", letters...)

	p := u.command("dead", "export", "orders")
	p.Stdout = nil
	pipe, err := p.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, p.Start())
	_, err = bufio.NewReader(pipe).ReadString('\n')
	require.NoError(t, err)
	require.NoError(t, pipe.Close())
	require.NoError(t, p.Wait(), p.err.String())

	u.AwaitReady("orders.dead", len(uuids))
	assert.Equal(t, uuids, u.listed("orders"))
}

func TestCtrlCLosesAndDuplicatesNothing(t *testing.T) {
	u := online(t)
	const total = 4000
	letters, _ := many(total)
	u.bury("orders", letters...)

	asking := u.command("dead", "purge", "orders", "--limit", "5")
	silent, keyboard, err := os.Pipe()
	require.NoError(t, err)
	defer silent.Close()
	defer keyboard.Close()
	asking.Stdin = silent
	require.NoError(t, asking.Start())
	u.Eventually("the question", func() bool { return strings.Contains(asking.err.String(), "[y/N]") })
	assert.Equal(t, exitInterrupted, asking.interrupt(t))
	u.AwaitReady("orders.dead", total)

	p := u.command("dead", "requeue", "orders", "--all")
	require.NoError(t, p.Start())
	u.Eventually("the first copies", func() bool { return u.Ready("orders") > 0 })
	assert.Contains(t, []int{exitInterrupted, 0}, p.interrupt(t), "on a busy machine it may have finished")
	var moved int
	_, err = fmt.Sscanf(p.out.String(), "Requeued %d", &moved)
	require.NoError(t, err, p.err.String())
	u.AwaitReady("orders", moved)
	u.AwaitReady("orders.dead", total-moved)
}

func TestTriageFiltersSelectByKeyMetadataHandlerAndPayload(t *testing.T) {
	u := online(t)
	var letters []millpond.DeadLetter
	for i, key := range []string{"tenant.7.paid", "tenant.70.paid", "tenant.7.order.late"} {
		l := letter(strconv.Itoa(i), fmt.Sprintf(`Get "https://stock.example/%s/orders/%d": dial tcp: connection refused`, strings.Repeat("v", 150), i))
		l.Handler = "handler" + strconv.Itoa(i)
		l.Delivery.RoutingKey = key
		l.Delivery.Headers["region"] = []string{"eu", "us"}[i%2]
		letters = append(letters, l)
	}
	u.bury("orders", letters...)

	assert.Equal(t, []string{"0", "2"}, u.listed("orders", "-m", "region=eu"))
	assert.Equal(t, []string{"1"}, u.listed("orders", "--handler", "handler1"))
	assert.Equal(t, []string{"2"}, u.listed("orders", "--payload", "BODY OF 2"))
	assert.Regexp(t, `REASON\n +3 .*/orders/\*": dial tcp: connection refused\n$`, u.ok("dead", "list", "orders", "--by-reason"))
	assert.Regexp(t, `ROUTING KEY\n +1 .* tenant.7.paid\n +1 .* tenant.70.paid\n`, u.ok("dead", "list", "orders", "--by-routing-key"))
	assert.Contains(t, u.ok("dead", "requeue", "orders", "--routing-key", "tenant.7.#"), "Requeued 2 ")
	assert.Contains(t, u.exits(exitFailed, "dead", "requeue", "orders", "0"), "no such dead letter")
	assert.Contains(t, u.ok("dead", "requeue", "orders", "1"), "Requeued 1 ")
	u.AwaitReady("orders", 3)

	out := u.exits(exitFailed, "dead", "list", "ordres")
	assert.Contains(t, out, `did you mean "orders"?`)
	assert.NotContains(t, out, "404")
}

func TestAPurgeWithABackupBesideAPagerLosesNothing(t *testing.T) {
	u := online(t)
	letters, uuids := many(1500)
	u.bury("orders", letters...)
	pager := u.command("dead", "list", "orders")
	pager.Stdout = nil
	pipe, err := pager.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, pager.Start())
	lines := bufio.NewScanner(pipe)
	require.True(t, lines.Scan())

	file := filepath.Join(t.TempDir(), "dead.jsonl")
	assert.Contains(t, u.exits(exitFailed, "dead", "purge", "orders", "--all", "--yes", "--backup", filepath.Join(file, "x")), "no such file")
	assert.Contains(t, u.ok("dead", "purge", "orders", "--all", "--yes", "--backup", file), "Purged 1500 ")
	assert.Empty(t, u.listed("orders"))
	u.ok("dead", "import", "orders", file)
	assert.Contains(t, u.exits(exitFailed, "dead", "purge", "orders", "--all", "--yes", "--backup", file), "exists")
	assert.Equal(t, uuids, u.listed("orders"))

	shown := 0
	for lines.Scan() {
		shown++
	}
	require.NoError(t, pager.Wait())
	assert.Equal(t, len(uuids), shown)
}

func TestLargeLettersAreListedWithinAHostedBrokersLimitsAndARefusalIsNoOutage(t *testing.T) {
	t.Parallel()
	u := on(t, brokertest.Private(t, broker.Options{Config: broker.HostedLimits}))
	letters, uuids := many(1500)
	for i := range letters {
		letters[i].Delivery.Body = make([]byte, 110_000)
	}
	u.bury("orders", letters...)
	listed := func() []string {
		return regexp.MustCompile(`(?m)^\d+`).FindAllString(u.ok("dead", "list", "orders"), -1)
	}
	require.Equal(t, uuids, listed())
	assert.Contains(t, u.ok("dead", "requeue", "orders", "7", "1400"), "Requeued 2 ")
	assert.Equal(t, slices.Concat(uuids[:7], uuids[8:1400], uuids[1401:]), listed())

	_, err := u.Broker.Nodes[0].Ctl(t.Context(), "eval", "application:set_env(rabbit, consumer_max_per_channel, 1).")
	require.NoError(t, err)
	assert.Regexp(t, "a limit of the broker .*NOT_ALLOWED", u.exits(exitFailed, "dead", "list", "orders"))
	u.AwaitReady("orders.dead", 1498)
}
