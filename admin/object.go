package admin

import (
	"fmt"
	"strings"

	"github.com/millpond-go/millpond/internal/plan"
)

// Object names something on the broker. In JSON it is the text that String gives.
type Object struct {
	// Kind is "queue", "exchange", "binding" or "policy".
	Kind string
	// Name is its name, or for a binding that of its target.
	Name string
	// Source and Key are a binding's exchange and routing key.
	Source, Key string
}

func objectOf(o plan.Object) Object {
	return Object{Kind: string(o.Kind), Name: o.Name, Source: o.Source, Key: o.Key}
}

// String is such as `queue "orders"`.
func (o Object) String() string {
	return plan.Object{Kind: plan.Kind(o.Kind), Name: o.Name, Source: o.Source, Key: o.Key}.String()
}

// MarshalText implements encoding.TextMarshaler.
func (o Object) MarshalText() ([]byte, error) { return []byte(o.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (o *Object) UnmarshalText(text []byte) (err error) {
	kind, rest, _ := strings.Cut(string(text), " ")
	*o = Object{Kind: kind}
	if kind == string(plan.Binding) {
		_, err = fmt.Sscanf(rest, "%q -> %q on %q", &o.Source, &o.Name, &o.Key)
	} else {
		_, err = fmt.Sscanf(rest, "%q", &o.Name)
	}
	return err
}
