package faults

import "time"

func cutConnections(r *rig) {
	for _, proxy := range r.proxies {
		proxy.Cut()
	}
}

func refuseConnections(r *rig) {
	for _, proxy := range r.proxies {
		defer proxy.Away()()
	}
	time.Sleep(r.between(500*time.Millisecond, 3*time.Second))
}

// stallConnections may outlast the publishers' bound and, in a long run, the heartbeats.
func stallConnections(r *rig) {
	for _, proxy := range r.proxies {
		defer proxy.Stall()()
	}
	most := 8 * time.Second
	if r.brief {
		most = 3 * time.Second
	}
	time.Sleep(r.between(time.Second, most))
}

func halfOpenConnections(r *rig) {
	for _, proxy := range r.proxies {
		proxy.HalfOpen()
	}
}
