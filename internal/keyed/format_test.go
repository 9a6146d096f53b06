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

	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/schedule"
)

func pinned(t *testing.T) string {
	text, err := os.ReadFile("../../testdata/format-v2.txt")
	require.NoError(t, err)
	return string(text)
}

// Messages wait in brokers for years in this format. If this test fails, the
// change needs a new format version beside version 2, not a new file.
func TestFormatVersion2IsUnchanged(t *testing.T) {
	assert.Equal(t, pinned(t), describeFormat(t))
}

func TestThePinnedIndexAndCarriersStillDeliver(t *testing.T) {
	w := newWorld(t, 1)
	for line := range strings.Lines(pinned(t)) {
		kind, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		body, _ := hex.DecodeString(text)
		switch kind {
		case "chunk":
			w.index = append(w.index, indexed{body: body})
		case "carrier":
			w.arrive(amqp091.Publishing{Type: "millpond.bundle", Body: body})
		}
	}
	w.advance(day)
	w.drain()
	assert.Equal(t, []string{"\x00\xff", "tick"}, w.payloads())
	assert.Empty(t, w.faults)
}

func describeFormat(t *testing.T) string {
	var text strings.Builder
	prefix := plan.Prefix(plan.DefaultPrefix)
	objects := append(prefix.AnswerObjects(), plan.DeadObjects(prefix.Inboxes(), false)...)
	for _, to := range []plan.Destination{orders, {Mode: plan.Hold, Exchange: "év ents", Key: "k"}, plan.Back("orders", false)} {
		inbox := prefix.InboxOf(to)
		slot := inbox.Slot(7, prefix.PlainLane(to))
		objects = append(objects, inbox.Objects()...)
		objects = append(objects, slot, plan.SlotBinding(slot, prefix.PlainLane(to)))
		fmt.Fprintln(&text, "lane", prefix.PlainLane(inbox.Destination()).Name())
	}
	for _, o := range plan.Unique(objects) {
		fmt.Fprintf(&text, "%s type=%s auto-delete=%t %v\n", o, o.Type, o.AutoDelete, o.Arguments)
	}
	msg := message.NewMessage("m", nil)
	schedule.Message(msg, schedule.Every("k", time.Hour))
	fmt.Fprintln(&text, "metadata", msg.Metadata)
	fmt.Fprintln(&text, "prefetch", Prefetch, "probe", Probe().Type, "tick", TickUUID("t", "k", epoch.UnixMilli()))
	fmt.Fprintf(&text, "marker %x\n", Marker(1))

	w := newWorld(t, 1)
	once := w.request("once", rule.Latest, "m", time.Hour)
	once.Message = Pack(everyKindOfProperty())
	once.TTL = 5000
	items := []*Item{
		once, w.request("cancelled", rule.First, "never", time.Minute), w.request("series", "cron Europe/Berlin 0 2 * * *", "tick", 0),
		{Op: Lookup, Topic: "t", Key: "once"}, {Op: Page, Topic: "t", From: "p", Limit: 5}, {Op: Count},
	}
	var counter uint64
	restored := Restore(Config{Waiter: steps(day), Name: "host", Random: func() uint64 { counter++; return counter }}, nil, epoch)
	fmt.Fprintf(&text, "chunk %x\n", restored.Opening.Body)
	for i, batch := range [][]*Item{items, {w.request("cancelled", rule.Cancel, "", 0)}} {
		bundle := Bundle{ID: uint64(100 + i), ReplyTo: "caller", Items: batch}
		out := restored.Machine.Step(epoch, []Input{{Bundle: bundle}})
		fmt.Fprintf(&text, "request %x\nchunk %x\nanswer %x\n", bundle.Publishing().Body, out.Chunk.Body, out.Answers[0].Encode())
		for _, c := range out.Carriers {
			fmt.Fprintf(&text, "carrier %x\n", c.Publishing().Body)
		}
	}
	return text.String()
}
