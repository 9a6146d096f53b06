package faults

import (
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
	publishers  map[ladder]*millpond.Publisher
	subscribers map[ladder]*millpond.Subscriber
	fuse        fuse
	dying       atomic.Pointer[order]

	mu  sync.Mutex
	out *json.Encoder
}

func runProgram() error {
	p := &program{
		logger: watermill.NewStdLogger(false, false), out: json.NewEncoder(os.Stdout),
		publishers: map[ladder]*millpond.Publisher{}, subscribers: map[ladder]*millpond.Subscriber{},
	}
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
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = p.out.Encode(e)
}

func (p *program) start() error {
	for _, l := range []ladder{mainLadder, quietLadder} {
		err := p.connect(l)
		for p.Persistent && errors.Is(err, millpond.ErrNotConnected) {
			time.Sleep(100 * time.Millisecond)
			err = p.connect(l)
		}
		if err != nil {
			return err
		}
	}
	if !p.Consumes {
		return nil
	}
	retries, err := retry.New(retry.Config{Schedule: retryWaits})
	if err != nil {
		return err
	}
	// The router would log every ack and every failure.
	if p.router, err = message.NewRouter(message.RouterConfig{}, watermill.NopLogger{}); err != nil {
		return err
	}
	p.router.AddMiddleware(retries)
	for _, topic := range p.Topics {
		p.addHandler(topic)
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

func (p *program) connect(l ladder) (err error) {
	config := l.config(p.URLs[0])
	config.Connection.AmqpConfig = &amqp091.Config{Dial: p.fuse.dial}
	// Watermill's default backs off to a minute, which would only make the run longer.
	config.Connection.Reconnect = &amqp.ReconnectConfig{BackoffInitialInterval: 200 * time.Millisecond, BackoffMaxInterval: time.Second}
	options := []millpond.Option{
		millpond.WithPrefix(string(l)), millpond.WithFailover(p.URLs[1:]...), millpond.WithTimeout(p.Timeout),
		millpond.WithConcurrency(32), millpond.WithHooks(observe.Hooks{Retried: p.retried}),
	}
	if p.Plugin {
		options = append(options, millpond.WithPlugin())
	}
	if p.Publishes && p.publishers[l] == nil {
		p.publishers[l], err = millpond.NewPublisher(config, p.logger, options...)
	}
	if p.Consumes && err == nil {
		p.subscribers[l], err = millpond.NewSubscriber(config, p.logger, options...)
	}
	return err
}

func (p *program) addHandler(topic string) {
	p.router.AddConsumerHandler(topic, topic, p.subscribers[ladderOf(topic)], p.handle)
}

func (p *program) handle(msg *message.Message) error {
	now := time.Now()
	var j job
	if err := json.Unmarshal(msg.Payload, &j); err != nil {
		return retry.Permanent(err)
	}
	attempt := retry.Attempt(msg.Context())
	p.emit(event{Try: &try{ID: j.ID, Attempt: attempt, At: now, Due: j.Due}})
	switch {
	case attempt <= j.Failures:
		return errors.New("failing as told")
	case j.Permanent:
		return retry.Permanent(errors.New("failing for good, as told"))
	}
	return nil
}

// retried runs after a retry's copy is confirmed and before the ack.
func (p *program) retried(e observe.Retried) {
	if o := p.dying.Swap(nil); o != nil {
		id, _ := strconv.Atoi(e.UUID)
		p.emit(event{Reply: &reply{Ref: o.Ref, Victim: try{ID: id, Attempt: e.Attempt}}})
		die()
	}
}

func (p *program) obey(o order) {
	r, began := reply{Ref: o.Ref}, time.Now()
	var err error
	switch o.Verb {
	case publish:
		err = p.publish(o)
	case subscribe:
		p.addHandler(o.Topic)
		err = p.router.RunHandlers(context.Background())
	case dieOnRetry:
		p.dying.Store(&o)
		return
	case measure:
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // The first only moves pooled buffers aside.
		runtime.ReadMemStats(&stats)
		r.Goroutines, r.Heap = runtime.NumGoroutine(), int(stats.HeapAlloc)
	case ping:
	}
	if r.Took = time.Since(began); err != nil {
		r.Err, r.TimedOut = err.Error(), errors.Is(err, millpond.ErrTimeout)
	}
	p.emit(event{Reply: &r})
}

func (p *program) publish(o order) error {
	batch := make([]*message.Message, len(o.Jobs))
	for i, j := range o.Jobs {
		j.Due = time.Now().Add(j.Delay)
		payload, err := json.Marshal(j)
		if err != nil {
			return err
		}
		if batch[i] = message.NewMessage(strconv.Itoa(j.ID), payload); j.Delay > 0 {
			delay.Message(batch[i], delay.For(j.Delay))
		}
	}
	if o.Fuse > 0 {
		p.fuse.left.Store(o.Fuse)
	}
	return p.publishers[ladderOf(o.Topic)].Publish(o.Topic, batch...)
}

func (p *program) close() error {
	var errs []error
	if p.router != nil {
		errs = append(errs, p.router.Close())
	}
	for _, subscriber := range p.subscribers {
		errs = append(errs, subscriber.Close())
	}
	for _, publisher := range p.publishers {
		errs = append(errs, publisher.Close())
	}
	return errors.Join(errs...)
}
