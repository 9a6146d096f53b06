package consume

import (
	"time"

	"github.com/millpond-go/millpond/internal/wire"
)

const (
	// stickyOneAtATime is for how many messages a sticky consumer keeps a window
	// of 1 after a suspect. It cannot shrink in time for each.
	stickyOneAtATime = 1000
	// sharedUpTo is the count of returns below which a suspect may be handled while another
	// subscription of the process handles one.
	sharedUpTo = 10
	// nextSuspectAfter keeps a second suspect away while the first is handled. It
	// would come straight back, and each trip past a consumer that is being cancelled can count.
	nextSuspectAfter = 200 * time.Millisecond
)

// isolation is a session's dealings with suspects: messages that may be what kills
// the process. Each is handled while nothing else is held, so that a crash counts
// against it alone. blame.go decides which messages those are.
type isolation struct {
	// suspect waits for the session to hold nothing else, or is with a worker.
	suspect *job
	// exclusive is true while this session has set process.handlingSuspect.
	exclusive bool
	// acksUnconfirmed is set while the broker may not have the acks of moved suspects
	// yet, so that a crash would undo the move. No handler starts meanwhile. A new
	// consumer is the proof that the queue has every ack before it.
	acksUnconfirmed bool
}

func (i *isolation) end() {
	i.suspect = nil
	if i.exclusive {
		i.exclusive = false
		process.handlingSuspect.Store(false)
	}
}

// beginIsolation makes j the suspect, or moves it if it cannot be alone now.
func (s *session) beginIsolation(j *job) {
	s.learned.oneAtATime = 1
	if s.traits.Kind != Elastic {
		s.learned.oneAtATime = stickyOneAtATime
	}
	switch next := s.traits.Limit.isolated(j.history); {
	case s.isolation.suspect != nil:
		s.moveSuspect(j, next, nextSuspectAfter)
	case s.traits.Kind != Elastic && s.consumer.window > 1:
		s.moveSuspect(j, next, 0)
	default:
		s.isolation.suspect = j
	}
}

// startSuspect gives the suspect to a worker once it is alone.
func (s *session) startSuspect() {
	j := s.isolation.suspect
	if j == nil || !j.started.IsZero() || len(s.held) > 1 || s.consumer.window != 1 || s.consumer.stopping() {
		return
	}
	s.isolation.exclusive = process.handlingSuspect.CompareAndSwap(false, true)
	// While its count is low, a message is better off keeping its place than being the process's only suspect.
	mayShare := j.history.suspicion == wire.Unsuspected && j.history.counted < min(sharedUpTo, s.traits.Limit.Returns-1)
	if s.isolation.exclusive || mayShare {
		s.startWork(j)
		return
	}
	s.isolation.end()
	s.moveSuspect(j, s.traits.Limit.isolated(j.history), time.Second)
}

// moveSuspect moves a message in a task. If that fails, the message is handed out as any other.
func (s *session) moveSuspect(j *job, next history, wait time.Duration) {
	if s.traits.Kind == Elastic {
		s.isolation.acksUnconfirmed = true
	} else {
		s.learned.oneAtATime = stickyOneAtATime
	}
	s.startTaskAs(&s.tasks.moving, j, func() outcome { return j.moveOr(unhandled, next, wait) })
}
