// Package transfer takes what waits on one vhost to another, or to a file and back.
//
// A queue can only be read by taking its messages out. But every waiting message has
// its due time and destination in its headers, so one loop serves a move and an export:
//
//  1. take a page of messages out of a rung, a lane or the parked queue;
//  2. store them on the target, or write them to the file;
//  3. schedule those that stay on the source again, for the time that they have left;
//  4. ack the page.
//
// The ack comes only once the broker has confirmed every copy, so a crash at any
// step can duplicate a page and cannot lose one. A message that stays is never just
// requeued: RabbitMQ 4 would pass it on early after 20 deliveries.
//
// Callers give the queues longest first, which is the way that messages travel. So
// none slips from a queue that is still to be read into one that has been. A copy
// from step 3 may be met again further down, and carries a mark by which it is known.
//
// passes.go says how often the queues are read, keys.go what is added for keyed messages,
// and lines.go what is added for those that take turns.
package transfer
