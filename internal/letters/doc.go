// Package letters lists, requeues and removes dead letters, and has the format of
// their exports. It works on raw deliveries, and reaches the broker through a [Store].
//
// A queue can be read only by taking its messages and putting them back. So every
// call is one reading: it has the queue to itself, goes through the letters from the
// front, and copies those that it selects into a buffer of temporary files.
//
// Invariants:
//   - A call covers all the letters that were there when its reading began, or fails.
//   - A letter is removed only after its copy is confirmed or its backup synced. A
//     crash can duplicate a letter, and never loses one.
//   - Letters that are not removed go back in their order, even if the call is
//     cancelled. That may go on after the call has returned, and Close waits for it.
//   - A caller's pace holds nobody else up: it is given copies, never the reading.
//   - Memory does not grow with the number of letters.
package letters
