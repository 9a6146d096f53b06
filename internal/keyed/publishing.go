package keyed

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/wire"
)

// maxNesting keeps a hostile message from using up the stack.
const maxNesting = 1000

// textProperties lists the AMQP properties that are text, in the order of their encoding.
func textProperties(p *amqp091.Publishing) [9]*string {
	return [...]*string{&p.ContentType, &p.ContentEncoding, &p.CorrelationId, &p.ReplyTo, &p.Expiration, &p.MessageId, &p.Type, &p.UserId, &p.AppId}
}

// Pack encodes a message that has passed wire.Check, to be carried in an [Item].
func Pack(p amqp091.Publishing) string {
	b := make([]byte, 0, len(p.Body)+256)
	b = append(b, p.DeliveryMode, p.Priority)
	for _, property := range textProperties(&p) {
		b = appendText(b, *property)
	}
	var timestamp wire.Field
	if !p.Timestamp.IsZero() {
		timestamp = p.Timestamp
	}
	b = appendField(b, timestamp)
	b = appendTable(b, p.Headers)
	return string(append(b, p.Body...))
}

// Unpack is the reverse of Pack.
func Unpack(packed string) (amqp091.Publishing, error) {
	r := &reader{rest: packed}
	p := amqp091.Publishing{DeliveryMode: r.byte(), Priority: r.byte()}
	for _, property := range textProperties(&p) {
		*property = r.text()
	}
	p.Timestamp, _ = r.field(0).(time.Time)
	p.Headers = r.table(0)
	p.Body = []byte(r.rest)
	return p, r.err
}

// appendTable sorts the names, so that equal tables give equal bytes.
func appendTable(b []byte, table amqp091.Table) []byte {
	b = appendCount(b, len(table))
	names := slices.AppendSeq(make([]string, 0, 16), maps.Keys(table))
	slices.Sort(names)
	for _, name := range names {
		b = appendField(appendText(b, name), table[name])
	}
	return b
}

// appendField marks each type with the letter that AMQP gives it. amqp091 does
// not export its own encoder.
func appendField(b []byte, value wire.Field) []byte {
	number := func(mark byte, n wire.Field) []byte {
		out, _ := binary.Append(append(b, mark), binary.BigEndian, n) // Every n is of a fixed size.
		return out
	}
	switch v := value.(type) {
	case nil:
		return append(b, 'V')
	case string:
		return appendText(append(b, 'S'), v)
	case []byte:
		return appendText(append(b, 'x'), string(v))
	case bool:
		return number('t', v)
	case int8:
		return number('b', v)
	case uint8:
		return number('B', v)
	case int16:
		return number('s', v)
	case uint16:
		return number('u', v)
	case int:
		return number('I', int32(v)) // As amqp091 writes it.
	case int32:
		return number('I', v)
	case uint32:
		return number('i', v)
	case int64:
		return number('l', v)
	case float32:
		return number('f', v)
	case float64:
		return number('d', v)
	case amqp091.Decimal:
		return number('D', v)
	case time.Time:
		return number('T', v.Unix())
	case amqp091.Table:
		return appendTable(append(b, 'F'), v)
	case []wire.Field:
		b = appendCount(append(b, 'A'), len(v))
		for _, item := range v {
			b = appendField(b, item)
		}
		return b
	}
	return appendText(append(b, 'S'), wire.Text(value))
}

func (r *reader) table(depth int) amqp091.Table {
	n := r.count()
	table := make(amqp091.Table, min(n, 16))
	for ; n > 0 && r.err == nil; n-- {
		name := r.text()
		table[name] = r.field(depth + 1)
	}
	return table
}

func (r *reader) field(depth int) wire.Field {
	if depth > maxNesting {
		r.fail("its headers are nested too deeply")
	}
	switch mark := r.byte(); mark {
	case 'V':
		return nil
	case 'S':
		return r.text()
	case 'x':
		return []byte(r.text())
	case 't':
		return r.byte() != 0
	case 'b':
		return int8(r.byte())
	case 'B':
		return r.byte()
	case 's':
		return int16(r.unsigned(2))
	case 'u':
		return uint16(r.unsigned(2))
	case 'I':
		return int32(r.unsigned(4))
	case 'i':
		return uint32(r.unsigned(4))
	case 'l':
		return int64(r.fixed())
	case 'f':
		return math.Float32frombits(uint32(r.unsigned(4)))
	case 'd':
		return math.Float64frombits(r.fixed())
	case 'D':
		return amqp091.Decimal{Scale: r.byte(), Value: int32(r.unsigned(4))}
	case 'T':
		return time.Unix(int64(r.fixed()), 0)
	case 'F':
		return r.table(depth)
	case 'A':
		items := []wire.Field{}
		for n := r.count(); n > 0 && r.err == nil; n-- {
			items = append(items, r.field(depth+1))
		}
		return items
	default:
		r.fail(fmt.Sprintf("a header has the unknown type %q", mark))
		return nil
	}
}
