package election

import (
	"context"
	"fmt"
	"os"
	"sync/atomic"

	"github.com/rabbitmq/amqp091-go"
)

const (
	// maxBuffered is how many bytes of a client's inboxes may wait in memory.
	maxBuffered = 8 << 20
	// smallBody always stays in memory. A whole prefetch of them is 8 MiB.
	smallBody = 32 << 10
	// maxFileSize is the size at which another file is begun. A single one would never be empty
	// during a long backlog, and so would grow by every message of it.
	maxFileSize = 16 << 20
)

// buffer holds the deliveries of an inbox until its term takes them. A prefetch counts
// messages and not bytes, and this one is fixed by the format. So a backlog of large messages
// would take gigabytes, if the bodies beyond maxBuffered did not wait in temporary files.
type buffer struct {
	out chan amqp091.Delivery
	// inMemory is shared by all buffers of the client.
	inMemory *atomic.Int64
	// pauseReading keeps the broker from sending while a body is written. A broker can be quicker than
	// the disk, and amqp091 would keep the difference in memory.
	pauseReading func(work func())
	// waiting is oldest first.
	waiting []buffered
	// file is the newest, or nil.
	file *bodyFile
}

// buffered is a delivery. Unless file is nil, its body is there, at offset.
type buffered struct {
	amqp091.Delivery
	file         *bodyFile
	offset, size int64
}

// bodyFile is a temporary file, which is closed as soon as it has no unread bodies.
type bodyFile struct {
	*os.File
	size   int64
	unread int
}

func (f *bodyFile) release() {
	f.unread--
	if f.unread == 0 {
		_ = f.Close()
		_ = os.Remove(f.Name()) // Windows removes no open file.
	}
}

func newBuffer(inMemory *atomic.Int64, pauseReading func(work func())) *buffer {
	return &buffer{out: make(chan amqp091.Delivery), inMemory: inMemory, pauseReading: pauseReading}
}

// run passes deliveries on to out, until ctx ends.
func (b *buffer) run(ctx context.Context, in <-chan amqp091.Delivery) error {
	defer b.close()
	for {
		var (
			out   chan<- amqp091.Delivery
			first amqp091.Delivery
		)
		if len(b.waiting) > 0 {
			if err := b.load(&b.waiting[0]); err != nil {
				return fmt.Errorf("read a large message back from a temporary file: %w", err)
			}
			out = b.out
			first = b.waiting[0].Delivery
		}
		select {
		case d, open := <-in:
			if !open {
				<-ctx.Done()
				return nil
			}
			b.add(d)
		case out <- first:
			b.inMemory.Add(-b.waiting[0].size)
			b.waiting[0] = buffered{}
			b.waiting = b.waiting[1:]
		case <-ctx.Done():
			return nil
		}
	}
}

// add keeps a body in memory if no file can be written, which is no worse than having no files.
func (b *buffer) add(d amqp091.Delivery) {
	entry := buffered{Delivery: d, size: int64(len(d.Body))}
	saved := false
	if entry.size > smallBody && len(b.waiting) > 0 && b.inMemory.Load() > maxBuffered {
		b.pauseReading(func() { saved = b.save(&entry) == nil })
	}
	if !saved {
		b.inMemory.Add(entry.size)
	}
	b.waiting = append(b.waiting, entry)
}

// save moves a body from memory to a file.
func (b *buffer) save(entry *buffered) error {
	if b.file == nil || b.file.unread == 0 || b.file.size >= maxFileSize {
		file, err := os.CreateTemp("", "millpond-inbox-")
		if err != nil {
			return err
		}
		_ = os.Remove(file.Name()) // So that not even a crash leaves it behind.
		b.file = &bodyFile{File: file}
	}
	b.file.unread++
	if _, err := b.file.WriteAt(entry.Body, b.file.size); err != nil {
		b.file.release()
		return err
	}
	entry.Body = nil
	entry.file = b.file
	entry.offset = b.file.size
	b.file.size += entry.size
	return nil
}

// load brings a body back to memory, unless it is there.
func (b *buffer) load(entry *buffered) error {
	if entry.file == nil {
		return nil
	}
	entry.Body = make([]byte, entry.size)
	if _, err := entry.file.ReadAt(entry.Body, entry.offset); err != nil {
		return err
	}
	entry.file.release()
	entry.file = nil
	b.inMemory.Add(entry.size)
	return nil
}

func (b *buffer) close() {
	for _, entry := range b.waiting {
		if entry.file != nil {
			entry.file.release()
		} else {
			b.inMemory.Add(-entry.size)
		}
	}
}
