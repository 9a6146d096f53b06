// Package dispatcher serves one term: the time for which a client is the elected
// dispatcher of an inbox. It connects a [machine.Machine], which decides, to a
// [Broker], which package election implements on RabbitMQ. Package machine explains
// the words input, chunk, receipt, offer and round.
//
// # Who owns what
//
// The goroutine that calls [Serve] owns the machine. It applies the inbox's
// messages, gives answers, and flushes batches. Every other goroutine of the term
// reaches the machine only by posting a function to that one.
//
//	Serve's goroutine ──batch──▶ store stage ──batch──▶ commit stage
//	  applies, answers             carriers,              chunk, deferred answers,
//	  starts offers                dead letters, copies   acks
//
// Each stage works on one batch at a time, and a batch grows for as long as the
// store stage is busy. Offers to destinations run beside the stages, which never
// wait for one.
//
// # When an answer is safe
//
// The inbox's order is already stored, so a successor would find the same answer
// in it, and most answers go out before their chunk. The machine defers the others.
// A dispatcher that has been deposed could answer from keys that another has changed
// since. So it applies nothing unless it has a lease: a chunk of its own that came
// back from the index within the last two seconds, with nobody else's before it.
//
// # A crash
//
//   - Before the store stage ends: the inputs are redelivered, and applied again. A
//     carrier may then exist twice. Whichever is due first ends the entry.
//   - Before the chunk is written: the same. A message that was released comes again.
//   - Before the acks: the inputs are redelivered. Receipts stop requests from being applied
//     twice, and a carrier finds its entries gone or is sent on once more.
//   - Before the retired chunks are acked: the successor does not follow links to them, and acks them.
package dispatcher
