package dispatcher

import (
	"time"

	"github.com/millpond-go/millpond/internal/keyed"
)

// lookForVanished checks, in the background, the depth of each user's queue that should hold a
// message that takes turns and of which no subscriber has spoken lately. It sets the time of the
// next check. machine/vanish.go says why.
func (t *term) lookForVanished(now time.Time) {
	if !t.machine.HasMembersOut() {
		t.lookAt = time.Time{}
		return
	}
	due := hasCome(t.lookAt, now)
	if due || t.lookAt.IsZero() {
		t.lookAt = now.Add(keyed.TouchEvery)
	}
	if !due || t.looking {
		return
	}
	queues := t.machine.SilentQueues(now)
	if len(queues) == 0 {
		return
	}
	t.looking = true
	t.workers.Go(func() {
		defer t.post(func() { t.looking = false })
		for _, queue := range queues {
			ready, err := t.broker.Ready(t.ctx, queue)
			// A subscriber's call may be among what the term has not yet read or applied.
			unread, inboxErr := t.broker.Ready(t.ctx, t.Inbox.Name())
			if err == nil && inboxErr == nil && unread == 0 {
				t.post(func() {
					if t.unapplied == nil && !t.isFull() {
						t.machine.Looked(time.Now(), queue, ready)
					}
				})
			}
		}
	})
}
