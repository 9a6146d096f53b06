package codec

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

// maxNesting keeps a hostile message from using up the stack. No frame holds headers that deep.
const maxNesting = 1 << 15

// Field is a value of an AMQP table, as amqp091 types it.
type Field = any

// AppendTable sorts the names, so that equal tables give equal bytes.
func AppendTable(b []byte, table amqp091.Table) []byte {
	b = AppendCount(b, len(table))
	names := slices.AppendSeq(make([]string, 0, 16), maps.Keys(table))
	slices.Sort(names)
	for _, name := range names {
		b = AppendField(AppendText(b, name), table[name])
	}
	return b
}

// AppendField marks each type with the letter that AMQP gives it. amqp091 does
// not export its own encoder.
func AppendField(b []byte, value Field) []byte {
	number := func(mark byte, n Field) []byte {
		out, _ := binary.Append(append(b, mark), binary.BigEndian, n) // Every n is of a fixed size.
		return out
	}
	switch v := value.(type) {
	case nil:
		return append(b, 'V')
	case string:
		return AppendText(append(b, 'S'), v)
	case []byte:
		return AppendText(append(b, 'x'), string(v))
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
		return AppendTable(append(b, 'F'), v)
	case []Field:
		b = AppendCount(append(b, 'A'), len(v))
		for _, item := range v {
			b = AppendField(b, item)
		}
		return b
	}
	return AppendText(append(b, 'S'), fmt.Sprint(value))
}

// Table reads what AppendTable wrote.
func (r *Reader) Table() amqp091.Table { return r.table(0) }

// Field reads what AppendField wrote.
func (r *Reader) Field() Field { return r.field(0) }

func (r *Reader) table(depth int) amqp091.Table {
	n := r.Count()
	table := make(amqp091.Table, min(n, 16))
	for ; n > 0 && r.Err == nil; n-- {
		name := r.Text()
		table[name] = r.field(depth + 1)
	}
	return table
}

func (r *Reader) field(depth int) Field {
	if depth > maxNesting {
		r.Fail("its headers are nested too deeply")
	}
	switch mark := r.Byte(); mark {
	case 'V':
		return nil
	case 'S':
		return r.Text()
	case 'x':
		return []byte(r.Text())
	case 't':
		return r.Byte() != 0
	case 'b':
		return int8(r.Byte())
	case 'B':
		return r.Byte()
	case 's':
		return int16(r.Unsigned(2))
	case 'u':
		return uint16(r.Unsigned(2))
	case 'I':
		return int32(r.Unsigned(4))
	case 'i':
		return uint32(r.Unsigned(4))
	case 'l':
		return int64(r.Fixed())
	case 'f':
		return math.Float32frombits(uint32(r.Unsigned(4)))
	case 'd':
		return math.Float64frombits(r.Fixed())
	case 'D':
		return amqp091.Decimal{Scale: r.Byte(), Value: int32(r.Unsigned(4))}
	case 'T':
		return time.Unix(int64(r.Fixed()), 0)
	case 'F':
		return r.table(depth)
	case 'A':
		items := []Field{}
		for n := r.Count(); n > 0 && r.Err == nil; n-- {
			items = append(items, r.field(depth+1))
		}
		return items
	default:
		r.Fail(fmt.Sprintf("a header has the unknown type %q", mark))
		return nil
	}
}
