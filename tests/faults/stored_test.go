package faults

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/schedule"
)

// storedTopic has what one release stores and another opens.
var storedTopic = topic{userPrefix + "stored", client{Ladder: storedLadder}}

// stored is what the programs of one release have left.
type stored struct {
	// keys and rules are not due before the test ends. The steady traffic has those that are.
	keys, rules []schedule.Entry
	letter      job
}

// store has the programs leave keys, schedules and a dead letter.
func (u *upgrade) store() stored {
	publisher := u.publishers[0].Load()
	var s stored
	for _, wait := range []time.Duration{time.Hour, 3 * 24 * time.Hour, 400 * 24 * time.Hour} {
		jobs := u.ledger.enter(storedTopic.Name, []job{{Delay: wait}})
		kept := order{Verb: latest, Topic: storedTopic, Key: u.name("clé"), Jobs: jobs}
		began := u.insistOn(publisher, kept).Began
		s.keys = append(s.keys, schedule.Entry{Key: kept.Key, UUID: strconv.Itoa(jobs[0].ID), Due: began.Add(wait)})

		cancelled := u.name("cancelled")
		u.insistOn(publisher, order{Verb: latest, Topic: storedTopic, Key: cancelled, Jobs: jobs})
		u.insistOn(publisher, order{Verb: cancel, Topic: storedTopic, Key: cancelled})
	}
	for repeats, rule := range map[string]recurrence{
		"every 1h0m0s":        {Key: u.name("hourly"), Interval: time.Hour},
		"cron UTC 0 2 29 2 *": {Key: u.name("leap day"), Cron: "0 2 29 2 *"},
	} {
		rule.ID = u.ledger.newSeries(storedTopic, rule).ID
		u.insistOn(publisher, order{Verb: recur, Topic: storedTopic, Rule: rule})
		s.rules = append(s.rules, schedule.Entry{Key: rule.Key, Repeats: repeats})
	}
	// From here on the entries are as the storing release's dispatcher tells them.
	for _, entries := range [][]schedule.Entry{s.keys, s.rules} {
		for i, asked := range entries {
			entries[i] = u.lookUp(asked.Key)
			require.Equal(u.t, asked.Repeats, entries[i].Repeats)
			if asked.Repeats == "" {
				require.Equal(u.t, asked.UUID, entries[i].UUID)
				require.WithinDuration(u.t, asked.Due, entries[i].Due, scheduling)
			}
		}
	}

	s.letter = u.send(mainTopic, []job{{Failures: 1, Permanent: true}})[0]
	u.await("a dead letter", func() bool { return u.deadLetters(mainTopic)[s.letter.ID].Message != nil })
	return s
}

// open checks that the release whose programs now run finds all of it.
func (u *upgrade) open(s stored) {
	publisher := u.publishers[0].Load()
	var keys []string
	for _, entry := range slices.Concat(s.keys, s.rules) {
		assert.Equal(u.t, entry, u.lookUp(entry.Key))
		keys = append(keys, entry.Key)
	}
	assert.ElementsMatch(u.t, keys, u.insistOn(publisher, order{Verb: listKeys, Topic: storedTopic}).Keys)
	for _, key := range keys {
		u.insistOn(publisher, order{Verb: cancel, Topic: storedTopic, Key: key})
	}
	assert.Empty(u.t, u.insistOn(publisher, order{Verb: listKeys, Topic: storedTopic}).Keys)

	letter := u.deadLetters(mainTopic)[s.letter.ID]
	var payload job
	require.NoError(u.t, json.Unmarshal(letter.Message.Payload, &payload))
	payload.Due = time.Time{}
	assert.Equal(u.t, s.letter, payload)
	assert.Equal(u.t, []string{"failed", mainTopic.Name, mainTopic.Name}, []string{letter.Cause, letter.Topic, letter.Handler})
	assert.Contains(u.t, letter.Reason, "failing for good")
	assert.Equal(u.t, 2, letter.Attempts)
	assert.WithinRange(u.t, letter.At, u.began, time.Now())
}

