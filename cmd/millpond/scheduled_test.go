package main

import (
	"flag"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/schedule"
)

func (u user) keys(args ...string) (keys []string) {
	for _, entry := range ask[[]entryView](u, append([]string{"scheduled", "list"}, args...)...) {
		keys = append(keys, entry.Key)
	}
	return keys
}

// publishKey sees the message onto the ladder. On a busy machine publish may leave
// its request to the next dispatcher, which the listing then is.
func (u user) publishKey(key, in string) published {
	done := ask[published](u, "publish", "orders", key, "--key", key, "--in", in)
	require.Contains(u.t, u.keys(), key)
	return done
}

func TestKeysAreScheduledListedAndCancelledWithNoProgram(t *testing.T) {
	u := online(t)
	u.declare("orders")
	assert.Contains(t, u.ok("scheduled", "list"), "No pending keys")
	u.ok("publish", "orders", "x", "--key", "order-1", "--in", "1h")
	moved := ask[published](u, "publish", "orders", "x", "--key", "order-1", "--in", "2h")
	assert.Contains(t, u.ok("publish", "orders", "x", "--key", "hourly", "--every", "1h"), "every 1h")
	nightly := ask[published](u, "publish", "a.b", "x", "--key", "nightly", "--cron", "0 2 * * *", "--zone", "Asia/Tokyo", "--exchange", "events", "--force")
	assert.Equal(t, "17:00", nightly.Due.Format("15:04"))
	assert.Contains(t, u.exits(exitUsage, "publish", "orders", "x", "--key", "k", "--cron", "61 * * * *"), "61")

	assert.Equal(t, []string{"nightly", "hourly", "order-1"}, u.keys())
	assert.Equal(t, []string{"order-1"}, u.keys("orders", "order-"))
	assert.Equal(t, []string{"hourly"}, u.withoutAPI().keys("orders", "--limit", "1"))
	assert.Contains(t, u.withoutAPI().exits(exitFailed, "scheduled", "list", "a.b"), "--exchange")
	assert.Contains(t, u.withoutAPI().exits(exitFailed, "scheduled", "cancel", "orders", "elsewhere"), "could not see the keys under other exchanges")
	assert.Equal(t, []string{"hourly", "order-1"}, u.keys("orders", "--search", "R"))
	assert.Len(t, ask[entryView](u.withoutAPI(), "scheduled", "show", "a.b", "nightly", "--exchange", "events").Ticks, shownTicks)
	shown := ask[entryView](u, "scheduled", "show", "orders", "order-1")
	assert.Equal(t, moved.UUID, shown.UUID)
	assert.WithinDuration(t, moved.Due, shown.Due, 10*time.Second)

	assert.Contains(t, u.ok("status"), "Keys: 3, with 2 schedules and 0 overdue")
	assert.Contains(t, u.withoutAPI().ok("status"), "Keys: unknown")
	assert.Contains(t, u.ok("scheduled", "cancel", "orders", "order-1"), "Cancelled")
	assert.Contains(t, u.exits(exitFailed, "scheduled", "cancel", "orders", "order-1"), "nothing is pending")
	assert.Contains(t, u.exits(exitFailed, "scheduled", "show", "orders", "order-1"), "nothing is pending")
}

func TestDoctorFindsAnInboxWithNoDispatcher(t *testing.T) {
	u := online(t)
	u.declare("orders")
	u.publishKey("later", "1h")
	assert.Contains(t, u.exits(exitAttention, "doctor"), "has no dispatcher")

	sender, err := millpond.NewPublisher(millpond.NewQueueConfig(u.URL), nil, millpond.WithoutDispatching())
	require.NoError(t, err)
	defer sender.Close()
	msg := message.NewMessage("m", []byte("soon"))
	schedule.Message(msg, schedule.Latest("soon"))
	require.NoError(t, sender.Publish("orders", msg))
	assert.True(t, u.finds("has no dispatcher", "unread message"))
	assert.Zero(t, u.Ready("orders"), "the doctor changes nothing")

	program, err := millpond.NewPublisher(millpond.NewQueueConfig(u.URL), nil)
	require.NoError(t, err)
	defer program.Close()
	_, err = program.Lookup(t.Context(), "orders", "later")
	require.NoError(t, err)
	assert.Equal(t, "soon", string(u.take("orders").Body))
	assert.NotContains(t, u.ok("doctor"), "(dispatcher)")
	assert.Contains(t, ask[admin.Status](u, "status").Inboxes[0].Dispatcher, "process")
}

func TestRepairAndRemoveKnowInboxes(t *testing.T) {
	u := online(t)
	u.declare("orders")
	u.publishKey("k", "3d") // It waits in a rung on any broker.
	index := u.Queues(".index.")[0]
	u.deleteQueue(index)
	assert.True(t, u.finds("missing", index))
	assert.Contains(t, ask[admin.Repaired](u, "repair").Declared, admin.Object{Kind: "queue", Name: index})
	assert.False(t, u.finds("missing"))

	assert.Empty(t, ask[admin.Removed](u, "topology", "remove", "--prune", "--force").Deleted)
	assert.Contains(t, u.exits(exitAttention, "topology", "remove"), "rung.")
	// A dispatcher that resigns may leave its own probe in the inbox.
	for _, queue := range append(u.Queues(".rung."), u.Queues("v1.inbox.")...) {
		_, err := u.Channel().QueuePurge(queue, false)
		require.NoError(t, err)
	}
	u.ok("topology", "remove")
	assert.Equal(t, []string{"orders"}, u.Queues(""))
}

