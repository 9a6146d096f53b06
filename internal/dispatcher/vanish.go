package dispatcher

import (
	"time"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/transport"
)

// checkForVanished keeps a check going, one every keyed.TouchEvery, for as long as any message that
// takes turns is out. machine/vanish.go says why.
func (t *term) checkForVanished() {
	if t.checkingQueues || !t.machine.HasMembersOut() {
		return
	}
	t.checkingQueues = true
	t.workers.Go(func() {
		defer t.post(func() { t.checkingQueues = false })
		var queues []string
		if transport.Sleep(t.ctx, keyed.TouchEvery) && t.call(func() { queues = t.machine.SilentQueues(time.Now()) }) {
			for _, queue := range queues {
				t.checkQueue(queue)
			}
		}
	})
}

// checkQueue tells the machine how many messages a user's queue has ready. It says nothing while the
// term has inputs to read or apply, since a subscriber's call may be among those.
func (t *term) checkQueue(queue string) {
	ready, err := t.broker.Ready(t.ctx, queue)
	unread, inboxErr := t.broker.Ready(t.ctx, t.Inbox.Name())
	if err != nil || inboxErr != nil || unread > 0 {
		return
	}
	t.post(func() {
		if t.unapplied == nil && !t.isFull() {
			t.machine.QueueChecked(time.Now(), queue, ready)
		}
	})
}
