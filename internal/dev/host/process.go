package host

import (
	"io"
	"os"
	"os/exec"
	"syscall"
)

// watchdog runs its arguments, and kills its own process group when they end
// or standard input closes. So a server never outlives its owner, even one that
// was killed.
const watchdog = `("$@"; kill -9 0) </dev/null & read -r _; kill -9 0`

// Process is a server, which ends with this program at the latest.
type Process struct {
	leash io.Closer
	done  chan struct{}
}

// Start runs a command, and appends its output to a file.
func Start(env []string, logPath string, command ...string) (*Process, error) {
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()

	cmd := exec.Command("sh", append([]string{"-c", watchdog, "sh"}, command...)...)
	cmd.Env = env
	cmd.Stdout = log
	cmd.Stderr = log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	leash, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &Process{leash: leash, done: make(chan struct{})}
	go func() {
		_ = cmd.Wait()
		close(p.done)
	}()
	return p, nil
}

// Done is closed once the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Kill ends the process, which may be nil, and waits for that.
func (p *Process) Kill() {
	if p != nil {
		_ = p.leash.Close()
		<-p.done
	}
}
