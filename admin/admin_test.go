package admin

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

func TestTheManagementURLFollowsTheBrokers(t *testing.T) {
	for _, c := range []struct{ broker, given, endpoint, user string }{
		{"amqp://ann:pw@rabbit.example:5673/v", "", "http://rabbit.example:15672", "ann"},
		{"amqps://ann:pw@[::1]/v", "", "https://[::1]:15671", "ann"},
		{"amqp://ann:pw@rabbit.example/v", "https://proxy.example/mq/api/", "https://proxy.example/mq", "ann"},
		{"amqp://ann:pw@rabbit.example/v", "http://bob:pw@rabbit.example:81", "http://rabbit.example:81", "bob"},
	} {
		api, err := newManagement(c.given, Config{Connection: amqp.ConnectionConfig{AmqpURI: c.broker}}.dial())
		require.NoError(t, err)
		assert.Equal(t, []string{c.endpoint, c.user, "pw", "v"}, []string{api.endpoint, api.user, api.password, api.vhost})
	}
}

func TestBrokersBeforeThreeTenAreAProblem(t *testing.T) {
	for version, want := range map[string]Severity{"3.9.29": Problem, "2.12.0": Problem, "3.10.8": "", "4.0.0-rc.1": "", "": Warning} {
		d := Diagnosis{Version: version}
		d.checkVersion(false)
		assert.Equal(t, want, append(d.Findings, Finding{})[0].Severity, version)
	}
}

func TestReplicasAreJudgedAgainstTheCluster(t *testing.T) {
	for _, c := range []struct {
		nodes, members, online int
		severity               Severity
		says                   string
	}{
		{3, 3, 3, "", ""},
		{3, 3, 2, Warning, "offline"},
		{3, 3, 1, Problem, "no majority"},
		{3, 1, 1, Warning, "fewer than 3"},
		{0, 1, 1, Warning, "fewer than 3"},
		{1, 1, 1, Warning, "1 node"},
	} {
		const name = "millpond.v1.rung.1h"
		var d Diagnosis
		d.checkReplicas(&survey{prefix: plan.DefaultPrefix, queues: map[string]*queueInfo{
			name: {QueueInfo: rabbithole.QueueInfo{Name: name, Members: make([]string, c.members), Online: make([]string, c.online)}},
		}}, c.nodes)
		found := append(d.Findings, Finding{})[0]
		assert.Equal(t, c.severity, found.Severity, c)
		assert.Contains(t, found.Summary, c.says)
	}
}

func TestReleasesWithKnownFaultsAreNamed(t *testing.T) {
	for _, c := range []struct {
		version   string
		clustered bool
		says      []string
	}{
		{"4.2.5", false, nil},
		{"4.2.5", true, []string{"stop passing messages"}},
		{"4.2.6", false, []string{"configure permission"}},
		{"4.2.7", true, nil},
		{"4.3.0+1", true, []string{"configure permission", "stop passing messages"}},
		{"4.3.2", true, []string{"stop passing messages"}},
		{"4.3.3", true, nil},
		{"4.10.0", true, nil},
	} {
		d := Diagnosis{Version: c.version}
		d.checkVersion(c.clustered)
		require.Len(t, d.Findings, len(c.says), c)
		for i, finding := range d.Findings {
			assert.Contains(t, finding.Summary, c.says[i])
		}
	}
}

func TestADelayedRetryPolicyIsAProblemForDeadLettersThatItReaches(t *testing.T) {
	s := &survey{prefix: plan.DefaultPrefix, queues: map[string]*queueInfo{}}
	for name, arguments := range map[string]map[string]wire.Field{"old.dead": nil, "new.dead": {plan.ArgDelayedRetryMin: 0.0}} {
		s.queues[name] = &queueInfo{QueueInfo: rabbithole.QueueInfo{Name: name, Type: "quorum", Arguments: arguments}}
	}
	var set policySet
	set.add(policy{Policy: rabbithole.Policy{
		Name: "patient", Pattern: ".*", ApplyTo: "queues", Definition: rabbithole.PolicyDefinition{"delayed-retry-type": "all"},
	}})
	var d Diagnosis
	d.checkPolicies(s, set)
	require.Len(t, d.Findings, 1)
	assert.Equal(t, Problem, d.Findings[0].Severity)
	assert.Equal(t, []string{"patient", "old.dead"}, d.Findings[0].Names)
}

