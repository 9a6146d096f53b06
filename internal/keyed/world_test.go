package keyed

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

const ms = time.Millisecond

var (
	epoch     = time.UnixMilli(1_800_000_000_000)
	orders    = plan.Destination{Mode: plan.Hold, Key: "orders"}
	testInbox = plan.Prefix("p").InboxOf(orders)
	// tiny makes a short run merge and compact many times.
	tiny = Limits{ChunkSize: 200, MergeAfter: 3, MaxAge: 2 * time.Second}
)

// steps is a backend that waits in steps of 10 ms, for up to its own length.
type steps time.Duration

func (s steps) Limit() time.Duration { return time.Duration(s) }

func (steps) Round(wait time.Duration) (time.Duration, error) {
	return (wait + 10*ms - 1).Truncate(10 * ms), nil
}

// world is a broker in memory, with a dispatcher that can crash before any of its effects.
type world struct {
	t      testing.TB
	random *rand.Rand
	config Config
	now    time.Time

	// inbox has what is not acked. The dispatcher has been handed the first taken.
	inbox  []amqp091.Delivery
	taken  int
	ladder []waiting
	index  []indexed

	machine *Machine
	// uncommitted is the batch that was sent, and is committed during the next.
	uncommitted *batch
	// late is a crashed dispatcher's chunk, which is still on its way to the index.
	late []byte

	// crashAt says whether the dispatcher dies before its next effect.
	crashAt func() bool
	// onArrival sees each bundle as it enters the inbox.
	onArrival func(Bundle)

	released []released
	answers  []Answer
	faults   []error
}

type waiting struct {
	amqp091.Publishing
	until time.Time
}

type indexed struct {
	body []byte
	seq  uint64
}

type batch struct {
	Output
	size  int
	doubt bool
}

type released struct {
	Release
	at time.Time
}

func newWorld(t testing.TB, seed uint64) *world {
	random := rand.New(rand.NewPCG(seed, 1))
	return &world{
		t: t, random: random, now: epoch, config: Config{Waiter: steps(time.Hour), Limits: tiny, Random: random.Uint64},
		crashAt: func() bool { return false }, onArrival: func(Bundle) {},
	}
}

// request is an item whose payload is its UUID.
func (w *world) request(key, text, uuid string, delay time.Duration) *Item {
	item, err := NewItem("t", rule.Rule{Key: key, Text: text}, w.now, delay)
	require.NoError(w.t, err)
	item.ID = w.random.Uint64()
	if item.Op != Cancel {
		item.UUID = uuid
		item.To = orders
		item.Message = Pack(amqp091.Publishing{MessageId: uuid, Body: []byte(uuid)})
	}
	return item
}

func (w *world) post(items ...*Item) {
	w.arrive(Bundle{ID: w.random.Uint64(), ReplyTo: "caller", Items: items}.Publishing())
}

func (w *world) arrive(p amqp091.Publishing) {
	d := wire.Deliver(p, "", "")
	input, err := ParseInput(d, testInbox, w.now)
	require.NoError(w.t, err)
	w.onArrival(input.Bundle)
	w.inbox = append(w.inbox, d)
}

// advance moves the clock with no dispatcher at work.
func (w *world) advance(by time.Duration) {
	end := w.now.Add(by)
	slices.SortStableFunc(w.ladder, func(a, b waiting) int { return a.until.Compare(b.until) })
	for len(w.ladder) > 0 && !w.ladder[0].until.After(end) {
		next := w.ladder[0]
		w.ladder = w.ladder[1:]
		w.now = next.until
		// The broker's note is cut to the second. This one errs by nothing.
		next.Headers["x-death"] = []wire.Field{amqp091.Table{"time": w.now.Add(-time.Second)}}
		w.arrive(next.Publishing)
	}
	w.now = end
}

// run moves the clock with the dispatcher keeping up.
func (w *world) run(length time.Duration) {
	w.drain()
	for ; length > 0; length -= 20 * ms {
		w.advance(20 * ms)
		w.drain()
	}
}

func (w *world) drain() {
	for w.work(); len(w.inbox) > 0 || w.uncommitted != nil || w.machine == nil; {
		w.work()
	}
}

