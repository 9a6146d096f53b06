package transport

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
