package broker

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"
)

// The requests of Erlang's port mapper protocol whose responses name a port.
const (
	namesRequest = 110
	portRequest  = 122
)

// detours is the port mapper that one node sees. Asked for a peer's port, it
// names the detour's. Everything else passes to the real port mapper and back.
// It owns a listener, and each connection ends when either side closes it.
type detours struct {
	listener net.Listener
	real     string
	ports    map[string]uint16 // by the part of a node's name before the @
}

// startDetours asks Options.Detour for the way from a node to each of its peers.
func (b *Broker) startDetours(from *Node) (*detours, error) {
	ports := map[string]uint16{}
	for _, to := range b.Nodes {
		if to == from {
			continue
		}
		detour, err := net.ResolveTCPAddr("tcp", b.options.Detour(from, to, fmt.Sprintf("127.0.0.1:%d", to.dist)))
		if err != nil {
			return nil, err
		}
		name, _, _ := strings.Cut(to.Name, "@")
		ports[name] = detour.AddrPort().Port()
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	d := &detours{listener: listener, real: fmt.Sprintf("127.0.0.1:%d", b.epmdPort), ports: ports}
	go d.accept()
	return d, nil
}

func (d *detours) port() int { return d.listener.Addr().(*net.TCPAddr).Port }

func (d *detours) environ() string { return "ERL_EPMD_PORT=" + strconv.Itoa(d.port()) }

func (d *detours) accept() {
	for {
		node, err := d.listener.Accept()
		if err != nil {
			return
		}
		go d.serve(node)
	}
}

// serve passes one request on. A node stays registered while its connection is open.
func (d *detours) serve(node net.Conn) {
	defer node.Close()
	var size [2]byte
	if _, err := io.ReadFull(node, size[:]); err != nil {
		return
	}
	request := make([]byte, binary.BigEndian.Uint16(size[:]))
	if _, err := io.ReadFull(node, request); err != nil || len(request) == 0 {
		return
	}
	mapper, err := net.DialTimeout("tcp", d.real, 5*time.Second)
	if err != nil {
		return
	}
	defer mapper.Close()
	if _, err := mapper.Write(append(size[:], request...)); err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(io.Discard, node)
		_ = mapper.Close()
	}()

	if request[0] != namesRequest && request[0] != portRequest {
		_, _ = io.Copy(node, mapper)
		return
	}
	response, _ := io.ReadAll(mapper)
	detour, isPeer := d.ports[string(request[1:])]
	switch {
	case len(response) < 4: // The node asked for is down.
	case request[0] == namesRequest: // It starts with the mapper's own port, which Erlang checks.
		binary.BigEndian.PutUint32(response, uint32(d.port()))
	case isPeer: // A tag and a result come before the port.
		binary.BigEndian.PutUint16(response[2:], detour)
	}
	_, _ = node.Write(response)
}
