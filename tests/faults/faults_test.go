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
	shortRun   = run{nodes: 1, rate: 100, longest: usualDelay, brief: true}
	singleRun  = run{nodes: 1, rate: 200, messages: 70_000, faults: 70, longest: 15 * time.Second}
	clusterRun = run{nodes: 3, rate: 80, messages: 30_000, faults: 35, longest: 15 * time.Second}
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
	size.pluginDir = os.Getenv(broker.EnvPlugin)
	require.DirExists(t, size.pluginDir, "set %s to a folder that holds the plugin", broker.EnvPlugin)
	endure(t, size, allFaults)
}

func TestAnUnshieldedDropHeadPolicyIsNeverEarlyAndItsLossesAreCounted(t *testing.T) {
	if !*unshielded {
		t.Skip("a comparison: pass -unshielded")
	}
	endure(t, run{nodes: 1, rate: 200, faults: 10, longest: usualDelay, unshielded: true}, []fault{dropHead})
}

// endure causes one fault after another under steady traffic.
func endure(t *testing.T, size run, from []fault) {
	r := newRig(t, size)
	r.ledger.begin("the calm at the start")
	began, stop := time.Now(), r.flow()
	// The first messages declare the ladder that the faults then damage.
	r.awaitFinished("the first messages", r.send(mainTopic, []job{{Delay: 1250 * time.Millisecond}}))
	hand, counts := r.deal(from), map[string]int{}
	for i, f := range hand {
		r.suffer(i, f)
		counts[f.name]++
	}
	r.ledger.begin("the calm at the end")
	for confirmed := r.ledger.confirmedCount(); confirmed < r.messages; confirmed = r.ledger.confirmedCount() {
		r.await("more confirms", func() bool { return r.ledger.confirmedCount() > confirmed })
	}
	stop()
	r.judge()

	t.Logf("RabbitMQ %s, %d node(s), seed %d, %s\n%d faults: %s\nworst lateness beside a stuck destination %s",
		r.version, r.nodes, *seed, time.Since(began).Round(time.Second), len(hand), tally(counts), r.bystanders.Round(time.Millisecond))
}

// suffer returns once a fault is over and service has resumed.
func (r *rig) suffer(index int, f fault) {
	began, label := time.Now(), fmt.Sprintf("#%03d %s", index+1, f.name)
	r.ledger.begin(label)
	fmt.Fprintln(r.log, began.Format(time.StampMicro), label)
	r.t.Log(label)
	f.cause(r)
	r.awaitService()
}
