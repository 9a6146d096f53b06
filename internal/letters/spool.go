package letters

import (
	"bufio"
	"encoding/gob"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/rabbitmq/amqp091-go"
)

const (
	// spoolMemory is how many bytes a spool keeps before it needs a file.
	spoolMemory = 4 << 20
	spoolBuffer = 64 << 10
)

// Entry is a raw letter, and its position among those that were read.
type Entry struct {
	Position int
	Raw      amqp091.Delivery
}

// envelope is an entry without its body, which follows it as plain bytes.
type envelope struct {
	Position int
	BodySize int
	// Headers stands in for the delivery's table, whose values gob cannot all encode.
	Headers  []Field
	Delivery amqp091.Delivery
}

// Spool keeps entries in order, in constant memory. One goroutine adds, and
// any number read what has been flushed.
type Spool struct {
	bytes   *overflow
	writer  *bufio.Writer
	encoder *gob.Encoder
	added   int
}

// NewSpool returns an empty spool, which its owner must close.
func NewSpool() *Spool {
	bytes := &overflow{}
	writer := bufio.NewWriter(bytes)
	return &Spool{bytes: bytes, writer: writer, encoder: gob.NewEncoder(writer)}
}

// Add appends an entry. What belongs to one channel's delivery of it is dropped.
func (s *Spool) Add(entry Entry) error {
	d := entry.Raw
	d.Acknowledger = nil
	d.ConsumerTag = ""
	d.DeliveryTag = 0
	d.Redelivered = false
	d.Headers = nil
	d.Body = nil
	err := s.encoder.Encode(envelope{Position: entry.Position, BodySize: len(entry.Raw.Body), Headers: EncodeTable(entry.Raw.Headers), Delivery: d})
	if err != nil {
		return err
	}
	s.added++
	_, err = s.writer.Write(entry.Raw.Body)
	return err
}

// Flush lets cursors read all that was added, and returns how many entries that is.
func (s *Spool) Flush() (int, error) { return s.added, s.writer.Flush() }

// Close frees the spool's file.
func (s *Spool) Close() { s.bytes.close() }

// Cursor reads a spool from its start.
type Cursor struct {
	reader  *bufio.Reader
	decoder *gob.Decoder
}

// Cursor returns a new cursor.
func (s *Spool) Cursor() *Cursor {
	// Given a bufio.Reader, gob reads no further than it must, and so leaves the body.
	reader := bufio.NewReaderSize(&follower{bytes: s.bytes}, spoolBuffer)
	return &Cursor{reader: reader, decoder: gob.NewDecoder(reader)}
}

// Next returns the next entry, which must have been flushed.
func (c *Cursor) Next() (Entry, error) {
	var e envelope
	err := c.decoder.Decode(&e)
	if err != nil {
		return Entry{}, err
	}
	e.Delivery.Headers, err = DecodeTable(e.Headers)
	if err != nil {
		return Entry{}, err
	}
	e.Delivery.Body = make([]byte, e.BodySize)
	_, err = io.ReadFull(c.reader, e.Delivery.Body)
	return Entry{Position: e.Position, Raw: e.Delivery}, err
}

// overflow is bytes that begin in memory and go on in a temporary file, which it owns.
type overflow struct {
	mu     sync.RWMutex
	memory []byte
	file   *os.File
	closed bool
}

func (o *overflow) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return 0, os.ErrClosed
	}
	if o.file == nil && len(o.memory)+len(p) <= spoolMemory {
		o.memory = append(o.memory, p...)
		return len(p), nil
	}
	if o.file == nil {
		file, err := os.CreateTemp("", "millpond-letters-")
		if err != nil {
			return 0, fmt.Errorf("this many letters need a temporary file, so set TMPDIR to a folder with room: %w", err)
		}
		// With no name it goes when the process does. Windows refuses until it is closed.
		_ = os.Remove(file.Name())
		o.file = file
	}
	return o.file.Write(p)
}

func (o *overflow) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.file != nil && !o.closed {
		_ = o.file.Close()
		_ = os.Remove(o.file.Name())
	}
	o.closed = true
	o.memory = nil
}

// follower reads bytes that may still be growing.
type follower struct {
	bytes  *overflow
	offset int64
}

func (f *follower) Read(p []byte) (n int, err error) {
	o := f.bytes
	o.mu.RLock()
	defer o.mu.RUnlock()
	inMemory := int64(len(o.memory))
	switch {
	case o.closed:
		return 0, os.ErrClosed
	case f.offset < inMemory:
		n = copy(p, o.memory[f.offset:])
	case o.file == nil:
		return 0, io.EOF
	default:
		n, err = o.file.ReadAt(p, f.offset-inMemory)
	}
	f.offset += int64(n)
	if n > 0 {
		return n, nil // A short read is not the end, since more may be written.
	}
	return 0, err
}
