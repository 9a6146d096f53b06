package transport

import "sync"

// Pair is a publishing and a consuming connection. An alarm blocks the first,
// and must not stop the acks on the second that would lift it.
type Pair struct {
	Publish, Consume *Conn
}

// NewPair returns two connections that dial on first use.
func NewPair(config Config) Pair {
	return Pair{Publish: NewConn(config, "publish"), Consume: NewConn(config, "consume")}
}

// Close closes both connections.
func (p Pair) Close() {
	var both sync.WaitGroup
	both.Go(p.Publish.Close)
	both.Go(p.Consume.Close)
	both.Wait()
}
