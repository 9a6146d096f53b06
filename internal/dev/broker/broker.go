// Package broker runs private RabbitMQ nodes on loopback for the demo, the
// tests and the benchmarks.
package broker

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"

	"github.com/millpond-go/millpond/internal/dev/host"
)

// The environment variables that steer the demo, the tests and the benchmarks.
const (
	// EnvURL names a broker to use instead of a private one.
	EnvURL = "MILLPOND_TEST_URL"
	// EnvManagementURL names the management API of the broker in EnvURL.
	EnvManagementURL = "MILLPOND_TEST_MANAGEMENT_URL"
	// EnvVersion is the RabbitMQ version of private brokers.
	EnvVersion = "MILLPOND_TEST_VERSION"
	// EnvPlugin is a folder that holds the delayed-message plugin, or the URL
	// of a broker that has it.
	EnvPlugin = "MILLPOND_TEST_PLUGIN"
)

// HostedLimits are lines for Options.Config with limits as tight as those of hosted brokers.
var HostedLimits = []string{"channel_max = 64", "consumer_max_per_channel = 10", "max_message_size = 524288"}

// Options describe a private broker.
type Options struct {
	// Version defaults to EnvVersion, then to whatever is easiest to get.
	Version string
	// Nodes is the size of the cluster. Default 1.
	Nodes int
	// PluginDir holds the delayed-message plugin, which is then enabled.
	PluginDir string
	// Config holds more lines for rabbitmq.conf.
	Config []string
	// QuickRelease makes queues try held messages again after 2 s, not 180 s,
	// and channels look for a consumer timeout twice a second, not once a minute.
	QuickRelease bool
	// InMemory keeps the data off the disk where that is possible, which saves the
	// processor a fifth of its work. It outlives a kill, but is no ground for a benchmark.
	InMemory bool
	// Detour, if set, is called for each ordered pair of nodes with the address
	// where the second listens for its peers. It returns the loopback address
	// that the first is to use instead.
	Detour func(from, to *Node, address string) string
}

// Broker is a running private cluster.
type Broker struct {
	Nodes []*Node

	options  Options
	install  install
	dir      string
	epmd     *host.Process
	env      []string
	epmdPort int
}

// Start boots a broker and returns once every node accepts connections.
func Start(ctx context.Context, options Options) (*Broker, error) {
	if options.Version == "" {
		options.Version = os.Getenv(EnvVersion)
	}
	found, err := locate(ctx, options.Version)
	if err != nil {
		return nil, err
	}
	var parent string
	if options.InMemory && found.image == "" {
		parent = memoryFolder()
	}
	dir, err := os.MkdirTemp(parent, "millpond-broker-")
	if err != nil {
		return nil, err
	}
	b := &Broker{options: options, install: found, dir: dir}
	if err := b.boot(ctx); err != nil {
		b.Stop()
		return nil, err
	}
	return b, nil
}

func (b *Broker) boot(ctx context.Context) error {
	for i := range max(b.options.Nodes, 1) {
		b.Nodes = append(b.Nodes, newNode(b, i))
	}
	if b.install.image == "" {
		if err := b.startPortMapper(); err != nil {
			return err
		}
	} else if len(b.Nodes) > 1 || b.options.PluginDir != "" {
		return errors.New("clusters and plugins need a native RabbitMQ, not Docker: install micromamba")
	}
	for _, node := range b.Nodes {
		if b.options.Detour != nil && len(b.Nodes) > 1 {
			var err error
			node.detours, err = b.startDetours(node)
			if err != nil {
				return err
			}
		}
		if err := node.configure(); err != nil {
			return err
		}
		if err := node.Start(ctx); err != nil {
			return err
		}
	}
	return nil
}

// startPortMapper runs an epmd of our own. Erlang would otherwise start one
// that listens on every interface and outlives us.
func (b *Broker) startPortMapper() (err error) {
	b.epmdPort = host.FreePort()
	port := strconv.Itoa(b.epmdPort)
	const loopback = "-kernel inet_dist_use_interface {127,0,0,1}"
	b.env = append(b.install.environ(),
		"HOME="+b.dir,
		"ERL_EPMD_PORT="+port,
		"ERL_EPMD_ADDRESS=127.0.0.1",
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS="+loopback,
		"RABBITMQ_SCHEDULER_BIND_TYPE=u", // Unbound, since other brokers and the clients share the cores.
		"RABBITMQ_CTL_ERL_ARGS="+loopback,
		"RABBITMQ_CONF_ENV_FILE="+filepath.Join(b.dir, "none"),
		"ELIXIR_ERL_OPTIONS=+fnu",
	)
	b.epmd, err = host.Start(b.env, filepath.Join(b.dir, "epmd.log"), "epmd", "-port", port)
	return err
}

// URL is the AMQP address of the first node.
func (b *Broker) URL() string { return b.Nodes[0].URL() }

// Environ tells a child process where the broker is.
func (b *Broker) Environ() []string {
	return []string{EnvURL + "=" + b.URL(), EnvManagementURL + "=" + b.Nodes[0].ManagementURL()}
}

// Stop kills every node and removes the data.
func (b *Broker) Stop() {
	for _, node := range b.Nodes {
		node.remove()
	}
	b.epmd.Kill()
	_ = os.RemoveAll(b.dir)
}
