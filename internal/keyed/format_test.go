package keyed

import (
	"encoding/hex"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/codec"
	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
	"github.com/millpond-go/millpond/schedule"
)

// Messages wait in brokers for years in these formats. If one of these tests fails,
// the change needs a new format version beside the old ones, not a new file.

var (
	epoch  = time.UnixMilli(1_800_000_000_000)
	prefix = plan.Prefix(plan.DefaultPrefix)
	orders = plan.Destination{Mode: plan.Hold, Key: "orders"}
)

func pinned(t testing.TB, version int) string {
	text, err := os.ReadFile(fmt.Sprintf("../../testdata/format-v%d.txt", version))
	require.NoError(t, err)
	return string(text)
}

// pinnedBodies returns the bodies on the lines that start with one of these words.
func pinnedBodies(t testing.TB, version int, kinds ...string) (bodies [][]byte) {
	for line := range strings.Lines(pinned(t, version)) {
		for _, kind := range kinds {
			if text, found := strings.CutPrefix(strings.TrimSpace(line), kind+" "); found {
				body, err := hex.DecodeString(text)
				require.NoError(t, err)
				bodies = append(bodies, body)
			}
		}
	}
	require.NotEmpty(t, bodies)
	return bodies
}

func describe(text *strings.Builder, objects []plan.Object) {
	for _, o := range plan.Unique(objects) {
		fmt.Fprintf(text, "%s type=%s auto-delete=%t %v\n", o, o.Type, o.AutoDelete, o.Arguments)
	}
}

func TestTheNamesOfFormatVersion2AreUnchanged(t *testing.T) {
	var text strings.Builder
	// Exports no longer have the stream, but clients still find it by this name.
	stream := plan.Object{Kind: plan.Queue, Name: prefix.Answers(), Arguments: amqp091.Table{
		plan.ArgQueueType: "stream", "x-max-length-bytes": 32 << 20, "x-stream-max-segment-size-bytes": 8 << 20,
	}}
	objects := []plan.Object{prefix.KeyedExchange(), stream, prefix.KeyedBinding(stream.Name, stream.Name)}
	objects = append(objects, plan.DeadObjects(prefix.Inboxes(), false)...)
	for _, to := range []plan.Destination{orders, {Mode: plan.Hold, Exchange: "év ents", Key: "k"}, plan.Back("orders", false)} {
		inbox := prefix.InboxOf(to)
		slot := inbox.Slot(7, prefix.PlainLane(to))
		objects = append(objects, inbox.Objects()...)
		objects = append(objects, slot, plan.SlotBinding(slot, prefix.PlainLane(to)))
		fmt.Fprintln(&text, "lane", prefix.PlainLane(inbox.Destination()).Name())
	}
	describe(&text, objects)
	msg := message.NewMessage("m", nil)
	schedule.Message(msg, schedule.Every("k", time.Hour))
	delete(msg.Metadata, "_millpond_made") // This is of version 3.
	fmt.Fprintln(&text, "metadata", msg.Metadata)
	fmt.Fprintln(&text, "prefetch", Prefetch, "probe", Probe().Type, "tick", TickUUID("t", "k", epoch.UnixMilli()))
	assert.Equal(t, text.String(), pinned(t, 2)[:text.Len()])
}

func TestTheBodiesOfFormatVersion2AreReadAndWrittenAsBefore(t *testing.T) {
	for _, body := range pinnedBodies(t, 2, "request", "carrier") {
		bundle, err := ParseBundle(body)
		require.NoError(t, err)
		assert.Equal(t, body, bundle.Publishing(wire.Record{}).Body)
		for _, item := range bundle.Items {
			assert.False(t, item.IsNew())
		}
	}
	for _, body := range pinnedBodies(t, 2, "answer") {
		answer, err := ParseAnswer(body)
		require.NoError(t, err)
		assert.Equal(t, body, answer.Encode())
	}
	bundle, err := ParseBundle(pinnedBodies(t, 2, "request")[0])
	require.NoError(t, err)
	assert.Equal(t, &Message{
		Op: Latest, Topic: "t", Key: "once", ID: 0xff4ae39f6bb44fb8, UUID: "m", Due: epoch.Add(time.Hour).UnixMilli(),
		TTL: 5000, To: orders, Payload: Pack(everyKindOfProperty()),
	}, bundle.Items[0])
}