func TestOverdueKeysAndASilentDispatcherAreProblems(t *testing.T) {
	var d Diagnosis
	d.checkInboxes([]InboxStatus{
		{Queue: "a", Destination: `queue "orders"`, Candidates: 1, KeyCounts: KeyCounts{Keys: 9, Overdue: 2}},
		{Queue: "b", Candidates: 1, Err: millpond.ErrNoDispatcher},
		{Queue: "c", Candidates: 1, KeyCounts: KeyCounts{Keys: 9}},
	})
	require.Len(t, d.Findings, 2)
	assert.Equal(t, `2 keys overdue for queue "orders"`, d.Findings[0].Summary)
	assert.Equal(t, CheckDispatcher, d.Findings[1].Check)
}

func TestEveryShardOfARungOrLaneIsKnown(t *testing.T) {
	prefix := plan.Prefix("p")
	s := &survey{prefix: prefix, queues: map[string]*queueInfo{}, exchanges: map[string]plan.Object{"events": {}}}
	add := func(o plan.Object) {
		s.queues[o.Name] = &queueInfo{QueueInfo: rabbithole.QueueInfo{Name: o.Name, Arguments: o.Arguments, MessagesReady: 1}}
	}
	for shard := range uint8(plan.Shards) {
		add(plan.Object{Name: prefix.Rung(plan.Rung{Level: 4, Digit: 2, Shard: shard})})
		to := plan.Destination{Mode: plan.Hold, Exchange: "events", Key: "k"}
		add(prefix.Lane(plan.LaneSpec{Destination: to, Wait: time.Minute, Shard: shard}).Objects[0])
	}
	var status Status
	status.countLadder(s)
	status.addKeys(s, nil)
	assert.Equal(t, 2*plan.Shards, status.Waiting)
	assert.Equal(t, "2h", status.Rungs[plan.Shards-1].Rung)
	for _, l := range s.lanes() {
		assert.NotNil(t, l.planned, l.Name)
	}
}

func TestAnObjectSurvivesJSON(t *testing.T) {
	want := []Object{{Kind: "queue", Name: `a "b" c`}, {Kind: "binding", Source: "x", Name: "q", Key: "*.#"}}
	text, err := json.Marshal(want)
	require.NoError(t, err)
	var got []Object
	require.NoError(t, json.Unmarshal(text, &got))
	assert.Equal(t, want, got)
}

func TestCarriersLeaveTheCountsExactlyAndNoneGoesNegative(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 200 {
		var st Status
		onLadder := 0
		for _, r := range plan.Rungs(false) {
			n := random.IntN(4) * random.IntN(2)
			st.Rungs = append(st.Rungs, RungStatus{Wait: r.Wait(), Occupancy: Occupancy{Waiting: n}})
			onLadder += n
		}
		var in InboxStatus
		carriers := random.IntN(onLadder + 10)
		for range carriers {
			in.summary.Carriers[random.IntN(len(in.summary.Carriers))]++
		}
		in.summary.Waiting.Add(time.Hour, 1000)
		st.addKeys(&survey{}, []InboxStatus{in})
		require.Equal(t, max(onLadder-carriers, 0)+1000, st.Waiting)
		require.False(t, slices.ContainsFunc(st.Rungs, func(r RungStatus) bool { return r.Waiting < 0 }))
	}
}

func TestAMessageInARungIsDueWithinTheTimeUnderWhichItIsCounted(t *testing.T) {
	rungs := plan.Rungs(false)
	for i, rung := range rungs[:len(rungs)-1] {
		st := Status{Rungs: []RungStatus{{Wait: rung.Wait(), Occupancy: Occupancy{Waiting: 1}}}}
		st.addKeys(&survey{}, nil)
		due := st.Due[slices.IndexFunc(st.Due, func(d DueCount) bool { return d.Plain > 0 })]
		// What is left after a rung is less than it takes to reach the next one.
		assert.True(t, due.Within == 0 || rungs[i+1].Wait() <= due.Within, rung)
	}
}

func TestAStuckKeyIsAProblemOnceMessagesWaitBehindIt(t *testing.T) {
	since := time.Now().Add(-12*time.Minute - time.Second)
	var d Diagnosis
	d.checkInboxes([]InboxStatus{{summary: keyed.Summary{Stuck: []keyed.Line{
		{Topic: "hooks", Key: "acme", Waiting: 40, Out: 1, Since: since}, {Topic: "jobs", Key: "export", Out: 1, Since: since},
	}}}})
	require.Len(t, d.Findings, 2)
	assert.Equal(t, `key "acme" of "hooks" has not moved for 12m, with 1 message out and 40 waiting`, d.Findings[0].Summary)
	assert.Equal(t, []Severity{Problem, Warning}, []Severity{d.Findings[0].Severity, d.Findings[1].Severity})
}
