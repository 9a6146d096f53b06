// Package keyed is the dispatcher's state machine, and the encodings of format
// version 2. It does no I/O and reads no clock, so the dispatcher and the test
// kit run the same code.
//
// Callers put requests into an inbox, and messages that have waited come back
// through it. [Machine.Apply] takes both, and answers. [Machine.Flush] then says
// what must be done for that batch, in this order:
//
//  1. store the carriers and publish the releases;
//  2. add the chunk to the index;
//  3. send the answers that were in doubt;
//  4. ack the batch, and the chunks that the new one retires.
//
// After a crash at any point, a machine that [Restore] makes from the index, and
// that is given the unacked part of the inbox again, reaches the same state.
package keyed
