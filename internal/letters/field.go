package letters

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/wire"
)

// Text is any bytes. JSON strings hold only UTF-8, so others become {"base64": "..."}.
type Text string

// base64Text is the JSON form of a Text that is not UTF-8.
type base64Text struct {
	Base64 *[]byte `json:"base64"`
}

// MarshalJSON implements json.Marshaler.
func (t Text) MarshalJSON() ([]byte, error) {
	if utf8.ValidString(string(t)) {
		return json.Marshal(string(t))
	}
	raw := []byte(t)
	return json.Marshal(base64Text{&raw})
}

// UnmarshalJSON implements json.Unmarshaler.
func (t *Text) UnmarshalJSON(data []byte) error {
	if data[0] == '"' || string(data) == "null" {
		return json.Unmarshal(data, (*string)(t))
	}
	var b base64Text
	if json.Unmarshal(data, &b) != nil || b.Base64 == nil {
		return fmt.Errorf(`%.40s is neither a string nor {"base64": "..."}`, data)
	}
	*t = Text(*b.Base64)
	return nil
}

// Field is a header, or an item of a table or an array. Numbers are written as
// text, which tools that read JSON do not round.
type Field struct {
	Name Text `json:"name,omitempty"`
	// Unnamed marks a header whose name really is empty, and was not just left out.
	Unnamed bool `json:"unnamed,omitempty"`
	// Type is empty for a string.
	Type  string  `json:"type,omitempty"`
	Value Text    `json:"value,omitempty"`
	Scale uint8   `json:"scale,omitempty"`
	Items []Field `json:"items,omitempty"`
}

// EncodeTable lists a table's fields by name.
func EncodeTable(table amqp091.Table) []Field {
	var fields []Field
	for _, name := range slices.Sorted(maps.Keys(table)) {
		f := encodeField(table[name])
		f.Name = Text(name)
		f.Unnamed = name == ""
		fields = append(fields, f)
	}
	return fields
}

func encodeField(value wire.Field) Field {
	switch v := value.(type) {
	case nil:
		return Field{Type: "void"}
	case string:
		return Field{Value: Text(v)}
	case []byte:
		return Field{Type: "bytes", Value: Text(v)}
	case time.Time:
		return Field{Type: "timestamp", Value: Text(wire.Text(v.Unix()))}
	case amqp091.Decimal:
		return Field{Type: "decimal", Value: Text(wire.Text(v.Value)), Scale: v.Scale}
	case amqp091.Table:
		return Field{Type: "table", Items: EncodeTable(v)}
	case []wire.Field:
		f := Field{Type: "array"}
		for _, item := range v {
			f.Items = append(f.Items, encodeField(item))
		}
		return f
	}
	return Field{Type: fmt.Sprintf("%T", value), Value: Text(wire.Text(value))}
}

// DecodeTable undoes EncodeTable.
func DecodeTable(fields []Field) (amqp091.Table, error) {
	table := make(amqp091.Table, len(fields))
	for _, f := range fields {
		if f.Name == "" && !f.Unnamed {
			return nil, fmt.Errorf(`the header with the value %.40q has no "name"`, f.Value)
		}
		value, err := f.decode()
		if _, twice := table[string(f.Name)]; twice {
			err = errors.New("it is there twice")
		}
		if err != nil {
			return nil, fmt.Errorf("header %q: %w", f.Name, err)
		}
		table[string(f.Name)] = value
	}
	return table, nil
}

func (f Field) decode() (wire.Field, error) {
	value := string(f.Value)
	switch f.Type {
	case "void":
		return nil, nil
	case "", "string":
		return value, nil
	case "bytes":
		return []byte(value), nil
	case "bool":
		return strconv.ParseBool(value)
	case "int":
		return integer[int](value)
	case "int8":
		return integer[int8](value)
	case "uint8":
		return integer[uint8](value)
	case "int16":
		return integer[int16](value)
	case "uint16":
		return integer[uint16](value)
	case "int32":
		return integer[int32](value)
	case "uint32":
		return integer[uint32](value)
	case "int64":
		return integer[int64](value)
	case "float32":
		n, err := strconv.ParseFloat(value, 32)
		return float32(n), err
	case "float64":
		return strconv.ParseFloat(value, 64)
	case "timestamp":
		seconds, err := integer[int64](value)
		return time.Unix(seconds, 0), err
	case "decimal":
		n, err := integer[int32](value)
		return amqp091.Decimal{Scale: f.Scale, Value: n}, err
	case "table":
		return DecodeTable(f.Items)
	case "array":
		items := make([]wire.Field, len(f.Items))
		for i, item := range f.Items {
			decoded, err := item.decode()
			if err != nil {
				return nil, err
			}
			items[i] = decoded
		}
		return items, nil
	}
	return nil, fmt.Errorf("unknown type %q", f.Type)
}

func integer[N int | int8 | uint8 | int16 | uint16 | int32 | uint32 | int64](value string) (N, error) {
	n, err := strconv.ParseInt(value, 10, 64)
	if err != nil || int64(N(n)) != n {
		return 0, fmt.Errorf("%q is no %T", value, N(0))
	}
	return N(n), nil
}
