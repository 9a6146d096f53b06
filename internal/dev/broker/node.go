package broker

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/dev/host"
)

const bootTimeout = 3 * time.Minute

// Node is one RabbitMQ server. Its methods are not safe for concurrent use.
type Node struct {
	// Name is the Erlang node name.
	Name string
	// Dir holds the node's configuration, data and log.
	Dir string

	broker                     *Broker
	port, managementPort, dist int
	process                    *host.Process
	detours                    *detours // nil without Options.Detour
}

func newNode(b *Broker, index int) *Node {
	name := fmt.Sprintf("node%d", index+1)
	return &Node{
		Name: name + "@localhost", Dir: filepath.Join(b.dir, name), broker: b,
		port: host.FreePort(), managementPort: host.FreePort(), dist: host.FreePort(),
	}
}

// Addr is the host and port of the AMQP listener.
func (n *Node) Addr() string { return fmt.Sprintf("127.0.0.1:%d", n.port) }

// URL is the node's AMQP address.
func (n *Node) URL() string { return "amqp://guest:guest@" + n.Addr() + "/" }

// ManagementURL is the address of the node's management API.
func (n *Node) ManagementURL() string {
	return fmt.Sprintf("http://guest:guest@127.0.0.1:%d", n.managementPort)
}

func (n *Node) configure() error {
	options := n.broker.options
	host := "127.0.0.1"
	if n.inDocker() {
		host = "0.0.0.0" // Inside the container. Docker publishes it on loopback.
	}
	conf := append([]string{
		fmt.Sprintf("listeners.tcp.default = %s:%d", host, n.port),
		"management.tcp.ip = " + host,
		fmt.Sprintf("management.tcp.port = %d", n.managementPort),
		"loopback_users = none",
		"log.console = true",
		"log.console.level = warning",
		"log.file = false",
	}, options.Config...)
	if len(n.broker.Nodes) > 1 {
		conf = append(conf, "cluster_formation.peer_discovery_backend = classic_config")
		for i, peer := range n.broker.Nodes[:slices.Index(n.broker.Nodes, n)+1] {
			conf = append(conf, fmt.Sprintf("cluster_formation.classic_config.nodes.%d = %s", i+1, peer.Name))
		}
	}
	plugins := "[rabbitmq_management]."
	if options.PluginDir != "" {
		plugins = "[rabbitmq_management,rabbitmq_delayed_message_exchange]."
	}
	advanced := "[]."
	if options.QuickRelease {
		advanced = "[{rabbit,[{dead_letter_worker_publisher_confirm_timeout,2000},{channel_tick_interval,500}]}]."
	}
	write := func(name, text string) error {
		return os.WriteFile(filepath.Join(n.Dir, name), []byte(text+"\n"), 0o644)
	}
	return errors.Join(
		os.MkdirAll(n.Dir, 0o755),
		write("rabbitmq.conf", strings.Join(conf, "\n")),
		write("enabled_plugins", plugins),
		write("advanced.config", advanced),
	)
}

func (n *Node) environ() []string {
	env := append(slices.Clone(n.broker.env),
		"RABBITMQ_NODENAME="+n.Name,
		"RABBITMQ_DIST_PORT="+strconv.Itoa(n.dist),
		"RABBITMQ_CONFIG_FILE="+filepath.Join(n.Dir, "rabbitmq.conf"),
		"RABBITMQ_ADVANCED_CONFIG_FILE="+filepath.Join(n.Dir, "advanced.config"),
		"RABBITMQ_ENABLED_PLUGINS_FILE="+filepath.Join(n.Dir, "enabled_plugins"),
		"RABBITMQ_MNESIA_BASE="+filepath.Join(n.Dir, "data"),
		"RABBITMQ_PID_FILE="+filepath.Join(n.Dir, "pid"),
		"RABBITMQ_LOG_BASE="+n.Dir,
		"ERL_CRASH_DUMP_SECONDS=0",
	)
	if dir := n.broker.options.PluginDir; dir != "" {
		env = append(env, "RABBITMQ_PLUGINS_DIR="+filepath.Join(n.broker.install.sbin, "..", "plugins")+":"+dir)
	}
	return env
}

// Start boots the node with the data it has, and waits until it serves.
func (n *Node) Start(ctx context.Context) (err error) {
	env := n.environ()
	if n.detours != nil {
		env = append(env, n.detours.environ())
	}
	command := []string{filepath.Join(n.broker.install.sbin, "rabbitmq-server")}
	if n.inDocker() {
		env = os.Environ()
		command = n.dockerStart()
	}
	logPath := filepath.Join(n.Dir, "log")
	n.process, err = host.Start(env, logPath, command...)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	for !n.Serves(ctx) {
		select {
		case <-time.After(100 * time.Millisecond):
			continue
		case <-n.process.Done():
			err = errors.New("it exited")
		case <-ctx.Done():
			err = ctx.Err()
		}
		log, _ := os.ReadFile(logPath)
		return fmt.Errorf("RabbitMQ did not start: %w\n%s", err, log[max(0, len(log)-4000):])
	}
	return nil
}

// Serves tells whether the node takes AMQP connections and management requests.
func (n *Node) Serves(ctx context.Context) bool {
	conn, err := amqp091.Dial(n.URL())
	if err != nil {
		return false
	}
	_ = conn.Close()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, n.ManagementURL()+"/api/whoami", nil)
	if err != nil {
		return false
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return false
	}
	_ = response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// Kill ends the node as kill -9 does.
func (n *Node) Kill() {
	if n.inDocker() {
		_ = exec.Command("docker", "kill", n.container()).Run()
	}
	n.process.Kill()
}

// Shutdown stops the node in good order.
func (n *Node) Shutdown(ctx context.Context) error {
	_, err := n.Ctl(ctx, "stop_app")
	n.Kill()
	return err
}

// Ctl runs rabbitmqctl against the node and returns its output.
func (n *Node) Ctl(ctx context.Context, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, filepath.Join(n.broker.install.sbin, "rabbitmqctl"), args...)
	cmd.Env = n.environ()
	if n.inDocker() {
		cmd = exec.CommandContext(ctx, "docker", append([]string{"exec", n.container(), "rabbitmqctl"}, args...)...)
	}
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("rabbitmqctl %s: %w\n%s", strings.Join(args, " "), err, out)
	}
	return string(out), nil
}

func (n *Node) remove() {
	n.Kill()
	if n.detours != nil {
		_ = n.detours.listener.Close()
	}
	if n.inDocker() {
		_ = exec.Command("docker", "rm", "--force", "--volumes", n.container()).Run()
	}
}
