package admin

import (
	"testing"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// What needs a broker is tested through the built command, in cmd/millpond.

func TestTheManagementURLFollowsTheBrokers(t *testing.T) {
	for _, c := range []struct{ broker, given, endpoint, user string }{
		{"amqp://ann:pw@rabbit.example:5673/v", "", "http://rabbit.example:15672", "ann"},
		{"amqps://ann:pw@[::1]/v", "", "https://[::1]:15671", "ann"},
		{"amqp://ann:pw@rabbit.example/v", "https://proxy.example/mq/api/", "https://proxy.example/mq", "ann"},
		{"amqp://ann:pw@rabbit.example/v", "http://bob:pw@rabbit.example:81", "http://rabbit.example:81", "bob"},
	} {
		uri, err := transport.ParseURL(c.broker)
		require.NoError(t, err)
		api, err := newManagement(c.given, uri, transport.Config{})
		require.NoError(t, err)
		assert.Equal(t, []string{c.endpoint, c.user, "pw", "v"}, []string{api.endpoint, api.user, api.password, api.vhost})
	}
}

func TestBrokersBeforeThreeTenAreAProblem(t *testing.T) {
	for version, want := range map[string]Severity{"3.9.29": Problem, "2.12.0": Problem, "3.10.8": "", "4.0.0-rc.1": "", "": Warning} {
		d := Diagnosis{Version: version}
		d.checkVersion()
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
