package dispatcher

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/index"
	"github.com/millpond-go/millpond/internal/keyed/machine"
	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
	"github.com/millpond-go/millpond/observe"
)

const (
	ms  = time.Millisecond
	day = 24 * time.Hour

	stopGrace = 500 * ms
)

var (
	orders    = plan.Destination{Mode: plan.Hold, Key: "orders"}
	testInbox = plan.Prefix("p").InboxOf(orders)
	// tiny makes a short run merge, compact and cut chunks many times.
	tiny     = index.Limits{ChunkSize: 200, PartSize: 600, MergeAfter: 3, MaxAge: 2 * time.Second}
	errCrash = errors.New("crashed")
)

// world is a broker in memory, on the clock of a synctest bubble. It elects one real
// term after another, and any of them can crash before or after any of its effects.
type world struct {
	t     *testing.T
	start time.Time

	// These are set before the first dispatcher starts.
	limits    *Limits
	copyBytes int
	// noMemory leaves the dispatcher no room for any payload, as other backlogs may.
	noMemory bool
	// latency is the most that an effect takes.
	latency time.Duration
	// lag is the least time that a carrier takes to come back.
	lag time.Duration
	// behind is how far the clocks of the broker and the publishers are behind the dispatcher's.
	behind time.Duration

	mu     sync.Mutex // guards the rest
	random *rand.Rand
	// crashes says whether the dispatcher dies at its next chance.
	crashes func() bool
	// destination says what becomes of a message, and after how long.
	destination func(plan.Destination, amqp091.Publishing) (machine.Outcome, time.Duration)
	maxSize     int
	// copiesFault is what a write to the queue of copies fails with, or nil.
	copiesFault error

	inbox, index queue
	copies       [][]byte
	ladder       []*waiting
	// ladderBytes counts all that has been put on the ladder.
	ladderBytes int
	// session is the elected dispatcher's, or nil.
	session *session
	// stop ends the running of dispatchers, and stopped is closed once it has.
	stop, stopped chan struct{}
	terms         int

	// queued has those of the released that no subscriber has taken.
	released, queued []release
	// arrivals has a token when queued may have grown.
	arrivals    chan struct{}
	answers     map[uint64][]answered
	deadLetters []amqp091.Publishing
	faults      []error
}

// release is a message that its destination has taken.
type release struct {
	amqp091.Publishing
	wire.Entry
	to plan.Destination
	at time.Time
}

// waiting is a carrier on the ladder.
type waiting struct {
	amqp091.Publishing
	until time.Time
	timer *time.Timer
}

type answered struct {
	keyed.Answer
	at time.Time
}

// inWorld runs a test in a bubble of its own. No dispatcher runs until w.elect.
func inWorld(t *testing.T, seed uint64, test func(w *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{
			t: t, start: time.Now(), limits: NewLimits(), copyBytes: machine.DefaultCopyBytes,
			random: rand.New(rand.NewPCG(seed, 1)), crashes: func() bool { return false }, maxSize: 16 << 20,
			answers: map[uint64][]answered{}, arrivals: make(chan struct{}, 1),
		}
		w.setDestination(func(plan.Destination) keyed.HoldCause { return "" })
		defer func() {
			w.resign()
			w.purgeLadder()
		}()
		test(w)
	})
}