// storeDelay has the programs leave a message with no key, and returns its UUID and due time.
func (u *upgrade) storeDelay() schedule.Entry {
	const wait = 45 * 24 * time.Hour
	jobs := u.ledger.enter(storedTopic.Name, []job{{Delay: wait}})
	began := u.insistOn(u.publishers[0].Load(), order{Verb: publish, Topic: storedTopic, Jobs: jobs}).Began
	return schedule.Entry{UUID: strconv.Itoa(jobs[0].ID), Due: began.Add(wait)}
}

// migrate moves what programs that have ended have stored, and checks that the target has all of it.
func (u *upgrade) migrate(s stored, delayed schedule.Entry) {
	client := func(env *brokertest.Env) *admin.Client {
		c, err := admin.NewClient(admin.Config{
			Connection: amqp.ConnectionConfig{AmqpURI: env.URL}, ManagementURL: env.ManagementURL, Prefix: string(storedLadder), StandIn: true,
		})
		require.NoError(u.t, err)
		u.t.Cleanup(func() { _ = c.Close() })
		return c
	}
	letter := u.deadLetters(mainTopic)[s.letter.ID]
	source := client(u.env)
	defer func(env *brokertest.Env) { u.env = env }(u.env)
	u.env = u.env.NewVhost()
	target := client(u.env)
	moved, err := source.Migrate(u.t.Context(), target, admin.MigrateParams{Force: true})
	u.requireAllInReach(moved, err)
	assert.Equal(u.t, []int{1, len(s.keys), len(s.rules)}, []int{moved.Delays, moved.Keys, moved.Schedules})

	var entries []schedule.Entry
	for entry, err := range target.Scheduled(u.t.Context(), admin.Scope{}, "") {
		require.NoError(u.t, err)
		entries = append(entries, entry)
	}
	assert.ElementsMatch(u.t, slices.Concat(s.keys, s.rules), entries)
	arrived := u.deadLetters(mainTopic)[s.letter.ID]
	assert.True(u.t, letter.Message.Equals(arrived.Message))
	assert.Equal(u.t, []string{letter.Cause, letter.Reason}, []string{arrived.Cause, arrived.Reason})

	var file bytes.Buffer
	u.requireAllInReach(target.ExportWaiting(u.t.Context(), &file))
	dues := map[string]time.Time{}
	for text := range bytes.Lines(file.Bytes()) {
		var line schedule.Entry
		require.NoError(u.t, json.Unmarshal(text, &line))
		dues[line.UUID] = line.Due
	}
	assert.WithinDuration(u.t, delayed.Due, dues[delayed.UUID], scheduling)
}

// requireAllInReach checks that a move or an export has left nothing that it could take. With native
// delay it names the carriers of the keys that wait an hour, cancelled or not.
func (u *upgrade) requireAllInReach(result admin.Transferred, err error) {
	u.t.Helper()
	if !u.env.HasNativeDelay() {
		require.NoError(u.t, err, "%+v", result)
		return
	}
	require.ErrorIs(u.t, err, admin.ErrIncomplete)
	require.Len(u.t, result.Left, 1)
	require.Contains(u.t, result.Left[0].What, "messages that the broker delays by itself")
}

// lookUp asks the dispatcher with a client of this release, which never stands for election.
func (u *upgrade) lookUp(key string) schedule.Entry {
	asker, err := millpond.NewPublisher(storedTopic.config(u.env.URL), nil, millpond.WithPrefix(string(storedLadder)), millpond.WithoutDispatching())
	require.NoError(u.t, err)
	defer asker.Close()
	entry, err := asker.Lookup(u.t.Context(), storedTopic.Name, key)
	require.NoError(u.t, err, key)
	return entry
}

// insistOn repeats an order that the ledger does not follow until it succeeds.
func (r *rig) insistOn(c *child, o order) (answer reply) {
	r.t.Helper()
	r.await("a "+string(o.Verb)+" that succeeds", func() bool {
		answer = receive(r, string(o.Verb), c.ask(o))
		return answer.Err == ""
	})
	return answer
}
