// Package rabbit is the [letters.Store] on RabbitMQ, whose queues can be read only
// by taking their messages and putting them back.
//
// A reader takes the letters a page at a time. Each page has a consumer of its own,
// whose prefetch is the page's size, so that nothing is ever in flight. It holds
// them unacked, acks those that are removed, and nacks the rest in order.
//
// Invariants:
//   - A reader starts only when the queue has no consumer, and fails if another
//     appears. A quorum queue counts whoever holds a message as a consumer, so no
//     letter is out of its sight. Consumers that only renew the queue are not counted.
//   - It has a connection of its own. If that is lost, the broker takes every held
//     letter back, and frees the lock. Only their order can suffer.
package rabbit
