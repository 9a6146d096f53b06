// Package index is a dispatcher's table of pending messages, and the log of
// chunks in which the index queue stores it. It does no I/O and reads no clock.
//
// Every change to an [Index] is also encoded, and [Index.Flush] returns what has
// gathered as a chunk. Each chunk names the one before it. [Restore] follows
// those links back from the newest, and replays what it finds. So:
//
//   - The changes of one Flush are restored all together or not at all.
//   - What a deposed dispatcher still manages to write is ignored.
//   - Older chunks are merged or written again in time, so the queue stays small
//     and no chunk stays unacked for as long as the broker's consumer timeout.
//
// Format 2 must be able to read every chunk, and would discard an index with a
// kind of change that it does not know. So what format 3 adds is in the spare
// bytes of an entry, under reserved topics, or in notes, which look to format 2
// like the name of a topic that has no changes.
package index
