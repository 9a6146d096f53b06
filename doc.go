// Package millpond is a Watermill Pub/Sub for RabbitMQ that delivers messages
// later: in 50 milliseconds or in five years, replicated, never early, on a
// broker with no plugin.
//
// [NewPublisher] and [NewSubscriber] take the Config of watermill-amqp v2. A
// message is delayed with Watermill's own delay package. Retries that wait in
// the broker are in [github.com/millpond-go/millpond/middleware/retry], and
// what they give up on is reached through [DeadLetters].
//
// A message that [github.com/millpond-go/millpond/schedule] has given a key can
// be cancelled, moved, found and repeated.
//
// Delivery is at least once. Upgrade every subscriber of a queue before any
// delay or retry is sent to it: the stock subscriber cannot decode the headers
// that the broker adds on the way.
package millpond
