// Package millpond is a Watermill Pub/Sub for RabbitMQ that delivers messages
// later: in 50 milliseconds or in five years, replicated, never early, on a
// broker with no plugin.
//
// [NewPublisher] and [NewSubscriber] take the Config of watermill-amqp v2, or a
// preset such as [NewQueueConfig]. The examples show each of these tasks:
//
//   - Delay a message with Watermill's own delay package.
//   - Give it a key with [github.com/millpond-go/millpond/schedule], to move or
//     repeat it, and for [Publisher.Cancel], [Publisher.Lookup] and [Publisher.Pending].
//   - Retry in the broker with [github.com/millpond-go/millpond/middleware/retry].
//   - List and requeue what has failed for good with [DeadLetters].
//   - Answer probes with [Subscriber.Ready], and shut down with [Subscriber.Drain].
//   - Test with no broker with [github.com/millpond-go/millpond/millpondtest].
//   - See what waits and what has failed with [github.com/millpond-go/millpond/dashboard].
//
// Delivery is at least once. A message with a key needs a running program when
// it falls due. Upgrade every subscriber of a queue before any delay or retry
// is sent to it: the stock subscriber cannot decode the headers that the broker
// adds on the way.
package millpond
