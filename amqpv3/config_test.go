package amqpv3

import (
	"encoding/json"
	"reflect"
	"slices"
	"testing"

	"github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
)

// leaves lists the paths of a Config's plain fields.
func leaves(typ reflect.Type, path []string) (paths [][]string) {
	for _, field := range reflect.VisibleFields(typ) {
		next := append(slices.Clone(path), field.Name)
		switch field.Type.Kind() {
		case reflect.Struct:
			paths = append(paths, leaves(field.Type, next)...)
		case reflect.Interface: // Adapted, and tested on a broker.
		default:
			paths = append(paths, next)
		}
	}
	return paths
}

func at(v reflect.Value, path []string) reflect.Value {
	for _, name := range path {
		v = v.FieldByName(name)
	}
	return v
}

func fill(v reflect.Value) {
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Int:
		v.SetInt(7)
	case reflect.String:
		v.SetString("set")
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
	default:
		v.Set(reflect.ValueOf(amqp.GenerateQueueNameTopicName))
	}
}

func TestEveryFieldReachesItsNamesakeAndNoOther(t *testing.T) {
	paths := leaves(reflect.TypeFor[amqp.Config](), nil)
	require.NotEmpty(t, paths)
	for _, set := range paths {
		var original amqp.Config
		fill(at(reflect.ValueOf(&original).Elem(), set))
		converted := Config(original)
		back := converted.TopologyBuilder.(builder).current(converted)
		for _, path := range paths {
			isSet := reflect.DeepEqual(path, set)
			assert.Equal(t, isSet, !at(reflect.ValueOf(converted), path).IsZero(), "%v in v2, with %v set", path, set)
			assert.Equal(t, isSet, !at(reflect.ValueOf(back), path).IsZero(), "%v in a builder, with %v set", path, set)
		}
	}
}

func TestStockMarshalersAcceptAnyHeader(t *testing.T) {
	for _, m := range []amqp.Marshaler{amqp.DefaultMarshaler{}, &amqp.DefaultMarshaler{}, amqp.CorrelatingMarshaler{}, &amqp.CorrelatingMarshaler{}} {
		msg, err := Config(amqp.Config{Marshaler: m}).Marshaler.Unmarshal(amqp091.Delivery{Headers: amqp091.Table{"n": int64(3)}})
		require.NoError(t, err, "%T", m)
		assert.Equal(t, "3", msg.Metadata.Get("n"), "%T", m)
	}
}

func TestACustomMarshalerSeesTheHeadersTypes(t *testing.T) {
	type custom struct{ amqp.DefaultMarshaler }
	_, err := Config(amqp.Config{Marshaler: custom{}}).Marshaler.Unmarshal(amqp091.Delivery{Headers: amqp091.Table{"n": int64(3)}})
	assert.ErrorContains(t, err, "not a string")
}

func TestAnIncompleteConfigIsRefused(t *testing.T) {
	_, err := NewPublisher(amqp.Config{}, nil)
	assert.ErrorContains(t, err, "missing Config.Marshaler")
	_, err = NewSubscriber(amqp.Config{}, nil)
	assert.ErrorContains(t, err, "missing Config.Queue.GenerateName")
}

func TestExportedTopologyBindsByTopic(t *testing.T) {
	text, err := millpond.Topology(Config(amqp.NewDurableTopicConfig("amqp://127.0.0.1/", "shop", "billing")), []string{"orders.*"})
	require.NoError(t, err)
	type binding struct {
		Source, Destination string
		Key                 string `json:"routing_key"`
	}
	var definitions struct{ Bindings []binding }
	require.NoError(t, json.Unmarshal(text, &definitions))
	assert.Contains(t, definitions.Bindings, binding{Source: "shop", Destination: "billing", Key: "orders.*"})
}
