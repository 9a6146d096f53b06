package faults

import (
	"errors"
	"io"
	"sync"
	"time"

	"github.com/millpond-go/millpond"
)

// clients owns a program's Publishers or its Subscribers, one for each kind of client.
type clients[C io.Closer] struct {
	mu   sync.Mutex
	open map[client]C
}

// get connects on first use. If persistent, it keeps trying while the broker is away.
func (cs *clients[C]) get(kind client, persistent bool, connect func() (C, error)) (C, error) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if c, found := cs.open[kind]; found {
		return c, nil
	}
	c, err := connect()
	for persistent && errors.Is(err, millpond.ErrNotConnected) {
		time.Sleep(100 * time.Millisecond)
		c, err = connect()
	}
	if err != nil {
		return c, err
	}
	if cs.open == nil {
		cs.open = map[client]C{}
	}
	cs.open[kind] = c
	return c, nil
}

func (cs *clients[C]) close() error {
	var errs []error
	for _, c := range cs.open {
		errs = append(errs, c.Close())
	}
	return errors.Join(errs...)
}
