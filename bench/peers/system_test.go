// Package peers measures keyed messages beside the job queues that a Go program
// would use instead. It is a module of its own, so that users of millpond do not
// depend on those. docs/performance.md has the method.
package peers

import (
	"errors"
	"flag"
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/bench/internal/measure"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

var only = flag.String("peers", "", "run only the peers whose names match this regular expression")

var errNotPending = errors.New("the order was no longer pending")

func TestMain(m *testing.M) { os.Exit(brokertest.Run(m)) }

// system is a contender whose server runs.
type system struct {
	name string
	open opener
}

// opener returns clients of an empty queue, which give each order that comes
// due to handle. Only one system has clients at a time.
type opener func(p polling, handle func(payload []byte)) scheduler

// scheduler is a system's clients. Each call returns once the server has stored it.
type scheduler interface {
	// schedule returns how to cancel the order, which fails if it was not pending.
	schedule(key string, payload []byte, due time.Time) (cancel func() error, err error)
	// settle waits for any work that the calls so far have left to the background.
	settle()
	close()
}

// polling is how often a peer looks for orders that are due. millpond does not poll.
type polling string

const (
	defaultPolling polling = "default polling"
	fastPolling    polling = "fast polling"
)

// fastInterval is that of River's own benchmark.
const fastInterval = 20 * time.Millisecond

// interval is zero for the default, as every peer's config has it.
func (p polling) interval() time.Duration {
	if p == fastPolling {
		return fastInterval
	}
	return 0
}

// contender is a peer whose server is still to be started.
type contender struct {
	name  string
	start func(*testing.B) opener
}

// jobQueues are the contenders that have unique jobs.
func jobQueues() []contender {
	syncing := []string{"--appendonly", "yes", "--appendfsync", "always"}
	return []contender{
		{"asynq syncing, 1 server", startAsynq(1, syncing...)},
		{"asynq syncing, 16 servers", startAsynq(16, syncing...)},
		{"asynq unsynced, 4 servers", startAsynq(4)},
		{"River", startRiver},
	}
}

func contenders() []contender {
	return append(jobQueues(), contender{"watermill-sql", startWatermillSQL})
}

// systems starts the servers of millpond, which is the first, and of the contenders that -peers asks for.
func systems(b *testing.B, others []contender, subscriberOptions ...millpond.Option) []system {
	all := []system{{name: measure.Ours, open: startMillpond(b, subscriberOptions...)}}
	wanted := regexp.MustCompile(*only)
	for _, c := range others {
		if wanted.MatchString(c.name) {
			all = append(all, system{name: c.name, open: c.start(b)})
		}
	}
	return all
}
