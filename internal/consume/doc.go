// Package consume runs subscriptions: it takes deliveries from a queue, hands
// them out as Watermill messages, and settles them.
//
// A [Group] is the subscriptions of one subscriber. A subscription runs one
// session after another, each on a channel of its own. A session turns each
// delivery into a job, which takes this path:
//
//	admit ─▶ the buffer ─▶ a worker ─▶ settle ─▶ ack, reject or give back
//	  │          ▲       (a handler)   │ ▲
//	  │          └─────────────────────┤ │
//	  └────────▶ a task ◀──────────────┘ │
//	               └─────────────────────┘
//
// A task is a goroutine for a slow step that needs no handler, such as storing a
// retry. Read session.go first, and then admit.go, worker.go and settle.go. The
// other files each answer one question:
//
//   - How many messages should be held? pace.go and window.go say, and consumer.go sees to it.
//   - What do returns mean for a message? blame.go says, and nack.go, isolation.go and giveback.go act on it.
//   - How does a session end? stages.go has the order, and loss.go what follows a lost channel.
//   - What is the queue? source.go is the interface, and queue.go and channel.go are RabbitMQ's side of it.
//
// A copy here is a message that is published to replace a delivery, and not a
// dispatcher's copy of a pending payload.
//
// # Invariants
//
//   - A delivery is acked only once its handler has acked it, or the broker has
//     confirmed a copy in its place. Every ack starts in session.settle.
//   - No handler gets a message before it is due.
//   - A message becomes a dead letter only for what it did itself: see blame.go.
//   - Work that succeeded is not run again unless something really failed.
//   - With a concurrency of 1, messages keep their order unless one must be moved.
//   - A job has one owner at a time: the session under its lock, a worker or a task.
//   - All state that outlives a Group is declared in process.go.
package consume
