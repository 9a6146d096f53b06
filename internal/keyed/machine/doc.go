// Package machine decides what a dispatcher does. It does no I/O and reads no
// clock, so the real dispatcher and the test kit run the same code.
//
// Read machine.go and batch.go first. The other files are in these groups:
//
//   - What comes in: requests.go, calls.go, queries.go and arrivals.go, with entries.go for the index.
//   - What goes to the ladder: carriers.go, interim.go and resting.go.
//   - What goes to destinations: delivery.go, outlet.go and round.go.
//   - Turns: line.go, joining.go, turns.go, linecalls.go and vanish.go.
//   - Each of the rest has one feature, which its name or its first comment gives.
//
// # Words
//
// Besides those of docs/glossary.md:
//
//   - An input is one broker message of the inbox: a bundle of requests, or a carrier.
//   - An entry is what the index knows of a pending message, without its payload.
//   - A chunk is the changes to the index that one batch stores, all or none.
//   - A receipt records in the index that an input has been applied.
//   - A note is a named value in the index, which expires.
//   - To offer a message is to publish it to its destination. A [Round] is the
//     messages that are offered together, and an outlet is one destination's backlog.
//   - A message on the ladder counts for as long as its entry names it.
//   - A grant is leave for a subscriber to start a message that takes turns. It lasts a second.
//   - A stamp is the broker's record of when a carrier left the ladder.
//   - Format 2 is the previous stored format. A dispatcher that knows only that one
//     may be elected at any time during an upgrade.
//
// # The life of a message
//
// A request gives the message an entry in the index, and sends it to the ladder in
// a carrier. Cancelling or replacing it changes only the entry. When the carrier
// comes back, the message counts if the entry still names it. It is then sent on,
// or if it is due it becomes a delivery, and joins the backlog of its destination's
// outlet. Its entry stays until the destination has taken it.
//
// A delivery that is not taken at once rests: it goes to the ladder again, so that
// its carrier can be acked and the inbox can go on. It also stays in that backlog, as
// far as memory allows, so it is released as soon as the destination recovers.
//
// A message that is due no longer blocks its key. If the key is used again, the
// message's entry moves to a reserved topic, and the message is called detached.
//
// # Turns
//
// Under some rules a key stays taken until its message is settled. Those messages
// are members of their key's line, which line.go describes. A member's payload waits
// on the ladder and in a copy, and becomes a delivery when it is its turn.
//
// # Crashes
//
// A successor restores the index, and is given the unacked inputs again, in order.
// These invariants make that safe:
//
//   - Every pending message is in a carrier that the broker has confirmed, or in
//     an input that is not acked. Memory is never its only place.
//   - An input is acked only after the chunk that has its effects.
//   - A receipt in that chunk keeps a request from being applied twice. So no
//     input that has a receipt is the only place of a message.
//   - An answer is given at once if a successor would give the same. Otherwise
//     it, and every answer after it, waits for its chunk. So does a message that the call has sent.
//   - If a destination may have a message, a successor knows that: its carrier is
//     redelivered, or the entry says so before the message is offered.
package machine
