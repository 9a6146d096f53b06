package faults

import (
	"net"
	"os"
	"sync/atomic"
	"syscall"
)

// fuse kills its process in the middle of a write to the broker.
type fuse struct {
	left atomic.Int64 // bytes, or 0 while the fuse is not lit
}

func (f *fuse) dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	if err != nil {
		return nil, err
	}
	return fusedConn{Conn: conn, fuse: f}, nil
}

type fusedConn struct {
	net.Conn
	fuse *fuse
}

func (c fusedConn) Write(data []byte) (int, error) {
	if left := c.fuse.left.Load(); left > 0 && c.fuse.left.Add(-int64(len(data))) <= 0 {
		_, _ = c.Conn.Write(data[:min(int(left), len(data))])
		die()
	}
	return c.Conn.Write(data)
}

func die() {
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	select {}
}