// ask returns the result of one item, with no crash.
func (w *world) ask(item *Item) Result {
	crashAt := w.crashAt
	defer func() { w.crashAt = crashAt }()
	w.crashAt = func() bool { return false }
	w.drain()
	w.post(item)
	w.drain()
	return w.answers[len(w.answers)-1].Results[0]
}

func (w *world) crash() {
	if w.uncommitted != nil && w.uncommitted.Chunk != nil && w.random.IntN(2) == 0 {
		w.late = w.uncommitted.Chunk.Body
	}
	w.machine = nil
	w.uncommitted = nil
	for i := range w.taken {
		w.inbox[i].Redelivered = true
	}
	w.taken = 0
}

// work takes a dispatcher through one batch, or until it crashes.
func (w *world) work() {
	if w.machine == nil && !w.elect() {
		w.crash()
		return
	}
	size := min(len(w.inbox)-w.taken, 1+w.random.IntN(8))
	var inputs []Input
	for _, d := range w.inbox[w.taken : w.taken+size] {
		input, err := ParseInput(d, testInbox, w.now)
		require.NoError(w.t, err)
		inputs = append(inputs, input)
	}
	w.taken += size
	answers, doubt := w.machine.Apply(w.now, inputs)
	next := &batch{Output: w.machine.Flush(w.now), size: size, doubt: doubt}
	w.faults = append(w.faults, next.Faults...)
	if doubt || w.uncommitted != nil && w.uncommitted.doubt {
		next.Answers = answers
		answers = nil
	}
	if !w.answer(answers) || !w.send(next) || w.uncommitted != nil && !w.commit(w.uncommitted) {
		w.crash()
		return
	}
	w.uncommitted = nil
	if size > 0 || next.Chunk != nil {
		w.uncommitted = next
	}
}

func (w *world) elect() bool {
	w.random.Shuffle(len(w.index), func(i, j int) { w.index[i], w.index[j] = w.index[j], w.index[i] })
	var bodies [][]byte
	for _, c := range w.index {
		bodies = append(bodies, c.body)
	}
	restored := Restore(w.config, bodies, w.now)
	if restored.Damage != nil {
		w.faults = append(w.faults, restored.Damage)
	}
	for i, seq := range restored.Seqs {
		w.index[i].seq = seq
	}
	w.machine = restored.Machine
	survived := w.write(restored.Opening)
	if survived && w.late != nil {
		w.index = append(w.index, indexed{body: w.late})
	}
	w.late = nil
	return survived
}

func (w *world) send(b *batch) bool {
	for _, c := range b.Carriers {
		if w.crashAt() {
			return false
		}
		if c.Wait == 0 {
			w.arrive(c.Seal(testInbox, w.now))
			continue
		}
		wait, _ := w.config.Waiter.Round(c.Wait)
		w.ladder = append(w.ladder, waiting{Publishing: c.Seal(testInbox, w.now), until: w.now.Add(wait)})
	}
	for _, r := range b.Releases {
		if w.crashAt() {
			return false
		}
		w.released = append(w.released, released{Release: r, at: w.now})
	}
	return true
}

func (w *world) answer(answers []Answer) bool {
	for _, answer := range answers {
		if w.crashAt() {
			return false
		}
		decoded, err := ParseAnswer(answer.Encode())
		require.NoError(w.t, err)
		w.answers = append(w.answers, decoded)
	}
	return true
}

func (w *world) commit(b *batch) bool {
	if b.Chunk != nil && !w.write(b.Chunk) || !w.answer(b.Answers) {
		return false
	}
	for range b.size {
		if w.crashAt() {
			return false
		}
		w.inbox = w.inbox[1:]
		w.taken--
	}
	return true
}

func (w *world) write(chunk *Chunk) bool {
	if w.crashAt() {
		return false
	}
	w.index = append(w.index, indexed{body: chunk.Body, seq: chunk.Seq})
	for i := 0; i < len(w.index); {
		switch {
		case !chunk.Retires(w.index[i].seq):
			i++
		case w.crashAt():
			return false
		default:
			w.index = slices.Delete(w.index, i, i+1)
		}
	}
	return true
}

func (w *world) payloads() (payloads []string) {
	for _, r := range w.released {
		payloads = append(payloads, string(r.Body))
	}
	return payloads
}
