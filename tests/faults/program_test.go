package faults

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/middleware/retry"
	"github.com/millpond-go/millpond/observe"
)

// program is what runs in a child process: an ordinary user of millpond that
// does as its input says, and writes down what happens.
type program struct {
	setup
	logger      watermill.LoggerAdapter
	router      *message.Router
	publishers  clients[*millpond.Publisher]
	subscribers clients[*millpond.Subscriber]
	fuse        fuse
	dying       atomic.Pointer[order]

	writing sync.Mutex
	out     *json.Encoder
}

func runProgram() error {
	p := &program{logger: watermill.NewStdLogger(false, false), out: json.NewEncoder(os.Stdout)}
	in := json.NewDecoder(os.Stdin)
	p.emit(event{Reply: &reply{}}) // Loaded, and waiting for the setup.
	if err := in.Decode(&p.setup); err != nil {
		return err
	}
	if err := p.start(); err != nil {
		return err
	}
	var busy sync.WaitGroup
	for {
		var o order
		if in.Decode(&o) != nil {
			busy.Wait()
			return p.close()
		}
		busy.Go(func() { p.obey(o) })
	}
}

// emit does not buffer, so what was written outlives a kill -9.
func (p *program) emit(e event) {
	p.writing.Lock()
	defer p.writing.Unlock()
	_ = p.out.Encode(e)
}

func (p *program) start() error {
	if p.Publishes {
		if _, err := p.publisher(mainTopic); err != nil {
			return err
		}
	}
	if len(p.Topics) == 0 {
		return nil
	}
	retries, err := retry.New(retry.Config{Schedule: retryWaits})
	if err != nil {
		return err
	}
	// The router would log every ack and every failure.
	p.router = message.NewDefaultRouter(watermill.NopLogger{})
	p.router.AddMiddleware(retries)
	for _, t := range p.Topics {
		if err := p.addHandler(t); err != nil {
			return err
		}
	}
	stopped := make(chan error, 1)
	go func() { stopped <- p.router.Run(context.Background()) }()
	select {
	case <-p.router.Running():
		return nil
	case err := <-stopped:
		return err
	}
}

func (p *program) config(c client) amqp.Config {
	config := c.config(p.URLs[0])
	config.Connection.AmqpConfig = &amqp091.Config{Dial: p.fuse.dial}
	return config
}

func (p *program) options(c client) []millpond.Option {
	options := []millpond.Option{
		millpond.WithPrefix(string(c.Ladder)), millpond.WithFailover(p.URLs[1:]...), millpond.WithTimeout(p.Timeout),
		millpond.WithHooks(observe.Hooks{Retried: p.retried, Dispatcher: func(d observe.Dispatcher) { p.emit(event{Dispatcher: &d}) }}),
	}
	if p.Plugin {
		options = append(options, millpond.WithPlugin())
	}
	if p.WithoutDispatching {
		options = append(options, millpond.WithoutDispatching())
	}
	return options
}

func (p *program) publisher(t topic) (*millpond.Publisher, error) {
	return p.publishers.get(t.client, p.Persistent, func() (*millpond.Publisher, error) {
		return millpond.NewPublisher(p.config(t.client), p.logger, p.options(t.client)...)
	})
}

func (p *program) addHandler(t topic) error {
	subscriber, err := p.subscribers.get(t.client, p.Persistent, func() (*millpond.Subscriber, error) {
		options := append(p.options(t.client), millpond.WithConcurrency(cmp.Or(t.Concurrency, 32)))
		return millpond.NewSubscriber(p.config(t.client), p.logger, options...)
	})
	if err == nil {
		p.router.AddConsumerHandler(t.Name, t.Name, subscriber, p.handle)
	}
	return err
}

func (p *program) handle(msg *message.Message) error {
	now := time.Now()
	var j job
	if err := json.Unmarshal(msg.Payload, &j); err != nil {
		return retry.Permanent(err)
	}
	if j.Series != nil {
		p.handleTick(msg, *j.Series, now)
		return nil
	}
	attempt := retry.Attempt(msg.Context())
	// A try is written down after its work, so that one which a kill cut short does not count.
	time.Sleep(j.Work)
	p.emit(event{Try: &try{ID: j.ID, Attempt: attempt, At: now, Due: j.Due}})
	switch {
	case j.Harm == crashes:
		die()
	case attempt <= j.Failures:
		return errors.New("failing as told")
	case j.Permanent:
		return retry.Permanent(errors.New("failing for good, as told"))
	}
	return nil
}

// retried runs after a retry's copy is confirmed and before the ack.
func (p *program) retried(e observe.Retried) {
	o := p.dying.Swap(nil)
	if o == nil {
		return
	}
	id, _ := strconv.Atoi(e.UUID)
	p.emit(event{Reply: &reply{Ref: o.Ref, Victim: try{ID: id, Attempt: e.Attempt}}})
	die()
}

func (p *program) obey(o order) {
	r := reply{Ref: o.Ref, Began: time.Now()}
	var err error
	switch o.Verb {
	case publish:
		err = p.publish(o)
	case subscribe:
		err = errors.Join(p.addHandler(o.Topic), p.router.RunHandlers(context.Background()))
	case dieOnRetry:
		p.dying.Store(&o)
		return
	case measure:
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // The first only moves pooled buffers aside.
		runtime.ReadMemStats(&stats)
		r.Goroutines = runtime.NumGoroutine()
		r.Heap = int(stats.HeapAlloc)
	case ping:
	default:
		err = p.useKey(o, &r)
	}
	r.Took = time.Since(r.Began)
	if err != nil {
		r.Err = err.Error()
		r.TimedOut = errors.Is(err, millpond.ErrTimeout)
	}
	p.emit(event{Reply: &r})
}

func (p *program) publish(o order) error {
	publisher, err := p.publisher(o.Topic)
	if err != nil {
		return err
	}
	batch := make([]*message.Message, len(o.Jobs))
	for i, j := range o.Jobs {
		batch[i] = j.message()
	}
	if o.Fuse > 0 {
		p.fuse.left.Store(o.Fuse)
	}
	return publisher.Publish(o.Topic.Name, batch...)
}

// message stamps the job with its due time. A negative delay is one that has run out.
func (j job) message() *message.Message {
	j.Due = time.Now().Add(j.Delay)
	payload, _ := json.Marshal(j) // A job has no field that can fail.
	msg := message.NewMessage(strconv.Itoa(j.ID), payload)
	if j.Delay != 0 {
		delay.Message(msg, delay.For(j.Delay))
	}
	return msg
}

func (p *program) close() error {
	var err error
	if p.router != nil {
		err = p.router.Close()
	}
	return errors.Join(err, p.subscribers.close(), p.publishers.close())
}
