package consume

import (
	"fmt"
	"hash/maphash"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/attempt"
	"github.com/millpond-go/millpond/internal/wire"
)

const (
	// mostRemembered bounds the memory of messages that another replica got instead.
	mostRemembered = 8192
	// timeoutAttempts is how often a handler may outlast the consumer timeout
	// where no retry policy says.
	timeoutAttempts = 3
)

// fingerprint recognises a message when it is delivered again. AMQP gives it no identity.
type fingerprint uint64

// takenBack remembers the messages that the broker took from a subscription,
// which can then no longer ack or replace them. It can when they come again.
type takenBack struct {
	seed maphash.Seed
	// causes holds nil for a bystander.
	causes map[fingerprint]*overrun
}

// overrun is an attempt that outlasted the consumer timeout.
type overrun struct {
	err    error
	handle *attempt.Handle
}

func newTakenBack() *takenBack {
	return &takenBack{seed: maphash.MakeSeed(), causes: map[fingerprint]*overrun{}}
}

// fingerprint covers the ends of the payload, and the headers that are text.
func (t *takenBack) fingerprint(d *amqp091.Delivery, r *wire.Record) fingerprint {
	const end = 1024
	size := len(d.Body)
	sum := maphash.Bytes(t.seed, d.Body[:min(size, end)])
	if size > end {
		sum = 31*sum + maphash.Bytes(t.seed, d.Body[size-end:])
	}
	type rest struct {
		key, id, correlation string
		size, failures       int
		due                  int64
	}
	sum += maphash.Comparable(t.seed, rest{d.RoutingKey, d.MessageId, d.CorrelationId, size, r.Failures, r.Due.UnixMilli()})
	for name, value := range d.Headers {
		if text, isText := value.(string); isText {
			sum += maphash.Comparable(t.seed, [2]string{name, text})
		}
	}
	return fingerprint(sum)
}

func (t *takenBack) remember(f fingerprint, cause *overrun) {
	if len(t.causes) >= mostRemembered {
		clear(t.causes)
	}
	if t.causes[f] == nil {
		t.causes[f] = cause
	}
}

// recall tells once whether the broker took this message back, and why.
func (t *takenBack) recall(j *job) (cause *overrun, known bool) {
	if !j.cameBack || len(t.causes) == 0 {
		return nil, false
	}
	cause, known = t.causes[j.fingerprint]
	delete(t.causes, j.fingerprint)
	return cause, known
}

// overran tells whether a job that is with a worker has caused a loss. One
// that spent most of the timeout waiting for a worker has not. oldest is the
// age of the session's oldest message.
func (l *Loss) overran(j *job, oldest time.Duration, now time.Time) bool {
	if !l.TimedOut || j.started.IsZero() {
		return false
	}
	timeout := l.Timeout
	if timeout == 0 {
		timeout = oldest
	}
	return now.Sub(j.arrived) >= timeout-timeout/50 && now.Sub(j.started) >= timeout/2
}

// failure is the error of an attempt that ran for this long.
func (l *Loss) failure(ran time.Duration) error {
	if l.Timeout > 0 {
		return fmt.Errorf("%w of %s", attempt.ErrConsumerTimeout, l.Timeout)
	}
	return fmt.Errorf("%w, after %s", attempt.ErrConsumerTimeout, ran.Round(time.Second))
}

// verdict counts the overrun as a failed attempt.
func (o *overrun) verdict() attempt.Verdict {
	if o.handle.HasPolicy() {
		return o.handle.Judge(o.err)
	}
	v := attempt.Verdict{Reason: o.err.Error(), Wait: time.Second}
	if o.handle.Number >= timeoutAttempts {
		v.Cause = wire.CauseFailed
	}
	return v
}
