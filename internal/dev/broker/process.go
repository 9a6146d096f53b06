package broker

import (
	"io"
	"os"
	"os/exec"
	"syscall"
)

// watchdog runs its arguments, and kills its own process group when they end
// or standard input closes. So a node never outlives its owner, even one that
// was killed.
const watchdog = `("$@"; kill -9 0) </dev/null & read -r _; kill -9 0`

type process struct {
	leash io.Closer
	done  chan struct{}
}

func startProcess(env []string, logPath string, command ...string) (*process, error) {
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()

	cmd := exec.Command("sh", append([]string{"-c", watchdog, "sh"}, command...)...)
	cmd.Env = env
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	leash, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{leash: leash, done: make(chan struct{})}
	go func() {
		_ = cmd.Wait()
		close(p.done)
	}()
	return p, nil
}

func (p *process) kill() {
	if p != nil {
		_ = p.leash.Close()
		<-p.done
	}
}
