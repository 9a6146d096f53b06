package brokertest

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

// Patience is how long tests wait for something that should happen at once.
const Patience = 45 * time.Second

// Receive returns the next value of c, and fails the test if none comes.
func Receive[T any](t testing.TB, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(Patience):
		t.Fatal("nothing arrived")
		panic("unreachable")
	}
}

// Must fails the test if a management request did.
func (e *Env) Must(response *http.Response, err error) {
	e.t.Helper()
	require.NoError(e.t, err)
	_ = response.Body.Close()
}

// Channel returns a bare AMQP channel on a connection of its own.
func (e *Env) Channel() *amqp091.Channel {
	e.t.Helper()
	conn, err := amqp091.Dial(e.URL)
	require.NoError(e.t, err)
	e.t.Cleanup(func() { _ = conn.CloseDeadline(time.Now().Add(2 * time.Second)) })
	ch, err := conn.Channel()
	require.NoError(e.t, err)
	return ch
}

// Version is the broker's, such as "4.2.5".
func (e *Env) Version() string {
	e.t.Helper()
	conn, err := amqp091.Dial(e.URL)
	require.NoError(e.t, err)
	defer conn.Close()
	version, _ := conn.Properties["version"].(string)
	return version
}

// AtLeast tells whether the broker is of this release or a later one.
func (e *Env) AtLeast(major, minor int) bool {
	e.t.Helper()
	release := make([]int, 2)
	_, err := fmt.Sscanf(e.Version(), "%d.%d", &release[0], &release[1])
	require.NoError(e.t, err)
	return slices.Compare(release, []int{major, minor}) >= 0
}

// Ready is how many messages a queue has for consumers, or -1 if that cannot be had.
func (e *Env) Ready(queue string) int {
	conn, err := amqp091.Dial(e.URL)
	if err != nil {
		return -1
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return -1
	}
	found, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
	if err != nil {
		return -1
	}
	return found.Messages
}

// Eventually waits until condition holds.
func (e *Env) Eventually(what string, condition func() bool) {
	e.t.Helper()
	require.True(e.t, Within(Patience, condition), "gave up waiting: %s", what)
}

// Within tells whether condition comes to hold in time. It asks less often as time
// passes, since a question can cost the broker a connection or a listing.
func Within(limit time.Duration, condition func() bool) bool {
	began := time.Now()
	for !condition() {
		waited := time.Since(began)
		if waited > limit {
			return false
		}
		time.Sleep(min(max(waited/5, 25*time.Millisecond), 500*time.Millisecond))
	}
	return true
}

// AwaitReady waits until a queue has exactly n messages for consumers.
func (e *Env) AwaitReady(queue string, n int) {
	e.t.Helper()
	ready := 0
	Within(Patience, func() bool {
		ready = e.Ready(queue)
		return ready == n
	})
	require.Equal(e.t, n, ready, "messages in %s", queue)
}

// Queues lists the vhost's queues whose name contains part.
func (e *Env) Queues(part string) []string {
	e.t.Helper()
	queues, err := e.API.ListQueuesIn(e.Vhost)
	require.NoError(e.t, err)
	var names []string
	for _, queue := range queues {
		if strings.Contains(queue.Name, part) {
			names = append(names, queue.Name)
		}
	}
	slices.Sort(names)
	return names
}

// Policy sets a policy on the vhost's queues.
func (e *Env) Policy(name, pattern string, definition rabbithole.PolicyDefinition) {
	e.t.Helper()
	e.Must(e.API.PutPolicy(e.Vhost, name, rabbithole.Policy{Pattern: pattern, ApplyTo: "queues", Definition: definition}))
}

// User makes a user with these permissions on the vhost, and returns its URL.
func (e *Env) User(name string, permissions rabbithole.Permissions) string {
	e.t.Helper()
	name = e.Name(name)
	const password = "s3cret-Pa55"
	e.Must(e.API.PutUser(name, rabbithole.UserSettings{Password: password, Tags: rabbithole.UserTags{}}))
	e.t.Cleanup(func() { e.Must(e.API.DeleteUser(name)) })
	e.Must(e.API.UpdatePermissionsIn(e.Vhost, name, permissions))
	address, err := url.Parse(e.URL)
	require.NoError(e.t, err)
	address.User = url.UserPassword(name, password)
	return address.String()
}
