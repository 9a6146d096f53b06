package dispatcher

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/machine"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/observe"
)

// ErrResigned is a term that ended so that another client can do work that this one cannot.
var ErrResigned = errors.New("it has left the inbox to another client")

// Config is what a term needs besides its Broker.
type Config struct {
	Inbox   plan.Inbox
	Machine machine.Config
	// Limits may be changed by a term, for the next one: see [Limits].
	Limits *Limits
	// Timeout bounds each wait for the index.
	Timeout time.Duration
	// GiveBack returns a delivery to the index. It is nil unless the broker can have a
	// delayed-retry policy, which tells a failed delivery from one that is only returned.
	GiveBack func(tag uint64, asFailed bool) error
	// Stop is closed when the client closes. The term then finishes its work in hand. It
	// first takes up to StopGrace to release the messages that it has found due.
	Stop      <-chan struct{}
	StopGrace time.Duration

	// Report is told of faults that stop nothing.
	Report func(queue string, err error)
	// OnEvent is told what has become of each keyed message. OnDuty is told when the term begins and
	// ends, and how many keys it has.
	OnEvent func(observe.Keyed)
	OnDuty  func(observe.Duty)
}

// term is the state of one call of Serve. Unless a field says otherwise, only Serve's goroutine uses it.
type term struct {
	Config
	broker Broker
	// ctx ends when the term does, and end gives the reason. All goroutines use both.
	ctx     context.Context
	end     context.CancelCauseFunc
	workers sync.WaitGroup
	// began is when the index had been read, which took loadTook.
	began    time.Time
	loadTook time.Duration

	machine *machine.Machine
	// posted has the functions that other goroutines want Serve's goroutine to run.
	posted chan func()
	// storing is set while the store stage has a batch, which it then sends on toCommit.
	storing  bool
	toCommit chan *batch
	// uncommitted counts the batches in both stages.
	uncommitted int

	// unapplied is the input that the machine is to get next, if any.
	unapplied *keyed.Input
	// gathered counts the bytes of the inputs since the last flush.
	gathered int
	lease    lease
	copies   copyQueue

	// dueCarriers has the IDs of the carriers that were sent with no wait, and have not been applied yet.
	dueCarriers map[uint64]bool
	// stopBy is zero until Stop, and then the end of StopGrace. Once it is set, dueCarriers gains no more.
	stopBy time.Time
	// resignAt is when to make way for a successor, or zero.
	resignAt time.Time
	// checkingQueues is set while a check for vanished messages is waiting or under way.
	checkingQueues bool
	// dutyAt is when OnDuty is to be called next, or zero.
	dutyAt time.Time
}

// Serve is the dispatcher of an inbox, beginning with its first delivery. It returns
// nil after Config.Stop, and otherwise the reason why it cannot go on.
func Serve(ctx context.Context, broker Broker, config Config, first amqp091.Delivery) error {
	ctx, end := context.WithCancelCause(ctx)
	t := &term{
		Config: config, broker: broker, ctx: ctx, end: end,
		posted: make(chan func(), keyed.Prefetch), toCommit: make(chan *batch), dueCarriers: map[uint64]bool{},
	}
	log := &indexLog{term: t}
	err := t.serve(log, first)
	end(err)
	t.workers.Wait()
	config.Limits.learn(err, log.heldFor())
	return err
}

func (t *term) serve(log *indexLog, first amqp091.Delivery) error {
	loading := time.Now()
	restored, err := log.load()
	if err != nil {
		return err
	}
	if restored.Damage != nil {
		t.Report(t.Inbox.Index(), restored.Damage)
	}
	t.began = time.Now()
	t.loadTook = t.began.Sub(loading)
	t.lease.renew(loading)
	t.Machine.MessageSize = t.Limits.messageSize()
	t.machine = machine.New(t.Machine, restored.Index, t.began)
	defer t.machine.Close()
	t.reportDuty()
	defer t.OnDuty(observe.Duty{})

	t.run(func() error { return t.commitAll(log) })
	t.loadCopies()
	t.receive(first)
	return t.loop()
}

// run starts a goroutine of the term. If it fails, the term ends.
func (t *term) run(work func() error) {
	t.workers.Go(func() {
		if err := work(); err != nil {
			t.end(err)
		}
	})
}

// post has Serve's goroutine run a function, unless the term ends first.
func (t *term) post(work func()) {
	select {
	case t.posted <- work:
	case <-t.ctx.Done():
	}
}

// call is post, but waits for the function to run. It returns false if the term ends first.
func (t *term) call(work func()) bool {
	done := make(chan struct{})
	t.post(func() {
		work()
		close(done)
	})
	select {
	case <-done:
		return true
	case <-t.ctx.Done():
		return false
	}
}

// lost waits for the reason why a consumer's deliveries have ended.
func (t *term) lost() error {
	<-t.ctx.Done()
	return context.Cause(t.ctx)
}

func (t *term) reportDuty() {
	keys, schedules := t.machine.Size()
	t.OnDuty(observe.Duty{Active: true, Keys: keys, Schedules: schedules})
}
