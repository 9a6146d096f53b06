package ladder

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/observe"
)

// Pool shares ladders among the clients of one connection, so that sixty
// subscribers declare, mend and renew the ladder once. It owns the ladders.
type Pool struct {
	conn *transport.Conn

	mu     sync.Mutex
	shared map[string]*shared // by what shapes a ladder
}

// shared is a ladder, with the Config of each client that holds it.
type shared struct {
	ladder  *Ladder
	holders map[*Config]bool
}

// NewPool returns a pool on a publishing connection, which it does not own.
func NewPool(conn *transport.Conn) *Pool { return &Pool{conn: conn, shared: map[string]*shared{}} }

// Get returns the ladder for config. It logs to its first holder's logger, and
// reports errors to every holder. The last release closes it.
func (p *Pool) Get(config Config) (l *Ladder, release func()) {
	key := fmt.Sprintf("%#v %t", config.Config, config.WithoutDeclare)
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.shared[key]
	if s == nil {
		holders := map[*Config]bool{}
		common := config
		common.OnError = func(event observe.Error) { p.tell(holders, event) }
		s = &shared{ladder: New(p.conn, common), holders: holders}
		p.shared[key] = s
	}
	s.holders[&config] = true
	return s.ladder, func() {
		p.mu.Lock()
		delete(s.holders, &config)
		last := len(s.holders) == 0
		if last {
			delete(p.shared, key)
		}
		p.mu.Unlock()
		if last {
			s.ladder.Close()
		}
	}
}

// tell passes an error on to every holder of a ladder.
func (p *Pool) tell(holders map[*Config]bool, event observe.Error) {
	p.mu.Lock()
	listeners := slices.Collect(maps.Keys(holders))
	p.mu.Unlock()
	for _, holder := range listeners {
		if holder.OnError != nil {
			holder.OnError(event)
		}
	}
}