func TestFormatVersion3IsUnchanged(t *testing.T) {
	var text strings.Builder
	describe(&text, prefix.InboxOf(orders).CopyObjects())
	describe(&text, prefix.AnswerObjects()[1:3])
	publishing := func(kind string, p amqp091.Publishing) {
		fmt.Fprintf(&text, "%s %x\nheaders %v\n", kind, p.Body, p.Headers)
	}
	payload := Pack(amqp091.Publishing{MessageId: "m", Body: []byte("body")})
	ending := &Message{Op: Repeat, Topic: "t", Key: "k", ID: 1, UUID: "m", Rule: rule.EndingAt("every 1h0m0s", epoch), Made: 2, Due: 3, To: orders, Payload: payload}
	items := []Item{ending, &Message{Op: Repeat, Topic: "t", Key: "k", Rule: "every 1s", To: orders, Payload: payload, Migrated: true}}
	items = append(items,
		&Message{Op: Queue, Topic: "t", Key: "k", Rule: rule.Limit(rule.Limits{InFlight: 2, PerSecond: 0.5}), To: orders},
		&Message{Op: Return, Topic: "t", Key: "k", Rule: rule.UntilDone(rule.First), To: orders, Turn: wire.Turn{ID: 1, Index: 2}})
	for _, op := range []Op{Identify, CancelIf, CancelAll, Peek, Move, Fire, Claim, Touch, Done} {
		items = append(items, &Call{Op: op, Topic: "t", Key: "k", ID: 4, Time: 5})
	}
	items = append(items, &Message{Op: First, Topic: "t", Key: "k", To: orders, Migrated: true})
	for _, op := range []Op{Members, Fetch, Lend, Remove, Forget, Migrating} {
		items = append(items, &Call{Op: op, Topic: "t", Key: "k", ID: 4, Time: 5})
	}
	request := Bundle{ID: 6, ReplyTo: "caller", Items: items}
	publishing("request", request.Publishing(wire.Record{}))
	publishing("request", Bundle{ID: 7, Items: []Item{NewCancel("t", "k", epoch)}}.Publishing(wire.Record{}))
	publishing("carrier", Bundle{ID: 8, Index: 9, Origin: Origin{Term: 10, Chunk: 11, Cause: 12, SentAt: 13}, Items: items[:1]}.Publishing(wire.Record{}))
	released, err := ending.Open()
	require.NoError(t, err)
	wire.SetTurn(released.Headers, wire.Turn{ID: 10, Index: 11, Granted: 12})
	publishing("released", released)
	answer := Answer{Bundle: 6, Results: []Result{
		{Found: true, Entries: []Entry{{Entry: schedule.Entry{Topic: "t", Key: "k", Due: epoch, State: schedule.Held, Behind: 2}, ID: 1}}, Payload: payload},
		{Refusal: NotKept},
		{Cancelled: 300},
		{Counts: Counts{Keys: 1, Summary: &Summary{Topics: []TopicCounts{{Topic: "t", Held: 1}}, Holds: []Hold{{To: orders, Cause: NoQueue, Since: epoch.UTC()}}}}},
	}}
	fmt.Fprintf(&text, "answer %x\n", answer.Encode())
	assert.Equal(t, pinned(t, 3), text.String())

	parsedRequest, err := ParseBundle(request.Publishing(wire.Record{}).Body)
	require.NoError(t, err)
	assert.Equal(t, request, parsedRequest)
	parsedAnswer, err := ParseAnswer(answer.Encode())
	require.NoError(t, err)
	assert.Equal(t, answer, parsedAnswer)
}

func TestANewItemNeverSharesABundleWithAnOldOne(t *testing.T) {
	old, added := &Call{Op: Cancel}, &Call{Op: Fire}
	assert.Equal(t, [][]Item{{old, old}, {added}, {old}}, Split([]Item{old, old, added, old}, BundleSize))
}

// FuzzBodies gives each body a right checksum, so that it reaches the parsers.
func FuzzBodies(f *testing.F) {
	for version := 2; version <= 3; version++ {
		for _, whole := range pinnedBodies(f, version, "request", "answer") {
			for end := 0; end < len(whole)-3; end += 3 {
				f.Add(whole[:end])
			}
		}
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		body = codec.AppendChecksum(append([]byte(nil), body...))
		_, _ = ParseAnswer(body)
		bundle, err := ParseBundle(body)
		if err != nil {
			require.ErrorIs(t, err, ErrUnreadable)
			return
		}
		again, err := ParseBundle(bundle.Publishing(wire.Record{}).Body)
		require.NoError(t, err)
		require.Len(t, again.Items, len(bundle.Items))
		for _, item := range bundle.Items {
			if msg, isMessage := item.(*Message); isMessage {
				_, _ = msg.WithoutKey()
			}
		}
	})
}
