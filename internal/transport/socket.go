package transport

import (
	"net"
	"sync"
)

// highWater is how many unsent bytes make publishers wait.
const highWater = 1 << 20

// socket queues writes for a goroutine of its own. So no call into amqp091
// blocks, holding its locks, when the broker stops reading; and many small
// frames leave in one system call.
type socket struct {
	net.Conn
	done chan struct{} // closed when the writer has ended
	// paused is held while nothing may be read.
	paused sync.Mutex

	mu      sync.Mutex
	wake    sync.Cond
	pending []byte
	room    chan struct{} // non-nil while pending is above highWater
	closed  bool
}

func newSocket(conn net.Conn) *socket {
	s := &socket{Conn: conn, done: make(chan struct{})}
	s.wake.L = &s.mu
	go s.drain()
	return s
}

func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return 0, net.ErrClosed
	}
	s.pending = append(s.pending, p...)
	if len(s.pending) > highWater && s.room == nil {
		s.room = make(chan struct{})
	}
	s.wake.Signal()
	return len(p), nil
}

// PauseReading runs work while the link reads nothing more from the broker.
// amqp091 buffers deliveries without bound, so this is the only way to keep a
// slow consumer's memory in hand. It holds up the whole connection.
func (l *Link) PauseReading(work func()) {
	l.socket.paused.Lock()
	defer l.socket.paused.Unlock()
	work()
}

func (s *socket) Read(p []byte) (int, error) {
	s.paused.Lock()
	s.paused.Unlock() //nolint:staticcheck // It only waits for a pause to end.
	return s.Conn.Read(p)
}

// full returns nil, or a channel that closes when there is room again.
func (s *socket) full() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.room
}

func (s *socket) drain() {
	defer close(s.done)
	var batch []byte
	for {
		if cap(batch) > 4*highWater {
			batch = nil
		}
		var open bool
		batch, open = s.take(batch[:0])
		if !open {
			return
		}
		if _, err := s.Conn.Write(batch); err != nil {
			_ = s.Close() // The reader fails next, and amqp091 shuts down.
		}
	}
}

// take waits for unsent bytes, and leaves spare in their place.
func (s *socket) take(spare []byte) (batch []byte, open bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.pending) == 0 && !s.closed {
		s.wake.Wait()
	}
	batch = s.pending
	s.pending = spare
	if s.room != nil {
		close(s.room)
		s.room = nil
	}
	return batch, !s.closed
}

func (s *socket) Close() error {
	s.mu.Lock()
	s.closed = true
	s.wake.Signal()
	s.mu.Unlock()
	return s.Conn.Close()
}
