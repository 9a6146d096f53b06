package faults

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

// errGone answers the orders of a program that ended first.
const errGone = "the program ended"

// child is the test's handle on a program.
type child struct {
	cmd    *exec.Cmd
	input  io.WriteCloser
	loaded chan reply
	ended  chan struct{}
	// elected holds, by the name of an inbox, whether the program is its dispatcher.
	elected sync.Map

	writing sync.Mutex
	mu      sync.Mutex
	refs    int
	pending map[int]func(reply) // nil once the program has ended
}

// spawn starts a process that waits for its setup.
func (r *rig) spawn(program string) *child {
	c := &child{cmd: exec.Command(program), loaded: make(chan reply, 1), ended: make(chan struct{})}
	c.pending = map[int]func(reply){0: func(answer reply) { c.loaded <- answer }}
	c.cmd.Env = append(os.Environ(), envChild+"=1", "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	c.cmd.Stderr = r.log
	var err error
	c.input, err = c.cmd.StdinPipe()
	require.NoError(r.t, err)
	output, err := c.cmd.StdoutPipe()
	require.NoError(r.t, err)
	require.NoError(r.t, c.cmd.Start())
	go c.listen(output, r.ledger)
	r.t.Cleanup(func() {
		_ = c.cmd.Process.Kill()
		<-c.ended
	})
	return c
}

func (c *child) listen(output io.Reader, l *ledger) {
	defer close(c.ended)
	for events := json.NewDecoder(output); ; {
		var e event
		if events.Decode(&e) != nil {
			break
		}
		switch {
		case e.Try != nil:
			l.tried(*e.Try)
		case e.Tick != nil:
			l.ticked(*e.Tick)
		case e.Dispatcher != nil:
			c.elected.Store(e.Dispatcher.Inbox, e.Dispatcher.Active)
		default:
			c.answer(*e.Reply)
		}
	}
	_ = c.cmd.Wait()
	c.mu.Lock()
	unanswered := c.pending
	c.pending = nil
	c.mu.Unlock()
	for _, then := range unanswered {
		then(reply{Err: errGone})
	}
}

func (c *child) answer(r reply) {
	c.mu.Lock()
	then := c.pending[r.Ref]
	delete(c.pending, r.Ref)
	c.mu.Unlock()
	then(r)
}

func (c *child) dispatches(inbox string) bool {
	active, _ := c.elected.Load(inbox)
	return active == true
}

// configure lets the program connect. It takes orders once it has.
func (c *child) configure(s setup) { _ = json.NewEncoder(c.input).Encode(s) }

// tell sends an order, and calls then exactly once.
func (c *child) tell(o order, then func(reply)) {
	c.mu.Lock()
	if c.pending == nil {
		c.mu.Unlock()
		then(reply{Err: errGone})
		return
	}
	c.refs++
	o.Ref = c.refs
	c.pending[o.Ref] = then
	c.mu.Unlock()

	c.writing.Lock()
	defer c.writing.Unlock()
	_ = json.NewEncoder(c.input).Encode(o) // If this fails the program has ended, and listen answers.
}

func (c *child) ask(o order) <-chan reply {
	answer := make(chan reply, 1)
	c.tell(o, func(r reply) { answer <- r })
	return answer
}

func (c *child) hasEnded() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}

// receive fails the test if something hangs.
func receive[T any](r *rig, what string, from <-chan T) (value T) {
	r.t.Helper()
	select {
	case value = <-from:
	case <-time.After(2 * brokertest.Patience):
		r.t.Fatalf("hung: %s", what)
	}
	return value
}

// must has a program carry an order out.
func (r *rig) must(c *child, o order) reply {
	r.t.Helper()
	answer := receive(r, string(o.Verb), c.ask(o))
	require.Empty(r.t, answer.Err, "%s %s", o.Verb, o.Topic.Name)
	return answer
}

// stop has programs close in good order.
func (r *rig) stop(children ...*child) {
	r.t.Helper()
	for _, c := range children {
		_ = c.input.Close()
	}
	for _, c := range children {
		receive(r, "Close", c.ended)
		require.True(r.t, c.cmd.ProcessState.Success(), "a program ended with %s", c.cmd.ProcessState)
	}
}

// kill ends a program as kill -9 does.
func (r *rig) kill(c *child) {
	r.t.Helper()
	require.NoError(r.t, c.cmd.Process.Kill())
	r.awaitKill(c)
}

// awaitKill tells a planned death from a crash.
func (r *rig) awaitKill(c *child) {
	r.t.Helper()
	receive(r, "a program's death", c.ended)
	status, _ := c.cmd.ProcessState.Sys().(syscall.WaitStatus)
	require.Equal(r.t, syscall.SIGKILL, status.Signal(), "a program ended with %s", c.cmd.ProcessState)
}
