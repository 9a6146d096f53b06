package faults

import (
	"cmp"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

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
	// native is set by newRig if the broker has native delay, so that no short delay passes a rung.
	native bool
	nodes  int
	// pluginDir selects the plugin backend.
	pluginDir string
	// rate is in messages per second.
	rate, messages, faults int
	// keyedRate is in calls on keys per second, and 0 in a run with no keys.
	keyedRate, operations int
	// longest is the longest delay in the steady traffic.
	longest time.Duration
	// brief runs leave out the faults that take long.
	brief bool
	// unshielded runs leave the ladder open to a drop-head policy.
	unshielded bool
	// program is the binary that new processes run. Default this one.
	program string
	// formatTwoOnly keeps to the calls and rules that programs of format 2 have.
	formatTwoOnly bool
	// withoutDispatching keeps the usual publishers and consumers from standing for election.
	withoutDispatching bool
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
	network *brokertest.Network
	// proxies lead to each node, for each place: the publishers, then the consumers.
	proxies [2 * programs]brokertest.Proxies
	began   time.Time
	ledger  *ledger
	random  *rand.Rand
	log     *os.File
	// patience is how long a message that is due may take.
	patience time.Duration

	publishers [programs]atomic.Pointer[child]
	consumers  [programs]*child
	topics     []topic // that the consumers subscribe to
	// standing are the series that every publisher publishes as it starts.
	standing []*series
	names    int
	// farBehind holds the steady traffic back.
	farBehind atomic.Bool
	// bystanders is the worst lateness beside a stuck destination.
	bystanders time.Duration
}

func newRig(t *testing.T, size run) *rig {
	size.rate = cmp.Or(*rate, size.rate)
	size.messages = cmp.Or(*messages, size.messages)
	size.operations = cmp.Or(*operations, size.operations)
	size.faults = cmp.Or(*faultCount, size.faults)
	if *commit != "" {
		size.program = programOf(t, *commit)
		size.formatTwoOnly = true
	}
	size.program = cmp.Or(size.program, thisProgram(t))
	r := &rig{
		run: size, t: t, began: time.Now(), ledger: &ledger{}, random: rand.New(rand.NewPCG(*seed, 0)),
		patience: 2 * brokertest.Patience, topics: []topic{mainTopic, quietTopic, quietQueue},
	}
	if r.nodes > 1 {
		// A request that a partition swallows keeps its channel waiting for up to a minute, and the next may too.
		r.patience *= 2
	}
	if *slow {
		r.patience += 2 * 180 * time.Second
	}
	options := broker.Options{Nodes: size.nodes, PluginDir: size.pluginDir, QuickRelease: !*slow}
	if *logDir != "" {
		options.Config = []string{"log.console.level = info"}
	}
	r.env, r.network = brokertest.Cluster(t, options)
	r.native = r.env.HasNativeDelay()
	r.keepLogs()
	if r.keyedRate > 0 {
		r.topics = append(r.topics, keyedTopics[1])
		r.planStanding()
	}
	for place := range r.proxies {
		for _, node := range r.env.Broker.Nodes {
			r.proxies[place] = append(r.proxies[place], brokertest.NewProxy(t, node.URL()+"?heartbeat=2"))
		}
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
		if r.t.Failed() {
			text, _ := os.ReadFile(r.log.Name())
			r.t.Logf("seed %d; the programs' log ends:\n%s", *seed, text[max(0, len(text)-6000):])
		}
	})
}

func (r *rig) launch(place int, s setup) *child { return r.launchProgram(r.program, place, s) }

// launchProgram begins each place's program on another node of a cluster.
func (r *rig) launchProgram(program string, place int, s setup) *child {
	for i := range r.nodes {
		s.URLs = append(s.URLs, r.proxies[place][(place+i)%r.nodes].URL)
	}
	s.Plugin = r.pluginDir != ""
	s.Persistent = true
	c := r.spawn(program)
	c.configure(s)
	return c
}

// start returns once the program has connected and subscribed.
func (r *rig) start(place int, s setup) *child {
	c := r.launch(place, s)
	r.must(c, order{Verb: ping})
	return c
}

func (r *rig) startPublisher(i int) {
	publisher := r.start(i, setup{Publishes: true, Timeout: publishBound, WithoutDispatching: r.withoutDispatching})
	for _, s := range r.standing {
		r.await("a Publish of the series "+s.Key, func() bool { return r.publishSeries(publisher, s) })
	}
	r.publishers[i].Store(publisher)
}

func (r *rig) restart(place int) {
	if place < programs {
		r.startPublisher(place)
	} else {
		r.startConsumer(place - programs)
	}
}

func (r *rig) startConsumer(i int) {
	r.consumers[i] = r.start(programs+i, r.consumerSetup())
}

func (r *rig) consumerSetup() setup {
	return setup{Timeout: defaultBound, Topics: r.topics, WithoutDispatching: r.withoutDispatching}
}

// children are in the order of their places.
func (r *rig) children() (all []*child) {
	for i := range r.publishers {
		all = append(all, r.publishers[i].Load())
	}
	return append(all, r.consumers[:]...)
}

func (r *rig) subscribe(t topic) {
	r.topics = append(r.topics, t)
	for _, c := range r.consumers {
		r.must(c, order{Verb: subscribe, Topic: t})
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

func pick[T any](r *rig, among []T) T { return pickFrom(r.random, among) }

func pickFrom[T any](random *rand.Rand, among []T) T { return among[random.IntN(len(among))] }

func (r *rig) await(what string, condition func() bool) {
	r.t.Helper()
	if !brokertest.Within(r.patience, condition) {
		r.t.Errorf("%s gave up waiting: %s", time.Now().Format(time.TimeOnly), what)
		r.describeQueues()
		r.t.FailNow()
	}
}

// describeQueues asks every node, since those of a split cluster disagree.
func (r *rig) describeQueues() {
	for _, node := range r.env.Broker.Nodes {
		out, err := node.Ctl(r.t.Context(), "list_queues", "--timeout", "15", "name", "leader", "messages", "messages_unacknowledged", "consumers")
		r.t.Logf("%s: %v\n%s", node.Name, err, out)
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
