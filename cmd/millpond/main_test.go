package main

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/internal/dev/host"
)

var binary string

func TestMain(m *testing.M) {
	// These tests mostly wait for the broker's statistics, so more can run than there are cores.
	_ = flag.Set("test.parallel", "8")
	dir, err := os.MkdirTemp("", "millpond-command-")
	if err != nil {
		panic(err)
	}
	binary = filepath.Join(dir, "millpond")
	code := 1
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", binary, ".").CombinedOutput(); err != nil {
		fmt.Printf("%s\n%s", err, out)
	} else {
		code = brokertest.Run(m)
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

// user runs the built binary.
type user struct {
	*brokertest.Env
	t               *testing.T
	url, management string
	stdin           string
	// native lets delays wait natively. Most tests look at the rungs.
	native bool
}

func closedPort(scheme string) string {
	return fmt.Sprintf("%s://ops:s3cret@127.0.0.1:%d/", scheme, host.FreePort())
}

// offline has no broker.
func offline(t *testing.T) user {
	t.Parallel()
	return user{t: t, url: closedPort("amqp"), management: closedPort("http")}
}

// online has an empty vhost.
func online(t *testing.T) user {
	t.Parallel()
	return on(t, brokertest.Managed(t))
}

func on(t *testing.T, env *brokertest.Env) user {
	return user{Env: env, t: t, url: env.URL, management: env.ManagementURL}
}

// withoutAPI has no management API.
func (u user) withoutAPI() user {
	u.management = closedPort("http")
	return u
}

func (u user) typing(input string) user {
	u.stdin = input
	return u
}

// buffer may be read while a process writes to it.
type buffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.String()
}

type process struct {
	*exec.Cmd
	out, err buffer
}

func (u user) command(args ...string) *process {
	ctx, cancel := context.WithTimeout(u.t.Context(), 4*time.Minute)
	u.t.Cleanup(cancel)
	if len(args) > 0 && args[0] == "publish" && !u.native {
		args = slices.Insert(slices.Clone(args), 1, "--without-native-delay")
	}
	p := &process{Cmd: exec.CommandContext(ctx, binary, args...)}
	p.Env = append(os.Environ(), "MILLPOND_URL="+u.url, "MILLPOND_MANAGEMENT_URL="+u.management, "MILLPOND_PREFIX=")
	p.Stdin = strings.NewReader(u.stdin)
	p.Stdout = &p.out
	p.Stderr = &p.err
	return p
}

func (p *process) interrupt(t *testing.T) int {
	require.NoError(t, p.Process.Signal(os.Interrupt))
	_ = p.Wait()
	return p.ProcessState.ExitCode()
}

// exits returns all that the command printed.
func (u user) exits(code int, args ...string) string {
	u.t.Helper()
	p := u.command(args...)
	_ = p.Run()
	require.Equal(u.t, code, p.ProcessState.ExitCode(), "millpond %q\n%s%s", args, &p.out, &p.err)
	assert.NotContains(u.t, p.out.String()+p.err.String(), "s3cret")
	if code == 0 {
		return p.out.String()
	}
	return p.out.String() + p.err.String()
}

func (u user) ok(args ...string) string {
	u.t.Helper()
	return u.exits(0, args...)
}

// ask decodes the command's JSON, whatever its exit status.
func ask[T any](u user, args ...string) (result T) {
	u.t.Helper()
	p := u.command(append(args, "--json")...)
	_ = p.Run()
	require.NoError(u.t, json.Unmarshal([]byte(p.out.String()), &result), "millpond %q\n%s%s", args, &p.out, &p.err)
	return result
}

func (u user) declare(queue string) {
	_, err := u.Channel().QueueDeclare(queue, true, false, false, false, amqp091.Table{"x-queue-type": "quorum"})
	require.NoError(u.t, err)
}

func (u user) deleteQueue(queue string) {
	_, err := u.Channel().QueueDelete(queue, false, false, false)
	require.NoError(u.t, err)
}

func (u user) store() *millpond.DeadLetters {
	store, err := millpond.NewDeadLetters(millpond.NewQueueConfig(u.URL), nil)
	require.NoError(u.t, err)
	u.t.Cleanup(func() { _ = store.Close() })
	return store
}

// bury declares the queue, and gives it dead letters.
func (u user) bury(queue string, letters ...millpond.DeadLetter) {
	u.declare(queue)
	store := u.store()
	defer store.Close() // An open client would go on renewing, and declaring what that needs.
	require.NoError(u.t, store.Add(u.t.Context(), queue, letters...))
	u.AwaitReady(queue+".dead", len(letters))
}

func letter(uuid, reason string) millpond.DeadLetter {
	return millpond.DeadLetter{
		Cause: "failed", Reason: reason, Attempts: 3, At: time.Now(),
		Delivery: amqp091.Delivery{Headers: amqp091.Table{"_watermill_message_uuid": uuid}, Body: []byte("body of " + uuid), DeliveryMode: 2},
	}
}
