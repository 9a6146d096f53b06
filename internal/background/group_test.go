package background

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCloseWaitsForEveryGoroutineThatWasStarted(t *testing.T) {
	for range 100 {
		g := NewGroup(t.Context())
		var started, ended atomic.Int32
		var callers sync.WaitGroup
		for range 8 {
			callers.Go(func() {
				accepted := g.Go(func() {
					<-g.Context().Done()
					ended.Add(1)
				})
				if accepted {
					started.Add(1)
				}
			})
		}
		g.Close()
		endedByClose := ended.Load()
		callers.Wait()
		assert.Equal(t, started.Load(), endedByClose)
		assert.False(t, g.Go(func() {}))
	}
}
