package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/dev/broker"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/schedule"
)

// shop is a program that publishes to the queue "orders" and consumes it.
type shop struct {
	*millpond.Publisher
	t   *testing.T
	sub *millpond.Subscriber
}

func (u user) startShop() shop {
	config := millpond.NewQueueConfig(u.URL)
	pub, err := millpond.NewPublisher(config, nil)
	require.NoError(u.t, err)
	sub, err := millpond.NewSubscriber(config, nil)
	require.NoError(u.t, err)
	_, err = sub.Subscribe(context.Background(), "orders")
	require.NoError(u.t, err)
	s := shop{Publisher: pub, t: u.t, sub: sub}
	u.t.Cleanup(s.stop)
	return s
}

func (s shop) stop() {
	_ = s.Close()
	_ = s.sub.Close()
}

func (s shop) send(uuid string, wait time.Duration, rules ...schedule.Rule) {
	msg := message.NewMessage(uuid, []byte(uuid))
	delay.Message(msg, delay.For(wait))
	for _, rule := range rules {
		schedule.Message(msg, rule)
	}
	require.NoError(s.t, s.Publish("orders", msg))
}

func (s shop) pending() map[string]schedule.Entry {
	entries := map[string]schedule.Entry{}
	for entry, err := range s.Pending(s.t.Context(), "orders", "") {
		require.NoError(s.t, err)
		entries[entry.Key] = entry
	}
	return entries
}

// The steps are those of "Move to another broker" in docs/runbook.md.
func TestTheRunbookMovesFromRabbitMQThreeToFour(t *testing.T) {
	green := online(t)
	if !green.AtLeast(4, 0) {
		t.Skip("the run on RabbitMQ 4 covers this")
	}
	blue := on(t, brokertest.Private(t, broker.Options{Version: "3.13.7"}))
	onBlue := blue.startShop()
	const later = 72 * time.Hour
	onBlue.send("plain", later)
	for _, key := range []string{"kept", "cancelled before", "cancelled after", "replaced"} {
		onBlue.send(key, later, schedule.Latest(key))
	}
	onBlue.send("report", 0, schedule.Every("report", later))
	want := onBlue.pending()
	assert.Contains(t, blue.exits(exitFailed, "migrate", "--to", green.URL), `The target lacks queue "orders"`)

	// Steps 1 and 2.
	onGreen := green.startShop()
	preview := ask[admin.Transferred](blue, "migrate", "--to", green.URL, "--dry-run")
	assert.Equal(t, admin.Transferred{Delays: 1, Keys: 4, Schedules: 1, DryRun: true, Missing: []admin.Object{}, Left: []admin.Left{}}, preview)

	// Steps 3 and 4.
	cancel := func(key string) {
		wasOnBlue, err := onBlue.Cancel(t.Context(), "orders", key)
		require.NoError(t, err)
		wasOnGreen, err := onGreen.Cancel(t.Context(), "orders", key)
		require.NoError(t, err)
		assert.True(t, wasOnBlue || wasOnGreen, key)
		delete(want, key)
	}
	cancel("cancelled before")
	onGreen.send("newer", 2*later, schedule.Latest("replaced"))
	want["replaced"] = onGreen.pending()["replaced"]

	// Step 5, with the target in the environment.
	move := blue.command("migrate")
	move.Env = append(move.Env, "MILLPOND_TO_URL="+green.URL)
	require.NoError(t, move.Run(), "%s", &move.err)
	assert.Regexp(t, `Delays +1\n +Keys +2\n +Schedules +1\nDropped 1 message whose key`, move.out.String())
	cancel("cancelled after")

	// Step 6.
	assert.Empty(t, onBlue.pending())
	onBlue.stop()
	require.NoError(t, blue.store().Add(t.Context(), "orders", letter("late", "boom")))
	assert.Regexp(t, `Moved 1 message\.\n +Dead letters +1`, blue.ok("migrate", "--to", green.URL))

	assert.Equal(t, want, onGreen.pending())
	assert.Contains(t, green.ok("dead", "list", "orders"), "late")
	assert.Contains(t, green.ok("waiting", "export"), `"uuid":"plain"`)
}

func TestMigrateCanBeKilledAndRunAgain(t *testing.T) {
	blue, green := online(t), on(t, brokertest.Managed(t))
	onBlue, onGreen := blue.startShop(), green.startShop()
	const keys = 3000
	messages := make([]*message.Message, keys)
	for i := range messages {
		messages[i] = message.NewMessage(fmt.Sprint(i), make([]byte, 4096))
		delay.Message(messages[i], delay.For(48*time.Hour+time.Duration(i)*time.Second))
		schedule.Message(messages[i], schedule.Latest(fmt.Sprint(i)))
	}
	require.NoError(t, onBlue.Publish("orders", messages...))
	want := onBlue.pending()
	require.Len(t, want, keys)

	killed := blue.command("migrate", "--to", green.URL)
	require.NoError(t, killed.Start())
	green.Eventually("the first keys have moved", func() bool { return len(onGreen.pending()) > 0 })
	require.NoError(t, killed.Process.Kill())
	_ = killed.Wait()

	blue.ok("migrate", "--to", green.URL)
	assert.Equal(t, want, onGreen.pending())
	assert.Empty(t, onBlue.pending())
}

func TestMigrateNeedsAnotherBroker(t *testing.T) {
	u := online(t)
	assert.Contains(t, u.exits(exitUsage, "migrate"), "MILLPOND_TO_URL")
	assert.Contains(t, u.exits(exitUsage, "migrate", "--to", u.URL), "the target is the source")
	assert.Contains(t, u.exits(exitUsage, "migrate", "--to", "http://ops:s3cret@127.0.0.1/"), "the target")
	assert.Contains(t, u.exits(exitUnreachable, "migrate", "--to", closedPort("amqp")), "the target")
}

func TestWithoutTheManagementAPIMigrateMovesTheRungsAndSaysWhatItCannotSee(t *testing.T) {
	blue, green := online(t), on(t, brokertest.Managed(t))
	blue.startShop().send("m", 48*time.Hour)
	assert.Regexp(t, `Delays +1\nNot taken: any keys, held messages`, blue.withoutAPI().exits(exitAttention, "migrate", "--to", green.URL))
}

func TestWaitingExportsAFileThatImportTakes(t *testing.T) {
	blue, green := online(t), on(t, brokertest.Managed(t))
	onBlue := blue.startShop()
	onBlue.send("plain", 48*time.Hour)
	onBlue.send("keyed", 48*time.Hour, schedule.Latest("k"))
	path := filepath.Join(t.TempDir(), "backup.jsonl")
	assert.Contains(t, blue.ok("waiting", "export", path), "Exported 2 messages.")
	assert.Contains(t, blue.exits(exitFailed, "waiting", "export", path), "exists")
	file, err := os.ReadFile(path)
	require.NoError(t, err)

	assert.Contains(t, green.typing(string(file)+"{").exits(exitFailed, "waiting", "import"), "line 3")
	assert.Contains(t, green.ok("waiting", "import", path, "--dry-run"), "Would import 2 messages.")
	assert.Empty(t, green.ok("waiting", "export"))
	fromPowerShell, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(string(file))
	require.NoError(t, err)
	assert.Contains(t, green.typing(fromPowerShell).ok("waiting", "import"), "Imported 2 messages.")
	assert.Equal(t, onBlue.pending(), green.startShop().pending())
}
