package wire

import (
	"encoding/json"
	"fmt"
	"math/big"
	"strconv"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/codec"
)

// Field is a value of an AMQP table, as amqp091 types it.
type Field = codec.Field

// Text renders a header of any AMQP type. Tables and arrays become JSON.
func Text(value Field) string {
	switch v := value.(type) {
	case nil:
		return ""
	case string:
		return v
	case []byte:
		return string(v)
	case time.Time:
		return v.UTC().Format(time.RFC3339)
	case float32:
		return strconv.FormatFloat(float64(v), 'f', -1, 32)
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64)
	case amqp091.Decimal:
		scale := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(v.Scale)), nil)
		return new(big.Rat).SetFrac(big.NewInt(int64(v.Value)), scale).FloatString(int(v.Scale))
	case amqp091.Table, []Field:
		if text, err := json.Marshal(v); err == nil {
			return string(text)
		}
	}
	return fmt.Sprint(value)
}

// AsText returns headers fit for Watermill metadata: every value as text, and
// none of the counters that a forwarded message must not carry.
func AsText(headers amqp091.Table) amqp091.Table {
	clean := true
	for name, value := range headers {
		if _, isText := value.(string); !isText || isCounter(name) {
			clean = false
			break
		}
	}
	if clean {
		return headers
	}
	text := make(amqp091.Table, len(headers))
	for name, value := range headers {
		if !isCounter(name) {
			text[name] = Text(value)
		}
	}
	return text
}
