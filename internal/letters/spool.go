package letters

import (
	"encoding/binary"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/codec"
)

const (
	// spoolMemory is how many bytes a spool keeps before it moves to a file.
	spoolMemory = 4 << 20
	// lengthSize is the size of the lengths in a record.
	lengthSize = 4
)

// Entry is a raw letter, and its position among those that were read.
type Entry struct {
	Position int
	Raw      amqp091.Delivery
}

// Spool keeps entries in order, in constant memory. It owns a temporary file until
// it is closed. Any number of goroutines may read it while one adds. The zero value is empty.
//
// Each record stands between two copies of its length, so that it can be found from either end.
type Spool struct {
	mu     sync.RWMutex
	memory []byte
	file   *os.File
	size   int64
	closed bool
}

// Add appends an entry. What belongs to one channel's delivery of it is dropped.
func (s *Spool) Add(entry Entry) error {
	record := encodeEntry(entry)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return os.ErrClosed
	}
	if s.file == nil && len(s.memory)+len(record) > spoolMemory {
		if err := s.moveToFile(); err != nil {
			return fmt.Errorf("this many letters need a temporary file, so set TMPDIR to a folder with room: %w", err)
		}
	}
	if s.file == nil {
		s.memory = append(s.memory, record...)
	} else if _, err := s.file.Write(record); err != nil {
		return err
	}
	s.size += int64(len(record))
	return nil
}

func (s *Spool) moveToFile() (err error) {
	s.file, err = os.CreateTemp("", "millpond-letters-")
	if err != nil {
		return err
	}
	// With no name it goes when the process does. Windows refuses until it is closed.
	_ = os.Remove(s.file.Name())
	_, err = s.file.Write(s.memory)
	s.memory = nil
	return err
}

// Size is the offset at which the last entry ends.
func (s *Spool) Size() int64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.size
}

// Entries returns a function that gives the entries one by one, and then nil.
func (s *Spool) Entries() func() (*Entry, error) {
	var offset int64
	return func() (*Entry, error) {
		if offset == s.Size() {
			return nil, nil
		}
		entry, end, err := s.After(offset)
		offset = end
		return &entry, err
	}
}

// After returns the entry that starts at offset, and the offset of its end.
func (s *Spool) After(offset int64) (Entry, int64, error) {
	length, err := s.lengthAt(offset)
	if err != nil {
		return Entry{}, 0, err
	}
	entry, err := s.entryAt(offset+lengthSize, length)
	return entry, offset + length + 2*lengthSize, err
}

// Before returns the entry that ends at offset, and the offset of its start.
func (s *Spool) Before(offset int64) (Entry, int64, error) {
	length, err := s.lengthAt(offset - lengthSize)
	if err != nil {
		return Entry{}, 0, err
	}
	entry, err := s.entryAt(offset-lengthSize-length, length)
	return entry, offset - length - 2*lengthSize, err
}

func (s *Spool) lengthAt(offset int64) (int64, error) {
	length, err := s.read(offset, lengthSize)
	return int64(binary.BigEndian.Uint32(length)), err
}

func (s *Spool) entryAt(offset, length int64) (Entry, error) {
	record, err := s.read(offset, length)
	if err != nil {
		return Entry{}, err
	}
	return decodeEntry(record)
}

func (s *Spool) read(offset, length int64) (bytes []byte, err error) {
	bytes = make([]byte, length)
	s.mu.RLock()
	defer s.mu.RUnlock()
	switch {
	case s.closed:
		err = os.ErrClosed
	case s.file != nil:
		_, err = s.file.ReadAt(bytes, offset)
	default:
		copy(bytes, s.memory[offset:])
	}
	return bytes, err
}

// Close frees the spool. Reading it then fails.
func (s *Spool) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file != nil && !s.closed {
		_ = s.file.Close()
		_ = os.Remove(s.file.Name())
	}
	s.closed = true
	s.memory = nil
}

// textFields lists the texts of a delivery, in the order of their encoding.
func textFields(d *amqp091.Delivery) []*string {
	return []*string{
		&d.Exchange, &d.RoutingKey, &d.ContentType, &d.ContentEncoding, &d.CorrelationId, &d.ReplyTo,
		&d.Expiration, &d.MessageId, &d.Type, &d.UserId, &d.AppId,
	}
}

// encodeEntry returns a record with the lengths round it. A record is the length
// of its head, the head, and the body.
func encodeEntry(entry Entry) []byte {
	d := entry.Raw
	head := codec.AppendCount(make([]byte, 0, 512), entry.Position)
	head = append(head, d.DeliveryMode, d.Priority)
	for _, text := range textFields(&d) {
		head = codec.AppendText(head, *text)
	}
	head = codec.AppendTable(head, d.Headers)
	if !d.Timestamp.IsZero() {
		head = codec.AppendField(head, d.Timestamp)
	}
	length := uint32(lengthSize + len(head) + len(d.Body))
	framed := binary.BigEndian.AppendUint32(make([]byte, 0, length+2*lengthSize), length)
	framed = binary.BigEndian.AppendUint32(framed, uint32(len(head)))
	framed = append(append(framed, head...), d.Body...)
	return binary.BigEndian.AppendUint32(framed, length)
}

func decodeEntry(record []byte) (Entry, error) {
	headEnd := lengthSize + binary.BigEndian.Uint32(record)
	head := codec.Reader{Rest: string(record[lengthSize:headEnd])}
	position := head.Count()
	d := amqp091.Delivery{DeliveryMode: head.Byte(), Priority: head.Byte(), Body: record[headEnd:]}
	for _, text := range textFields(&d) {
		*text = head.Text()
	}
	d.Headers = head.Table()
	if head.More() {
		d.Timestamp, _ = head.Field().(time.Time)
	}
	return Entry{Position: position, Raw: d}, head.Err
}
