package admin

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

// text is any bytes. JSON strings hold only UTF-8, so others become {"base64": "..."}.
type text string

type binary struct {
	Base64 *[]byte `json:"base64"`
}

func (t text) MarshalJSON() ([]byte, error) {
	if utf8.ValidString(string(t)) {
		return json.Marshal(string(t))
	}
	raw := []byte(t)
	return json.Marshal(binary{&raw})
}

func (t *text) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, (*string)(t))
	}
	var b binary
	if json.Unmarshal(data, &b) != nil || b.Base64 == nil {
		return fmt.Errorf(`%.40s is neither a string nor {"base64": "..."}`, data)
	}
	*t = text(*b.Base64)
	return nil
}

// field is a header, or an item of a table or an array. Numbers are written as
// text, which tools that read JSON do not round.
type field struct {
	Name text `json:"name,omitempty"`
	// Type is empty for a string.
	Type  string  `json:"type,omitempty"`
	Value text    `json:"value,omitempty"`
	Scale uint8   `json:"scale,omitempty"`
	Items []field `json:"items,omitempty"`
}

func encodeTable(table amqp091.Table) []field {
	var fields []field
	for _, name := range slices.Sorted(maps.Keys(table)) {
		f := encodeField(table[name])
		f.Name = text(name)
		fields = append(fields, f)
	}
	return fields
}

func encodeField(value wire.Field) field {
	switch v := value.(type) {
	case nil:
		return field{Type: "void"}
	case string:
		return field{Value: text(v)}
	case []byte:
		return field{Type: "bytes", Value: text(v)}
	case time.Time:
		return field{Type: "timestamp", Value: text(wire.Text(v.Unix()))}
	case amqp091.Decimal:
		return field{Type: "decimal", Value: text(wire.Text(v.Value)), Scale: v.Scale}
	case amqp091.Table:
		return field{Type: "table", Items: encodeTable(v)}
	case []wire.Field:
		f := field{Type: "array"}
		for _, item := range v {
			f.Items = append(f.Items, encodeField(item))
		}
		return f
	}
	return field{Type: fmt.Sprintf("%T", value), Value: text(wire.Text(value))}
}

func decodeTable(fields []field) (amqp091.Table, error) {
	table := make(amqp091.Table, len(fields))
	for _, f := range fields {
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

func (f field) decode() (wire.Field, error) {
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
		return decodeTable(f.Items)
	case "array":
		items := make([]wire.Field, len(f.Items))
		for i, item := range f.Items {
			var err error
			if items[i], err = item.decode(); err != nil {
				return nil, err
			}
		}
		return items, nil
	}
	return nil, fmt.Errorf("unknown type %q", f.Type)
}

func integer[N int8 | uint8 | int16 | uint16 | int32 | uint32 | int64](value string) (N, error) {
	n, err := strconv.ParseInt(value, 10, 64)
	if err != nil || int64(N(n)) != n {
		return 0, fmt.Errorf("%q is no %T", value, N(0))
	}
	return N(n), nil
}
