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
// store stage is busy. The commit stage owns the index queue once that is loaded, and
// alone acks the inbox. Offers to destinations, the upkeep of the queue of copies and
// the checks for vanished messages run beside the stages. A stage never waits for an offer.
//
// If a stage or an offer fails, the term ends, and Serve returns once all its goroutines
// have. Only [Limits] outlasts it, so a failure is the same as a crash.
//
// # When an answer is safe
//
// The inbox's order is already stored, so a successor would find the same answer
// in it, and most answers go out before their chunk. The machine defers the others.
// A dispatcher that has been deposed could answer from keys that another has changed
// since. So it applies nothing unless it has a lease: a chunk of its own that came
// back from the index within the last two seconds, with nobody else's before it.
//
// # A stop
//
// A message that is fired, or published with no delay, goes to the back of the inbox before it is
// released. A term that is told to stop first waits a short while for those that it has sent there,
// since the command's dispatcher has no successor. It then commits a last batch.
//
// # A crash
//
// A batch goes through these steps in order. After a crash, the successor restores the
// index, and gets the inputs that were not acked again, in their order.
//
//  1. Its inputs are applied, and most are answered. The successor applies them again, to
//     the same keys, and answers the same.
//  2. Its carriers are stored. The successor stores them again, so a carrier may exist
//     twice. The first that is due ends the entry, and the other then no longer counts.
//  3. Its chunk is written. From here on, receipts stop its requests from being applied twice,
//     and hold their answers. A carrier finds its entries gone, or is sent on once more.
//  4. The chunks that it retires are acked. If they are not, no link leads the successor to
//     them, and it acks them.
//  5. Its deferred answers are sent, and its inputs are acked. They do not come again.
//
// An entry is removed only after its destination has taken the message. So a crash between
// that and the next chunk delivers the message twice.
//
// A message can be lost in one case. If max_message_size has been lowered since it was published,
// the broker can refuse its carrier. Its input is then rejected in step 5, to become a dead letter.
// After a crash between steps 3 and 5, the successor finds that input's receipt, and acks it.
package dispatcher
