package brokertest

import (
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// Proxy stands between a client and a broker on loopback, and breaks their connections.
type Proxy struct {
	// URL is the broker's URL with the proxy's address.
	URL string

	addr, target string
	refuse       atomic.Bool
	stalled      sync.RWMutex // held for writing while nothing passes
	running      sync.WaitGroup

	mu    sync.Mutex
	pairs map[*pair]bool
}

type pair struct {
	client, broker net.Conn
	halfOpen       atomic.Bool
}

// NewProxy starts a proxy to the broker at an AMQP URL.
func NewProxy(t testing.TB, address string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	parsed, err := url.Parse(address)
	require.NoError(t, err)
	p := &Proxy{target: parsed.Host, pairs: map[*pair]bool{}}
	if parsed.Port() == "" {
		p.target += ":5672"
	}
	p.addr = listener.Addr().String()
	parsed.Host = p.addr
	p.URL = parsed.String()

	var accepting sync.WaitGroup
	accepting.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			p.join(client)
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		accepting.Wait()
		p.Cut()
		p.running.Wait()
	})
	return p
}

func (p *Proxy) join(client net.Conn) {
	broker, err := net.Dial("tcp", p.target)
	if err != nil {
		_ = client.Close()
		return
	}
	c := &pair{client: client, broker: broker}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.refuse.Load() {
		c.close()
		return
	}
	p.pairs[c] = true
	p.running.Go(func() {
		p.pump(c, client, broker)
		c.close()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.pairs, c)
	})
	p.running.Go(func() {
		p.pump(c, broker, client)
		if !c.halfOpen.Load() {
			c.close()
		}
	})
}

func (p *Proxy) pump(c *pair, from, to net.Conn) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		p.stalled.RLock()
		data := buffer[:n]
		p.stalled.RUnlock()
		if _, err := to.Write(data); err != nil && !c.halfOpen.Load() {
			return
		}
	}
}

func (c *pair) close() {
	_ = c.client.Close()
	_ = c.broker.Close()
}

func (p *Proxy) each(do func(*pair)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for c := range p.pairs {
		do(c)
	}
}

// Connections counts the open connections.
func (p *Proxy) Connections() (n int) {
	p.each(func(*pair) { n++ })
	return n
}

// Cut closes every connection.
func (p *Proxy) Cut() { p.each((*pair).close) }

// HalfOpen closes the broker's side of every connection, and tells the client nothing.
func (p *Proxy) HalfOpen() {
	p.each(func(c *pair) {
		c.halfOpen.Store(true)
		_ = c.broker.Close()
	})
}

// Stall lets nothing pass until resume is called.
func (p *Proxy) Stall() (resume func()) {
	p.stalled.Lock()
	return sync.OnceFunc(p.stalled.Unlock)
}

// Away cuts every connection, and new ones too until back is called.
func (p *Proxy) Away() (back func()) {
	p.refuse.Store(true)
	p.Cut()
	return func() { p.refuse.Store(false) }
}
