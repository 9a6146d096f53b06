// Package transport owns connections, channels, confirms and reconnects. It
// knows nothing of delays.
//
// A [Conn] keeps one [Link] up after another. A Link is one AMQP connection, on
// which callers publish with Send, make requests with Request, and consume
// through a [ConsumerChannel].
//
// # Invariants
//
//   - No wait for the broker lasts longer than Config.Timeout without progress.
//     amqp091 would wait for ever, so each of its calls runs on a goroutine of the link.
//   - Send returns nil only once the broker has confirmed every message.
//   - A lost Link is never used again, and all of its goroutines end with it.
//   - Consumers never take the channels that publishing needs: see budget.go.
//   - No error or log line holds a password.
package transport