func (w *world) locked(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

// setDestination has every message answered at once.
func (w *world) setDestination(refusal func(plan.Destination) keyed.HoldCause) {
	w.locked(func() {
		w.destination = func(to plan.Destination, _ amqp091.Publishing) (machine.Outcome, time.Duration) {
			return machine.Outcome{Cause: refusal(to)}, 0
		}
	})
}

// refuse has every destination refuse for this cause, or with "" take all.
func (w *world) refuse(cause keyed.HoldCause) {
	w.setDestination(func(plan.Destination) keyed.HoldCause { return cause })
}

func (w *world) intN(n int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.random.IntN(n)
}

// now is the true time.
func (w *world) now() time.Time { return time.Now().Add(-w.behind) }

// run lets time pass, and all that is then to be done.
func (w *world) run(length time.Duration) {
	time.Sleep(length)
	synctest.Wait()
}

// elect runs one dispatcher after another, until resign or kill.
func (w *world) elect() {
	stop := make(chan struct{})
	stopped := make(chan struct{})
	w.locked(func() {
		w.stop = stop
		w.stopped = stopped
	})
	go func() {
		defer close(stopped)
		for {
			err := w.serve(stop)
			if err != nil && !errors.Is(err, errCrash) && !errors.Is(err, ErrResigned) {
				w.locked(func() { w.faults = append(w.faults, err) })
			}
			select {
			case <-stop:
				return
			case <-time.After(ms):
			}
		}
	}()
	w.arrive(keyed.Probe())
	synctest.Wait()
}

func (w *world) serve(stop chan struct{}) error {
	ctx, end := context.WithCancelCause(context.Background())
	s := &session{world: w, ctx: ctx, end: end}
	w.locked(func() {
		w.session = s
		s.requests = w.inbox.consume(s, keyed.Prefetch)
	})
	defer w.locked(func() { s.close(errCrash) })
	var first amqp091.Delivery
	select {
	case first = <-s.requests.deliveries:
	case <-ctx.Done():
		return nil
	case <-stop:
		return nil
	}
	w.locked(func() {
		w.terms++
		s.chunks = w.index.consume(s, 1<<16)
	})
	memory := machine.NewMemory(w.copyBytes)
	if w.noMemory {
		memory = &machine.Memory{}
	}
	return Serve(ctx, s, Config{
		Inbox: testInbox, Limits: w.limits, Timeout: 15 * time.Second, Stop: stop, StopGrace: stopGrace,
		Machine: machine.Config{RoundWait: roundUp, Random: rand.Uint64, Memory: memory},
		Report:  func(_ string, err error) { w.locked(func() { w.faults = append(w.faults, err) }) },
		OnEvent: func(observe.Keyed) {}, OnDuty: func(observe.Duty) {},
	}, first)
}

func roundUp(wait time.Duration) (time.Duration, error) {
	return (wait + 10*ms - 1).Truncate(10 * ms), nil
}

// resign closes the dispatcher's client, and leaves the inbox with none.
func (w *world) resign() {
	if w.stop != nil {
		close(w.stop)
		<-w.stopped
		w.stop = nil
	}
}

// kill is resign with no chance to finish.
func (w *world) kill() {
	w.locked(func() {
		close(w.stop)
		if w.session != nil {
			w.session.close(errCrash)
		}
	})
	<-w.stopped
	w.stop = nil
}

func (w *world) purgeLadder() {
	w.locked(func() {
		for _, carrier := range w.ladder {
			carrier.timer.Stop()
		}
		w.ladder = nil
	})
}

func (w *world) arrive(p amqp091.Publishing) { w.locked(func() { w.inbox.add(p) }) }

// message is a request whose payload is its UUID. With a delay of 0 it has none.
func (w *world) message(key, text, uuid string, delay time.Duration) *keyed.Message {
	timing := keyed.Timing{Made: w.now(), Published: w.now()}
	if delay != 0 {
		timing.DelayEnds = w.now().Add(delay)
	}
	return w.timed(key, text, uuid, timing)
}

func (w *world) timed(key, text, uuid string, timing keyed.Timing) *keyed.Message {
	msg, err := keyed.NewMessage("t", rule.Rule{Key: key, Text: text}, timing)
	require.NoError(w.t, err)
	msg.UUID = uuid
	msg.To = orders
	msg.Payload = keyed.Pack(amqp091.Publishing{MessageId: uuid, Body: []byte(uuid)})
	return msg
}

// padded gives a message a body of this size.
func padded(msg *keyed.Message, size int) *keyed.Message {
	msg.Payload += string(make([]byte, size-len(msg.UUID)))
	return msg
}

func call(op keyed.Op, key string) *keyed.Call {
	c := &keyed.Call{Op: op, Topic: "t", Key: key}
	if op == keyed.Fire {
		c.Time = time.Now().UnixMilli()
	}
	return c
}

// post publishes items as one call does, and returns the ID of the last bundle.
func (w *world) post(items ...keyed.Item) (bundle uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, run := range keyed.Split(items, keyed.BundleSize) {
		bundle = w.addBundle(run)
	}
	return bundle
}

// addBundle needs the lock.
func (w *world) addBundle(items []keyed.Item) (id uint64) {
	id = rand.Uint64()
	w.inbox.add(keyed.Bundle{ID: id, ReplyTo: "caller", Items: items}.Publishing(wire.Record{}))
	return id
}

// ask waits for the result of a call.
func (w *world) ask(c *keyed.Call) keyed.Result {
	w.t.Helper()
	bundle := w.post(c)
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(ms) {
		synctest.Wait()
		if answers := snapshot(w, func() []answered { return w.answers[bundle] }); len(answers) > 0 {
			return answers[0].Results[0]
		}
	}
	require.FailNow(w.t, "no answer came", "faults: %v", w.reported())
	return keyed.Result{}
}

func (w *world) asker() keyed.Asker {
	return func(_ context.Context, c keyed.Call) (keyed.Result, error) { return w.ask(&c), nil }
}

func (w *world) summary() *keyed.Summary { return w.ask(&keyed.Call{Op: keyed.Count}).Counts.Summary }

func snapshot[T any](w *world, list func() []T) []T {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(list())
}

func (w *world) releases() []release { return snapshot(w, func() []release { return w.released }) }
func (w *world) reported() []error   { return snapshot(w, func() []error { return w.faults }) }

// payloads lists the releases by the UUIDs with which their bodies start.
func (w *world) payloads() (payloads []string) {
	for _, r := range w.releases() {
		payloads = append(payloads, r.payload())
	}
	return payloads
}

func (r release) payload() string {
	if end := slices.Index(r.Body, 0); end >= 0 {
		return string(r.Body[:end])
	}
	return string(r.Body)
}

// dues lists the due times of the releases, since the world began.
func (w *world) dues() (dues []time.Duration) {
	for _, r := range w.releases() {
		dues = append(dues, time.UnixMilli(r.Due).Sub(w.start))
	}
	return dues
}

// after is time.After, but makes no timer that is due at once. Go's race detector can
// crash when two goroutines of a synctest bubble fire such timers at the same moment.
func after(d time.Duration) <-chan time.Time {
	if d > 0 {
		return time.After(d)
	}
	now := make(chan time.Time)
	close(now)
	return now
}
