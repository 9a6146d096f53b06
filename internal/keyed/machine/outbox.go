package machine

import (
	"time"

	"github.com/millpond-go/millpond/internal/keyed"
)

const (
	// outboxGap is the longest pause between two requests of an outbox that is catching up.
	outboxGap = time.Second
	// longestOutboxWait ends the wait even if old requests keep coming.
	longestOutboxWait = time.Hour
)

// outboxWatch notices that a publisher's transactional outbox is working off a backlog. A message
// from there may be overdue when it arrives, with a cancel that was made in time still behind it.
type outboxWatch struct {
	// made has when the recent requests were made, the last of which came at lastAt.
	made   recentLeast
	lastAt time.Time
}

// newOutboxWatch assumes that the previous dispatcher has just seen an old request.
func newOutboxWatch(now time.Time) outboxWatch {
	var w outboxWatch
	w.see(now, 1)
	return w
}

func (w *outboxWatch) see(now time.Time, made int64) {
	w.made.add(now, outboxGap, made)
	w.lastAt = now
}

// mustWait is true of a message whose delay ran out before it was published, for
// as long as requests keep coming that were made before its due time.
func (w *outboxWatch) mustWait(now time.Time, msg *keyed.Message) bool {
	ranOut := msg.Made != 0 && msg.Made < msg.Due && msg.Grace > 0
	published := time.UnixMilli(msg.Due + msg.Grace)
	return ranOut && now.Sub(w.lastAt) < outboxGap && w.made.least() < msg.Due && now.Sub(published) < longestOutboxWait
}
