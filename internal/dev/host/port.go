package host

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
)

var handedOut sync.Map

// FreePort returns an unused loopback port. It lies below the range of
// outgoing connections, so none of them takes it while a node restarts.
func FreePort() int {
	for {
		port := 15000 + rand.IntN(17000)
		if _, taken := handedOut.LoadOrStore(port, true); taken {
			continue
		}
		if listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port)); err == nil {
			_ = listener.Close()
			return port
		}
	}
}
