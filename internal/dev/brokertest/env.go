// Package brokertest gives tests a place on a real RabbitMQ.
package brokertest

import (
	"context"
	"crypto/rand"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/dev/broker"
	"github.com/millpond-go/millpond/internal/interval"
	"github.com/millpond-go/millpond/internal/plan"
)

// Env is one test's place on a broker.
type Env struct {
	// URL is the AMQP address, with the vhost.
	URL string
	// Prefix is unique, so tests stay apart on a shared vhost too.
	Prefix string
	// Vhost, ManagementURL and API are set where the test has a vhost of its own.
	Vhost, ManagementURL string
	API                  *rabbithole.Client
	// Broker is set where the test has a broker of its own.
	Broker *broker.Broker

	t testing.TB
}

// lazy is a private broker that the tests of one binary share.
type lazy struct {
	once   sync.Once
	broker *broker.Broker
	err    error
}

var plain, withPlugin lazy

func (l *lazy) start(pluginDir string, inMemory bool) error {
	l.once.Do(func() {
		l.broker, l.err = broker.Start(context.Background(), broker.Options{PluginDir: pluginDir, QuickRelease: true, InMemory: inMemory})
	})
	return l.err
}

func (l *lazy) env(t testing.TB, pluginDir string) *Env {
	t.Helper()
	require.NoError(t, l.start(pluginDir, isTest(t)))
	return newEnv(t, l.broker.URL(), l.broker.Nodes[0].ManagementURL())
}

// isTest is false of a benchmark, whose broker needs a real disk.
func isTest(t testing.TB) bool {
	_, is := t.(*testing.T)
	return is
}

// Run runs a package's tests, and stops the brokers that they shared. Call it from TestMain.
func Run(m *testing.M) int {
	code := m.Run()
	for _, l := range []*lazy{&plain, &withPlugin} {
		if l.broker != nil {
			l.broker.Stop()
		}
	}
	return code
}

// URL is the broker's address for an Example, which has no test to fail.
func URL() (string, error) {
	if address := os.Getenv(broker.EnvURL); address != "" {
		return address, nil
	}
	if err := plain.start("", true); err != nil {
		return "", err
	}
	return plain.broker.URL(), nil
}

// New returns a place on the broker in MILLPOND_TEST_URL, or on a private one.
// Name everything with Env.Name and Env.Prefix: the vhost may be shared.
func New(t testing.TB) *Env {
	t.Helper()
	if address := os.Getenv(broker.EnvURL); address != "" {
		return newEnv(t, address, os.Getenv(broker.EnvManagementURL))
	}
	return plain.env(t, "")
}

// Managed returns an empty vhost, and the management API.
func Managed(t testing.TB) *Env {
	t.Helper()
	if os.Getenv(broker.EnvManagementURL) != "" {
		return New(t)
	}
	return plain.env(t, "")
}

// Plugin returns a place on a broker with the delayed-message plugin. It skips
// the test, and says so, unless MILLPOND_TEST_PLUGIN is set.
func Plugin(t testing.TB) *Env {
	t.Helper()
	switch where := os.Getenv(broker.EnvPlugin); {
	case where == "":
		t.Skipf("needs the delayed-message plugin: set %s to a folder that holds it, or to the URL of a broker that has it", broker.EnvPlugin)
		return nil
	case strings.Contains(where, "://"):
		return newEnv(t, where, "")
	default:
		return withPlugin.env(t, where)
	}
}

// Private starts a broker for one test, which may kill it. The Env is its default vhost.
func Private(t testing.TB, options broker.Options) *Env {
	t.Helper()
	options.InMemory = isTest(t)
	b, err := broker.Start(context.Background(), options)
	require.NoError(t, err)
	t.Cleanup(b.Stop)
	e := newEnv(t, b.URL(), "")
	e.Broker = b
	e.Vhost = "/"
	e.manage(b.Nodes[0].ManagementURL())
	return e
}

func newEnv(t testing.TB, address, management string) *Env {
	t.Helper()
	e := &Env{t: t, URL: address, Prefix: "t" + strings.ToLower(rand.Text()[:8])}
	if management == "" {
		return e
	}
	e.manage(management)
	amqpURL, err := url.Parse(address)
	require.NoError(t, err)
	e.Vhost = e.Prefix
	amqpURL.Path = "/" + e.Vhost
	e.URL = amqpURL.String()
	e.Must(e.API.PutVhost(e.Vhost, rabbithole.VhostSettings{}))
	t.Cleanup(func() {
		if response, err := e.API.DeleteVhost(e.Vhost); err == nil {
			_ = response.Body.Close()
		}
	})
	e.Must(e.API.UpdatePermissionsIn(e.Vhost, amqpURL.User.Username(), rabbithole.Permissions{Configure: ".*", Write: ".*", Read: ".*"}))
	return e
}

func (e *Env) manage(management string) {
	parsed, err := url.Parse(management)
	require.NoError(e.t, err)
	password, _ := parsed.User.Password()
	e.ManagementURL = management
	e.API, err = rabbithole.NewClient(parsed.Scheme+"://"+parsed.Host, parsed.User.Username(), password)
	require.NoError(e.t, err)
}

// NewVhost returns an empty vhost on the same broker, which must have the management API.
func (e *Env) NewVhost() *Env {
	e.t.Helper()
	return newEnv(e.t, e.URL, e.ManagementURL)
}

// Name makes a topic, queue or exchange name that no other test uses.
func (e *Env) Name(name string) string { return name + "-" + e.Prefix }

// Hurry has the clients under Env.Prefix do their upkeep five times as often: a
// sweep every 3 s, not 15 s. Call it before they start.
func (e *Env) Hurry() { interval.Shorten(plan.Prefix(e.Prefix), 5) }
