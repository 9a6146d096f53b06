// Package faults proves that millpond loses nothing, delivers nothing early,
// makes no dead letter of a healthy message and honours every cancel, while
// its broker, its network and its own processes fail.
//
// The test process keeps a ledger and causes the faults. Every publisher and
// consumer is a child process that reaches a private broker through a proxy.
//
//	go test ./tests/faults                                           # short
//	go test ./tests/faults -v -timeout 60m -run NothingIsLost -full  # full
//	go test ./tests/faults -v -timeout 30m -run Soak -soak 20m       # soak
//
// A seed fixes the order of the faults and their parameters, not their timing.
// main_test.go lists the other flags.
//
// # The ledger
//
// It judges by the programs' own clocks, prints duplicates by fault, and fails on:
//
//   - A lost or early message, or a retry that comes before its wait is over.
//   - A healthy dead letter: one whose handler did not fail for good, crash or
//     outlast the consumer timeout.
//   - Work that ran again where nothing failed: in a rolling deploy, and with slow handlers.
//   - A key that broke a promise: no order of events that keeps the promises gives the
//     answers and deliveries that were seen. Its calls include Peek, Move, Fire and
//     CancelAll. A call that failed may take effect at any later time, or never.
//   - A message out of turn, under InOrder, Limit or UntilDone: one that starts before
//     those ahead of it are settled, above its key's limits, or again after its
//     successor. Also a key that is still taken at the end.
//   - A wrong tick: one that is early, off the beat, after its series ended, under a
//     second UUID, or missing with no outage.
//
// # The faults
//
// They come one at a time, with at least one of each kind that suits the run.
//
//   - The broker is killed, also for longer than the delays and while queues are being
//     made. It has memory and disk alarms.
//   - A cluster loses a leader or a follower, and has a rolling restart. A node is
//     partitioned from the others, both until they give it up and for less.
//   - Connections are cut, refused, stalled or half-open.
//   - Programs have a rolling deploy, a message that crashes replicas, slow handlers under
//     a consumer timeout of 3 s, and one that outlasts it. A consumer is killed between a
//     retry's copy and its ack, and a publisher in a call. Twenty start at once, and for a
//     while none runs.
//   - A dispatcher is killed, frozen or cut off. Its index is purged, deleted or expired.
//   - A rung, level, lane or user's queue is deleted. One group of a fanout is full. A
//     publisher starts before the first subscriber.
//   - Destinations of plain and keyed messages are full, have no queue or no leader, or are
//     denied. They are judged by what their neighbours get.
//   - Catch-all policies set message-ttl, max-length, expires and consumer-timeout. One
//     sets drop-head with the shield, and on a new ladder without it.
//
// # What is left out
//
// The suite leaves out what no client can survive.
//
//   - It deletes only empty queues, apart from the index. That belongs to a topic of its
//     own, whose cancelled messages may then arrive. message-ttl reaches an inbox and an
//     index only on such a topic.
//   - It keeps message-ttl, max-length and drop-head off the user's own queues and their
//     dead letters.
//   - It sets drop-head on a ladder with moving messages only with -unshielded.
//   - After a single node is killed, it applies the runbook's cure to any queue that was
//     left half made.
//   - On RabbitMQ 3 it raises a length limit before removing it.
//   - Its brokers try held messages again after 2 s, unless -slow-release is given.
//
// # Upgrades and leaks
//
// The short run also puts an upgrade through the ledger. Programs built from the second
// release and from today's code share the traffic, take turns as dispatcher, and are
// rolled back. Each must find the keys, schedules and dead letters that the other stored.
//
// The soak runs reconnects, and fails if goroutines, heap, channels or connections grow.
package faults