func TestAnOperatorWhoMayOnlyReadIsToldThatKeysAreUnknown(t *testing.T) {
	u := online(t)
	u.declare("orders")
	u.publishKey("k", "3d") // It waits in a rung on any broker.
	u.url = u.User("watcher", rabbithole.Permissions{Configure: "^$", Write: "^$", Read: ".*"})
	assert.Regexp(t, `(?s)Waiting, roughly: 1.*Keys: unknown.*Could not see the keys of queue "orders": this user lacks a permission.*ACCESS_REFUSED`, u.ok("status"))
}

var patient = flag.Bool("patient", false, "run the tests that wait for over a minute")

func TestDoctorFindsAKeyWhoseMessageWasPurged(t *testing.T) {
	if !*patient {
		t.Skip("a key is overdue only after a minute: pass -patient")
	}
	u := online(t)
	u.declare("orders")
	due := u.publishKey("k", "10s").Due
	for _, rung := range u.Queues(".rung.") {
		_, err := u.Channel().QueuePurge(rung, false)
		require.NoError(t, err)
	}
	program, err := millpond.NewPublisher(millpond.NewQueueConfig(u.URL), nil)
	require.NoError(t, err)
	defer program.Close()
	_, err = program.Lookup(t.Context(), "orders", "k")
	require.NoError(t, err)
	u.ok("doctor")

	time.Sleep(time.Until(due.Add(keyed.OverdueAfter)))
	u.Eventually("the finding", func() bool { return u.finds("1 key overdue") })
	assert.Contains(t, u.ok("status"), "1 overdue")
}

func TestDoctorFindsAKeyThatHasStoodStill(t *testing.T) {
	if !*patient {
		t.Skip("a key is stuck only after ten minutes: pass -patient and -timeout 15m")
	}
	u := online(t)
	u.declare("jobs")
	program, err := millpond.NewPublisher(millpond.NewQueueConfig(u.URL), nil)
	require.NoError(t, err)
	defer program.Close()
	for i := range 3 {
		msg := message.NewMessage(strconv.Itoa(i), nil)
		schedule.Message(msg, schedule.InOrder("acme"))
		require.NoError(t, program.Publish("jobs", msg))
	}
	u.AwaitReady("jobs", 1)
	assert.False(t, u.finds("has not moved"))

	time.Sleep(10 * time.Minute)
	u.Eventually("the finding", func() bool { return u.finds(`key "acme" of "jobs" has not moved`, "1 message out and 2 waiting") })
	u.ok("scheduled", "cancel", "jobs", "acme")
	assert.False(t, u.finds("has not moved"), "nothing waits behind it now")
}

func TestHeldKeyedMessagesAreCountedAndTheirCauseIsNamed(t *testing.T) {
	u := online(t)
	program, err := millpond.NewPublisher(millpond.NewTopicConfig(u.URL, "events", "billing"), nil)
	require.NoError(t, err)
	defer program.Close()
	for i := range 53 {
		msg := message.NewMessage(strconv.Itoa(i), nil)
		delay.Message(msg, delay.For(50*time.Millisecond+time.Duration(i/50)*30*time.Minute))
		schedule.Message(msg, schedule.Latest(msg.UUID))
		require.NoError(t, program.Publish("orders.placed", msg))
	}
	want := regexp.MustCompile(`(?s)Waiting: 3\n +keyed, within 1h +3 .*Held: 50\n +exchange "events" +50 .*orders.placed +3 waiting +50 held`)
	u.Eventually("the counts", func() bool { return want.MatchString(u.ok("status")) })
	assert.Regexp(t, `problem \(held\): 50 messages held for exchange "events"\n.*no queue is bound to .*"orders.placed"`, u.exits(exitAttention, "doctor"))
	assert.Contains(t, u.ok("scheduled", "show", "orders.placed", "7"), "held")

	metrics := u.serve("--no-upkeep").metrics()
	for _, line := range []string{
		`millpond_waiting_messages{place="keyed"} 3`, `millpond_held_messages{destination="exchange \"events\""} 50`,
		`millpond_topic_messages{state="held",topic="orders.placed"} 50`,
	} {
		assert.Contains(t, metrics, line)
	}
}

