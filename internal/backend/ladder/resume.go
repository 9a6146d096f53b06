package ladder

import (
	"errors"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/interval"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// lookEvery is how soon a program notices that another has begun to delay.
const lookEvery = 10 * time.Second

// Resume starts upkeep as soon as the vhost has a ladder, whoever made it. It looks
// on conn, so that a subscriber needs no second connection until then.
func (l *Ladder) Resume(conn *transport.Conn) {
	if l.MayDeclare() {
		l.resumed.Do(func() { l.spawn(func() { l.awaitLadder(conn) }) })
	}
}

func (l *Ladder) awaitLadder(conn *transport.Conn) {
	look := l.hasLadder
	for !l.keptUp.Load() {
		link, err := conn.Await(l.open)
		if err != nil {
			return
		}
		found, err := look(link)
		if found {
			// Declaring what exists already shows whether this user may keep it up.
			err = declare.Unsaved(l.open, link, l.Prefix.LevelExchange(plan.Start))
		}
		switch {
		case transport.Code(err) == amqp091.AccessRefused:
			return
		case err != nil:
			l.config.report(l.open, "look for the ladder", "", err)
		case found:
			l.startUpkeep()
			_, _ = l.conn.Link(l.open) // Upkeep awaits the connection, which dials on first use.
			return
		default:
			look = l.hasRegistry
		}
		transport.Sleep(l.open, interval.Of(l.Prefix, lookEvery))
	}
}

// hasLadder finds a ladder of any release, and costs a line in the broker's log if there is none.
func (l *Ladder) hasLadder(link *transport.Link) (bool, error) {
	err := declare.Verify(l.open, link, l.Prefix.LevelExchange(plan.Start))
	if errors.Is(err, transport.ErrMissing) {
		return false, nil
	}
	return err == nil, err
}

// hasRegistry costs no such line.
func (l *Ladder) hasRegistry(link *transport.Link) (bool, error) {
	return declare.InUse(l.open, link, l.Prefix.Registry())
}
