package faults

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/dev/broker"
)

var (
	shortRun   = run{nodes: 1, rate: 60, keyedRate: 30, longest: usualDelay, brief: true}
	singleRun  = run{nodes: 1, rate: 140, messages: 70_000, keyedRate: 120, operations: 70_000, faults: 70, longest: 15 * time.Second}
	clusterRun = run{nodes: 3, rate: 65, messages: 30_000, keyedRate: 55, operations: 30_000, faults: 35, longest: 15 * time.Second}
)

func TestNothingIsLostOrEarlyOnASingleBroker(t *testing.T) {
	if *full {
		endure(t, singleRun, allFaults)
	} else {
		endure(t, shortRun, allFaults)
	}
}

func TestNothingIsLostOrEarlyOnACluster(t *testing.T) {
	if !*full {
		t.Skip("part of the full run: pass -full")
	}
	endure(t, clusterRun, allFaults)
}

func TestThePluginBackendIsNeverEarlyAndItsLossesAreCounted(t *testing.T) {
	if !*plugin {
		t.Skip("a comparison: pass -plugin")
	}
	size := singleRun
	size.keyedRate = 0
	size.operations = 0
	size.pluginDir = os.Getenv(broker.EnvPlugin)
	require.DirExists(t, size.pluginDir, "set %s to a folder that holds the plugin", broker.EnvPlugin)
	endure(t, size, allFaults)
}

func TestADropHeadPolicySetUnderMovingMessagesIsNeverEarlyAndItsLossesAreCounted(t *testing.T) {
	if !*unshielded {
		t.Skip("a comparison: pass -unshielded")
	}
	size := run{nodes: 1, rate: 200, faults: 10, longest: usualDelay, unshielded: true}
	endure(t, size, []fault{{"policy drop-head under moving messages", policyDropHeadUnderTraffic, 1, nil}})
}

// endure causes one fault after another under steady traffic.
func endure(t *testing.T, size run, from []fault) {
	r := newRig(t, size)
	r.ledger.begin("the calm at the start")
	stop := r.flow()
	// The first messages declare the ladder that the faults then damage.
	r.awaitFinished("the first messages", r.send(mainTopic, []job{{Delay: 1250 * time.Millisecond}}))
	hand := r.deal(from)
	counts := map[string]int{}
	suffered := 0
	for _, f := range hand {
		if r.outOfTime() {
			break
		}
		r.suffer(suffered, f)
		suffered++
		counts[f.name]++
	}
	r.ledger.begin("the calm at the end")
	r.awaitCount("confirmed messages", r.messages, r.ledger.confirmedCount)
	r.awaitCount("calls on keys", r.operations, r.ledger.operationCount)
	stop()
	r.judge()

	t.Logf("RabbitMQ %s, %d node(s), seed %d, %s\n%d faults: %s\nworst lateness beside a stuck destination %s",
		r.env.Version(), r.nodes, *seed, time.Since(r.began).Round(time.Second), suffered, tally(counts), r.bystanders.Round(time.Millisecond))
}

func (r *rig) outOfTime() bool { return *limit > 0 && time.Since(r.began) > *limit }

// awaitCount waits for as long as the count keeps growing.
func (r *rig) awaitCount(what string, least int, count func() int) {
	for n := count(); n < least && !r.outOfTime(); n = count() {
		r.await("more "+what, func() bool { return count() > n })
	}
}

// suffer returns once a fault is over and service has resumed.
func (r *rig) suffer(index int, f fault) {
	label := fmt.Sprintf("#%03d %s", index+1, f.name)
	r.ledger.begin(label)
	fmt.Fprintln(r.log, time.Now().Format(time.StampMicro), label)
	r.t.Log(time.Now().Format(time.TimeOnly), label)
	f.cause(r)
	r.awaitService()
}
