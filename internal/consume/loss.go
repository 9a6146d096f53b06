package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"regexp"
	"strconv"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/attempt"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

const (
	// mostRemembered bounds takenBack, in which a message stays if another replica gets it instead.
	mostRemembered = 8192
	// timeoutAttempts is how often a handler may outlast the consumer timeout
	// where no retry policy says.
	timeoutAttempts = 3
)

// timeoutText is the one way in which the broker tells a consumer timeout from other
// failed preconditions. RabbitMQ 4.3 gives -1 where it has to close the channel.
var timeoutText = regexp.MustCompile(`acknowledgement on channel \d+ timed out\. Timeout value used: (-?\d+) ms`)

// loss is the broker taking a channel's messages back.
type loss struct {
	err error
	// timedOut is true if a message was unacked for too long. timeout is how long
	// that is, or zero if the broker did not say.
	timedOut     bool
	timeout      time.Duration
	queueDeleted bool
}

func newLoss(err error, traits Traits) *loss {
	if errors.Is(err, transport.ErrCancelled) {
		return &loss{err: err, timedOut: traits.CancelsOnTimeout, queueDeleted: !traits.CancelsOnTimeout}
	}
	if match := timeoutText.FindStringSubmatch(err.Error()); match != nil {
		ms, _ := strconv.ParseInt(match[1], 10, 64)
		return &loss{err: err, timedOut: true, timeout: wire.Milliseconds(max(ms, 0))}
	}
	return &loss{err: err}
}

// checkLoss notes whether the broker has taken the messages back, and whose fault that was.
func (s *session) checkLoss() {
	if s.loss != nil || s.channel.Context().Err() == nil {
		return
	}
	s.loss = newLoss(context.Cause(s.channel.Context()), s.traits)
	s.stages.abandon(s.loss.err)
	s.acker.close()
	s.consumer = consumer{}
	s.sub.interrupt(s.loss.err)
	if s.loss.timedOut && s.traits.Kind == Fixed {
		s.learned.pace.ceiling = s.learned.pace.window() // Its window can shrink only now that it is lost anyway.
	}

	now := time.Now()
	var oldest time.Duration
	for _, j := range s.held {
		oldest = max(oldest, now.Sub(j.arrived))
	}
	for _, j := range s.held {
		s.learned.takenBack.remember(j.fingerprint, nil)
		j.overran = s.loss.overrun(j, oldest, now)
	}
	s.channel.Close(nil)
}

// overrun is the failure of a job whose handler has caused the loss, and otherwise
// nil. One that spent most of the timeout waiting for a worker has not. oldest is
// the age of the session's oldest message.
func (l *loss) overrun(j *job, oldest time.Duration, now time.Time) error {
	timeout := cmp.Or(l.timeout, oldest)
	ran := now.Sub(j.started)
	switch {
	case !l.timedOut, j.started.IsZero(), now.Sub(j.arrived) < timeout-timeout/50, ran < timeout/2:
		return nil
	case l.timeout > 0:
		return fmt.Errorf("%w of %s", attempt.ErrConsumerTimeout, l.timeout)
	}
	return fmt.Errorf("%w, after %s", attempt.ErrConsumerTimeout, ran.Round(time.Second))
}

// fingerprint recognises a message when it is delivered again. AMQP gives it no identity.
type fingerprint uint64

// takenBack remembers the messages that the broker took back when a channel was lost. When one is
// delivered again, this tells whether its handler caused that loss or it was a bystander.
type takenBack struct {
	seed maphash.Seed
	// causes holds nil for a message that was not at fault.
	causes map[fingerprint]*overrun
}

// overrun is an attempt that outlasted the consumer timeout.
type overrun struct {
	err    error
	handle *attempt.Handle
}

func newTakenBack() takenBack {
	return takenBack{seed: maphash.MakeSeed(), causes: map[fingerprint]*overrun{}}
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
	if !j.redelivered || len(t.causes) == 0 {
		return nil, false
	}
	cause, known = t.causes[j.fingerprint]
	delete(t.causes, j.fingerprint)
	return cause, known
}

// verdict counts the overrun as a failed attempt.
func (o *overrun) verdict() attempt.Verdict {
	if v, hasPolicy := o.handle.Judge(o.err); hasPolicy {
		return v
	}
	v := attempt.Verdict{Reason: o.err.Error(), Wait: time.Second}
	if o.handle.Number >= timeoutAttempts {
		v.Cause = wire.CauseFailed
	}
	return v
}
