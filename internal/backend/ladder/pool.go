package ladder

import (
	"fmt"
	"sync"

	"github.com/millpond-go/millpond/internal/transport"
)

// Pool shares ladders among the clients of one connection, so that sixty
// subscribers declare, mend and renew the ladder once.
type Pool struct {
	Conn *transport.Conn

	mu     sync.Mutex
	shared map[string]*lease
}

type lease struct {
	ladder  *Ladder
	holders int
}

// Get returns the ladder for config, which logs to its first holder's
// logger. The last release closes it.
func (p *Pool) Get(config Config) (s *Ladder, release func()) {
	key := fmt.Sprintf("%#v %t", config.Config, config.WithoutDeclare)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.shared == nil {
		p.shared = map[string]*lease{}
	}
	if p.shared[key] == nil {
		p.shared[key] = &lease{ladder: New(p.Conn, config)}
	}
	l := p.shared[key]
	l.holders++
	return l.ladder, func() {
		p.mu.Lock()
		l.holders--
		last := l.holders == 0
		if last {
			delete(p.shared, key)
		}
		p.mu.Unlock()
		if last {
			l.ladder.Close()
		}
	}
}
