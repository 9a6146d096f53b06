package plan

import (
	"fmt"
	"strings"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

// ProbeKey is the routing key that leads from the entry to the probe.
const ProbeKey = "probe"

// ScratchNames bounds the names of scratch queues. The name of a quorum queue is
// an Erlang atom, which the broker never frees.
const ScratchNames = 4096

// Registry names the queue, and the exchange before it, whose messages list the
// ladder's queues. AMQP has no other way to find them.
func (p Prefix) Registry() string { return p.Root() + "registry" }

// RegistryExchange is the exchange that Registry names.
func (p Prefix) RegistryExchange() Object {
	return Object{Kind: Exchange, Name: p.Registry(), Type: "fanout"}
}

// RegistryObjects is the registry with its exchange. Its one active consumer
// renews every queue on the list.
func (p Prefix) RegistryObjects() []Object {
	arguments := storing()
	arguments["x-single-active-consumer"] = true
	return []Object{
		{Kind: Queue, Name: p.Registry(), Arguments: arguments},
		p.RegistryExchange(),
		bind(p.Registry(), "", p.Registry()),
	}
}

// Probe names the queue that reveals a drop-head policy, by how many messages it keeps.
func (p Prefix) Probe() string { return p.Root() + "probe" }

// ProbeObjects is the probe and the way to it. A queue that rejects at a length of
// 1 holds two messages, and under `overflow: drop-head` it holds one.
func (p Prefix) ProbeObjects() []Object {
	// Its exchange leads nowhere, and keeps what it drops from a policy's dead-letter exchange.
	arguments := amqp091.Table{ArgQueueType: "quorum", ArgMaxLength: int64(1), ArgOverflow: "reject-publish", ArgDeadLetterExchange: p.Probe()}
	return append(p.ParkedObjects(),
		p.LevelExchange(Start),
		Object{Kind: Exchange, Name: p.Probe(), Type: "fanout"},
		Object{Kind: Queue, Name: p.Probe(), Arguments: arguments},
		bind(p.Level(Start), ProbeKey, p.Probe()),
		p.entryExchange())
}

// Scratch is a quorum queue that is deleted as soon as it is made. It has one
// member, so that it needs no other node, and expires if it is left behind.
func (p Prefix) Scratch(n int) Object {
	return Object{Kind: Queue, Name: fmt.Sprintf("%s%03x", p.scratches(), n), Arguments: amqp091.Table{
		ArgQueueType: "quorum", ArgGroupSize: int64(1), ArgExpires: time.Minute.Milliseconds(),
	}}
}

func (p Prefix) scratches() string { return p.Root() + "scratch." }

// Renewers is an empty queue on which each program that keeps a renewing consumer on a queue of dead
// letters keeps one more. So its consumers tell how many of the other's are no readers. It must be
// a quorum queue too, since that goes on counting a consumer whose node is lost.
func (p Prefix) Renewers(dead string) Object {
	return Object{Kind: Queue, Name: p.renewers() + digest(dead), Arguments: amqp091.Table{
		ArgQueueType: "quorum", ArgExpires: (24 * time.Hour).Milliseconds(),
	}}
}

func (p Prefix) renewers() string { return p.Root() + "renewers." }

// IsUpkeep is true of the queues that never hold a user's message.
func (p Prefix) IsUpkeep(queue string) bool {
	return queue == p.Registry() || queue == p.Probe() || strings.HasPrefix(queue, p.scratches()) || strings.HasPrefix(queue, p.renewers())
}
