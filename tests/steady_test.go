package tests

import (
	"bytes"
	"net"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

// Parts of frames: the class, the method, its first arguments, and the closing byte if no more follow.
var (
	basicConsume   = []byte{0, 60, 0, 20, 0, 0}
	exchangeDelete = []byte{0, 40, 0, 20, 0, 0}
	channelOpen    = []byte{0, 20, 0, 10, 0, 0xce}
	channelCloseOK = []byte{0, 20, 0, 41, 0xce}
)

// transcript is what some clients have written to the broker.
type transcript struct {
	mu      sync.Mutex
	written []byte
}

type transcribed struct {
	net.Conn
	to *transcript
}

func (c transcribed) Write(p []byte) (int, error) {
	c.to.mu.Lock()
	c.to.written = append(c.to.written, p...)
	c.to.mu.Unlock()
	return c.Conn.Write(p)
}

func transcribe(config amqp.Config) (amqp.Config, *transcript) {
	to := &transcript{}
	config.Connection.AmqpConfig = &amqp091.Config{Dial: func(network, address string) (net.Conn, error) {
		conn, err := net.Dial(network, address)
		return transcribed{Conn: conn, to: to}, err
	}}
	return config, to
}

func (t *transcript) count(part []byte) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return bytes.Count(t.written, part)
}

func TestSteadyDelaysAndRetriesOpenNoChannels(t *testing.T) {
	w := ladder(t)
	w.Hurry()
	config, written := transcribe(w.queues())
	topic := w.Name("t")
	tries := handle(t, w.sub(config), topic, failFirst(1), schedule(t, 20*ms))
	pub := w.pub(config)
	flowFor := func(d time.Duration) {
		for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(200 * ms) {
			require.NoError(t, pub.Publish(topic, many(1, 110*ms)...))
			expectTries(t, tries, 1, 2)
		}
	}
	flowFor(4 * time.Second)
	before := written.count(channelOpen)
	require.Positive(t, before)
	flowFor(5 * time.Second) // Each kind of upkeep comes round in this time.
	// Each of the three connections keeps another channel when two requests first coincide.
	assert.LessOrEqual(t, written.count(channelOpen)-before, 3)
}

func TestASubscriberOnAVhostWithNoDelaysIsRefusedNothingAfterItsStart(t *testing.T) {
	w := managed(t)
	w.Hurry()
	config, written := transcribe(amqp.NewDurableQueueConfig(w.URL))
	subscribe(t, w.sub(config), "t")
	time.Sleep(5 * time.Second)
	// Each refusal is a line in the broker's log, and costs the channel.
	refusals := func() int { return written.count(channelCloseOK) }
	before := refusals()
	require.Positive(t, before)
	time.Sleep(5 * time.Second) // Each kind of upkeep comes round in this time.
	assert.Equal(t, before, refusals())
	assert.Zero(t, written.count(exchangeDelete), "RabbitMQ 4.3 closes the connection of one of two clients that do so at once")
	assert.Equal(t, []string{"t"}, w.Queues(""))
}

func TestAStuckParkedMessageLeavesOtherRoutesAlone(t *testing.T) {
	w := managed(t)
	ours := `^(` + w.Prefix + `\.v1\..*|amq\.default)$`
	config, written := transcribe(millpond.NewQueueConfig(w.User("app", rabbithole.Permissions{Configure: ours, Write: ours, Read: ours})))
	hook, errs := upkeepErrors()
	pub := w.pub(config, hook)
	require.NoError(t, pub.Publish("t", delayed("m", time.Hour)))
	lane := w.Queues(".lane.t.")[0]
	bindings := func() int { return written.count([]byte(lane[len(lane)-16:] + ".#")) }
	began := time.Now()
	before := bindings()

	w.rawPublish(w.Prefix+".v1.parked", "", amqp091.Publishing{Headers: amqp091.Table{
		"x-millpond-due": strconv.FormatInt(time.Now().UnixMilli(), 10), "x-millpond-exchange": "forbidden", "x-millpond-key": "k",
	}})
	for range 5 {
		assert.ErrorContains(t, next(t, errs), "forbidden")
		require.NoError(t, pub.Publish("t", delayed("m", time.Hour)))
	}
	sweeps := int(time.Since(began) / (10 * time.Second))
	assert.LessOrEqual(t, bindings()-before, sweeps)
}

func TestAReconnectMakesNoScratchQueue(t *testing.T) {
	w := ladder(t).onRungs()
	proxy := brokertest.NewProxy(t, w.URL)
	config, written := transcribe(millpond.NewQueueConfig(proxy.URL))
	topic := w.Name("t")
	messages := subscribe(t, w.sub(config), topic)
	pub := w.pub(config)
	scratches := func() int {
		w.Eventually("a delay to be accepted", func() bool { return pub.Publish(topic, many(1, 110*ms)...) == nil })
		acked(t, messages)
		return written.count([]byte(".scratch."))
	}
	// The subscriber joins the upkeep a little later, and declares what that needs.
	w.Eventually("both clients to mend", func() bool {
		scratches()
		found, err := w.Channel().QueueDeclarePassive(w.Prefix+".v1.parked", true, false, false, false, nil)
		time.Sleep(quiet)
		return err == nil && found.Consumers == 2
	})
	before := scratches()
	require.Positive(t, before)
	proxy.Cut()
	assert.Equal(t, before, scratches())
}

func TestRenewingAnIdleLadderAttachesNoFurtherConsumer(t *testing.T) {
	w := managed(t).onRungs()
	w.Hurry()
	config, written := transcribe(w.queues())
	require.NoError(t, w.pub(config).Publish("t", delayed("m", 48*time.Hour)))
	rung := w.rung("2d")
	// Each consumer that comes or goes is an entry in the rung's log.
	attached := func() int { return written.attached(rung) }
	looks := func() int { return written.count([]byte(rung)) }
	awaitRounds := func(n int) {
		before := looks()
		w.Eventually("some rounds of renewing", func() bool { return looks() >= before+4*n })
	}
	awaitRounds(2)
	before := attached()
	require.Positive(t, before)
	awaitRounds(2)
	assert.Equal(t, before, attached())
	found, err := w.Channel().QueueDeclarePassive(rung, true, false, false, false, nil)
	require.NoError(t, err)
	assert.Equal(t, amqp091.Queue{Name: rung, Messages: 1, Consumers: 1}, found)
}
