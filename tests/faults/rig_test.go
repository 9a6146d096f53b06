package faults

import (
	"cmp"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/dev/broker"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

const (
	// publishBound is the publishers' WithTimeout. Consumers keep the default.
	publishBound = 2 * time.Second
	defaultBound = 15 * time.Second
	// programs is how many publishers there are, and how many consumers.
	programs = 2
)

// run is the size and setting of one run.
type run struct {
	nodes int
	// pluginDir selects the plugin backend.
	pluginDir string
	// rate is in messages per second.
	rate, messages, faults int
	// longest is the longest delay in the steady traffic.
	longest time.Duration
	// brief runs leave out the faults that take long.
	brief bool
	// unshielded runs leave the ladder open to a drop-head policy.
	unshielded bool
}

// lossy is true where the broker itself discards confirmed messages, so that
// losses are reported and do not fail the run.
func (r run) lossy() bool { return r.pluginDir != "" || r.unshielded }

// rig is a broker with programs running on it. Only the test's goroutine calls
// its methods, bar those that say otherwise.
type rig struct {
	run
	t       *testing.T
	env     *brokertest.Env
	version string
	proxies []*brokertest.Proxy
	ledger  *ledger
	random  *rand.Rand
	log     *os.File
	// patience is how long a message that is due may take.
	patience time.Duration

	publishers [programs]atomic.Pointer[child]
	consumers  [programs]*child
	topics     []string // that the consumers subscribe to
	names      int
	// bystanders is the worst lateness beside a stuck destination.
	bystanders time.Duration
}

func newRig(t *testing.T, size run) *rig {
	size.rate, size.messages, size.faults = cmp.Or(*rate, size.rate), cmp.Or(*messages, size.messages), cmp.Or(*faultCount, size.faults)
	r := &rig{
		run: size, t: t, ledger: &ledger{}, random: rand.New(rand.NewPCG(*seed, 0)),
		patience: 2 * brokertest.Patience, topics: []string{mainTopic, quietTopic},
	}
	if *slow {
		r.patience += 2 * 180 * time.Second
	}
	r.env = brokertest.Private(t, broker.Options{Nodes: size.nodes, PluginDir: size.pluginDir, QuickRelease: !*slow})
	r.keepLogs()
	conn, err := amqp091.Dial(r.env.URL)
	require.NoError(t, err)
	r.version, _ = conn.Properties["version"].(string)
	require.NoError(t, conn.Close())
	for _, node := range r.env.Broker.Nodes {
		r.proxies = append(r.proxies, brokertest.NewProxy(t, node.URL()+"?heartbeat=2"))
	}
	for i := range programs {
		r.startConsumer(i)
		r.startPublisher(i)
	}
	return r
}

func (r *rig) keepLogs() {
	dir := cmp.Or(*logDir, r.t.TempDir())
	require.NoError(r.t, os.MkdirAll(dir, 0o755))
	stem := filepath.Join(dir, r.t.Name())
	var err error
	r.log, err = os.OpenFile(stem+".log", os.O_CREATE|os.O_TRUNC|os.O_WRONLY|os.O_APPEND, 0o644)
	require.NoError(r.t, err)
	r.t.Cleanup(func() {
		_ = r.log.Close()
		for _, node := range r.env.Broker.Nodes {
			text, _ := os.ReadFile(filepath.Join(node.Dir, "log"))
			_ = os.WriteFile(stem+"."+node.Name+".log", text, 0o644)
		}
		if text, _ := os.ReadFile(r.log.Name()); r.t.Failed() {
			r.t.Logf("seed %d; the programs' log ends:\n%s", *seed, text[max(0, len(text)-6000):])
		}
	})
}

// start begins each program on another node of a cluster.
func (r *rig) start(place int, s setup) *child {
	for i := range r.proxies {
		s.URLs = append(s.URLs, r.proxies[(place+i)%len(r.proxies)].URL)
	}
	s.Plugin, s.Persistent = r.pluginDir != "", true
	c := r.spawn()
	c.configure(s)
	r.must(c, order{Verb: ping})
	return c
}

func (r *rig) startPublisher(i int) {
	r.publishers[i].Store(r.start(i, setup{Publishes: true, Timeout: publishBound}))
}

func (r *rig) startConsumer(i int) {
	r.consumers[i] = r.start(programs+i, setup{Consumes: true, Timeout: defaultBound, Topics: r.topics})
}

func (r *rig) children() []*child {
	all := slices.Clone(r.consumers[:])
	for i := range r.publishers {
		all = append(all, r.publishers[i].Load())
	}
	return all
}

func (r *rig) subscribe(topic string) {
	r.topics = append(r.topics, topic)
	for _, c := range r.consumers {
		r.must(c, order{Verb: subscribe, Topic: topic})
	}
}

// name returns a name that has not been used.
func (r *rig) name(stem string) string {
	r.names++
	return stem + "-" + strconv.Itoa(r.names)
}

// between picks a duration from the seed.
func (r *rig) between(least, most time.Duration) time.Duration {
	return least + time.Duration(r.random.Int64N(int64(most-least)))
}

func pick[T any](r *rig, among []T) T { return among[r.random.IntN(len(among))] }

func (r *rig) within(limit time.Duration, condition func() bool) bool {
	for deadline := time.Now().Add(limit); !condition(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func (r *rig) await(what string, condition func() bool) {
	r.t.Helper()
	if !r.within(r.patience, condition) {
		r.t.Fatalf("gave up waiting: %s; the queues hold %s", what, tally(r.backlog()))
	}
}

// ctl runs rabbitmqctl, and returns the words of each line.
func (r *rig) ctl(node *broker.Node, args ...string) (rows [][]string) {
	r.t.Helper()
	out, err := node.Ctl(r.t.Context(), append([]string{"--silent"}, args...)...)
	require.NoError(r.t, err)
	for line := range strings.Lines(out) {
		rows = append(rows, strings.Fields(line))
	}
	return rows
}
