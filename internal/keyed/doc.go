// Package keyed is what callers and dispatchers say to each other, and how that
// is encoded. It does no I/O and reads no clock. docs/format.md has the bytes.
//
// An [Item] is a [Message] that is to wait, or a [Call] on keys. Items travel in
// a [Bundle], which is one broker message in an inbox. A bundle from a caller
// holds requests, and its calls get an [Answer]. A bundle that a dispatcher sends
// to itself, usually by way of the ladder, is a carrier.
//
// Releases of format 2 and format 3 run side by side, so:
//
//   - An item that format 2 knows keeps its encoding. What format 3 adds to it is
//     in AMQP headers, which format 2 ignores.
//   - A newer item never shares a bundle with such a one, since format 2 makes a
//     dead letter of a whole bundle that it cannot read.
//   - A newer item has its length in front, so a reader that does not know it
//     gets an [Unknown] and can read on.
//
// All times are Unix milliseconds.
package keyed