func TestAPendingMessageIsShownMovedAndRunWithNoProgram(t *testing.T) {
	u := online(t)
	u.declare("orders")
	u.ok("publish", "orders", "pay\x1b[2Jload", "--key", "k", "--in", "1h", "-m", "tenant=acme")
	assert.Regexp(t, `(?s)state +waiting.*tenant +acme.*Payload, 11 bytes\n  pay\\x1b\[2Jload`, u.ok("scheduled", "show", "orders", "k"))

	u.exits(exitUsage, "scheduled", "move", "orders", "k")
	u.exits(exitUsage, "scheduled", "move", "orders", "k", "--at", "2001-01-31")
	moved := ask[keyChange](u, "scheduled", "move", "orders", "k", "--in", "3d")
	assert.WithinDuration(t, moved.Due, ask[pendingView](u, "scheduled", "show", "orders", "k").Due, time.Second)
	assert.Zero(t, u.Ready("orders"))

	assert.Contains(t, u.ok("scheduled", "run", "orders", "k"), "Released k")
	assert.Equal(t, "pay\x1b[2Jload", string(u.take("orders").Body))
	assert.Contains(t, u.exits(exitFailed, "scheduled", "run", "orders", "k"), "nothing is pending")
	assert.Contains(t, u.exits(exitFailed, "scheduled", "move", "orders", "k", "--in", "1h"), "nothing is pending")

	u.ok("publish", "orders", "at once", "--key", "k")
	assert.Equal(t, "at once", string(u.take("orders").Body))

	u.exits(exitUsage, "publish", "orders", "x", "--key", "once", "--ending-at", "tomorrow 09:00")
	u.ok("publish", "orders", "x", "--key", "hourly", "--every", "1h", "--ending-at", time.Now().Add(150*time.Minute).Format(time.RFC3339))
	assert.Len(t, ask[pendingView](u, "scheduled", "show", "orders", "hourly").Ticks, 2)

	u.typing(strings.Repeat("x", 64<<10)).ok("publish", "orders", "--key", "large", "--in", "1h")
	assert.Regexp(t, `(?s)due .*Could not see the payload: .*16 KiB`, u.ok("scheduled", "show", "orders", "large"))
	assert.Contains(t, u.exits(exitFailed, "scheduled", "run", "orders", "large"), "it still arrives")
}

func TestCancellingByAPrefixAsksFirstAndSaysHowMany(t *testing.T) {
	u := online(t)
	u.declare("orders")
	for _, key := range []string{"7/a", "7/b", "70/a", "8/a"} {
		u.leaveKeyed("orders", key, time.Hour)
	}
	u.exits(exitUsage, "scheduled", "cancel", "orders")
	u.exits(exitUsage, "scheduled", "cancel", "orders", "--prefix", "")
	u.exits(exitUsage, "scheduled", "cancel", "orders", "7/a", "--key-prefix", "7/")
	assert.Contains(t, u.typing("n\n").exits(exitFailed, "scheduled", "cancel", "orders", "--prefix", "7/"), `Cancel 2 keys of orders with the prefix "7/"?`)
	assert.Len(t, u.keys(), 4)
	assert.Contains(t, u.typing("y\n").ok("scheduled", "cancel", "orders", "--prefix", "7/"), "Cancelled 2 keys")
	assert.Equal(t, 1, ask[cancelledKeys](u, "scheduled", "cancel", "orders", "--prefix", "millpond", "--key-prefix", "8", "--yes").Count)
	assert.Contains(t, u.ok("scheduled", "cancel", "orders", "70/a", "--prefix", "millpond"), "Cancelled 70/a")
	assert.Empty(t, u.keys())
}

func TestKeysThatLastUntilDoneArePublishedAndShownWithTheirLines(t *testing.T) {
	u := online(t)
	u.declare("jobs")
	s := u.serve()
	u.leaveKeyed("jobs", "first", 0)
	u.take("jobs") // So the server is the dispatcher.
	for i := range 3 {
		u.ok("publish", "jobs", "step "+strconv.Itoa(i), "--key", "ordered", "--in-order")
		u.ok("publish", "jobs", "x", "--key", "limited", "--in-flight", "2")
		u.ok("publish", "jobs", "x", "--key", "unique", "--first", "--until-done")
	}
	u.AwaitReady("jobs", 1+2+1)
	assert.Regexp(t, `limited .* out, 1 behind .*\n.*ordered .* out, 2 behind .*\n.*unique .* out  `, u.ok("scheduled", "list"))
	want := regexp.MustCompile(`(?s)Waiting: 3\n.*Longest lines:\n +jobs +ordered +2 waiting +1 out\n +jobs +limited +1 waiting +2 out`)
	u.Eventually("the counts", func() bool { return want.MatchString(u.ok("status")) })
	gauges := regexp.MustCompile(`millpond_line_messages\{key="ordered",state="out",topic="jobs"\} 1\n.*"ordered",state="waiting".* 2\n`)
	u.Eventually("the gauges", func() bool { return gauges.MatchString(s.metrics()) })
	assert.Regexp(t, `(?s)out, 2 behind.*the one that runs next:.*step 1`, u.ok("scheduled", "show", "jobs", "ordered"))

	for _, flags := range [][]string{
		{"--in-order"}, {"--key", "k", "--in-order", "--first"}, {"--key", "k", "--in-flight", "0"}, {"--key", "k", "--per-second", "-1"},
		{"--key", "k", "--in-order", "--exchange", "events", "--force"},
	} {
		u.exits(exitUsage, append([]string{"publish", "jobs", "x"}, flags...)...)
	}
}
