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
)

// buffer holds the deliveries of an inbox until its term takes them. A prefetch counts
// messages and not bytes, and this one is fixed by the format. So a backlog of large messages
// would take gigabytes, if the bodies beyond maxBuffered did not wait in a temporary file.
type buffer struct {
	out chan amqp091.Delivery
	// inMemory is shared by all buffers of the client.
	inMemory *atomic.Int64
	// waiting is oldest first.
	waiting []buffered
	// file is nil until it is needed. It has onFile bodies, which end at fileSize.
	file     *os.File
	onFile   int
	fileSize int64
}

// buffered is a delivery. If onFile is set, its body is at offset.
type buffered struct {
	amqp091.Delivery
	onFile       bool
	offset, size int64
}

func newBuffer(inMemory *atomic.Int64) *buffer {
	return &buffer{out: make(chan amqp091.Delivery), inMemory: inMemory}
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

// add keeps a body in memory if the file cannot be written, which is no worse than having no file.
func (b *buffer) add(d amqp091.Delivery) {
	entry := buffered{Delivery: d, offset: b.fileSize, size: int64(len(d.Body))}
	if entry.size > smallBody && len(b.waiting) > 0 && b.inMemory.Load() > maxBuffered && b.write(d.Body) == nil {
		entry.onFile = true
		entry.Body = nil
	} else {
		b.inMemory.Add(entry.size)
	}
	b.waiting = append(b.waiting, entry)
}

func (b *buffer) write(body []byte) (err error) {
	if b.file == nil {
		b.file, err = os.CreateTemp("", "millpond-inbox-")
		if err != nil {
			return err
		}
		_ = os.Remove(b.file.Name()) // So that not even a crash leaves it behind.
	}
	if _, err := b.file.WriteAt(body, b.fileSize); err != nil {
		return err
	}
	b.onFile++
	b.fileSize += int64(len(body))
	return nil
}

func (b *buffer) load(entry *buffered) error {
	if !entry.onFile {
		return nil
	}
	entry.Body = make([]byte, entry.size)
	if _, err := b.file.ReadAt(entry.Body, entry.offset); err != nil {
		return err
	}
	entry.onFile = false
	b.inMemory.Add(entry.size)
	b.onFile--
	if b.onFile == 0 {
		b.closeFile()
	}
	return nil
}

func (b *buffer) closeFile() {
	if b.file != nil {
		_ = b.file.Close()
		_ = os.Remove(b.file.Name()) // Windows removes no open file.
		b.file = nil
		b.fileSize = 0
	}
}

func (b *buffer) close() {
	b.closeFile()
	for _, entry := range b.waiting {
		if !entry.onFile {
			b.inMemory.Add(-entry.size)
		}
	}
}
