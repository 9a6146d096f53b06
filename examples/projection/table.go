package main

import (
	"errors"
	"sync"
)

// row is an account's balance after the event of a version.
type row struct {
	Header
	balance int
}

// table plays a database, in which one update fails once.
type table struct {
	// written gets each row as it is stored.
	written chan row

	mu      sync.Mutex
	rows    map[string]row
	failsAt Header
}

func newTable(failsAt Header) *table {
	return &table{written: make(chan row, 100), rows: map[string]row{}, failsAt: failsAt}
}

// update skips an event that it has seen, as delivery is at least once.
func (t *table) update(event Header, change func(balance int) int) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if event == t.failsAt {
		t.failsAt = Header{}
		return errors.New("deadlock detected")
	}
	if old := t.rows[event.Account]; event.Version > old.Version {
		t.rows[event.Account] = row{Header: event, balance: change(old.balance)}
		t.written <- t.rows[event.Account]
	}
	return nil
}
