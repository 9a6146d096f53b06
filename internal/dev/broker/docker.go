package broker

import (
	"fmt"
	"path/filepath"
)

func (n *Node) inDocker() bool { return n.broker.install.image != "" }

func (n *Node) container() string { return filepath.Base(n.broker.dir) }

// dockerStart is the command that runs the node's container in the foreground.
func (n *Node) dockerStart() []string {
	if n.process != nil {
		return []string{"docker", "start", "--attach", n.container()}
	}
	command := []string{"docker", "run", "--name", n.container()}
	for _, port := range []int{n.port, n.managementPort} {
		command = append(command, "--publish", fmt.Sprintf("127.0.0.1:%d:%d", port, port))
	}
	for _, file := range []string{"rabbitmq.conf", "advanced.config", "enabled_plugins"} {
		command = append(command, "--volume", filepath.Join(n.Dir, file)+":/etc/rabbitmq/"+file+":ro")
	}
	return append(command, n.broker.install.image)
}
