package tests

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/observe"
)

func (w *world) connection(options ...millpond.Option) millpond.Option {
	w.t.Helper()
	connection, err := millpond.NewConnection(w.queues().Connection, nil, options...)
	require.NoError(w.t, err)
	w.t.Cleanup(func() { _ = connection.Close() })
	return millpond.WithConnection(connection)
}

func TestClientsInheritTheOptionsOfTheirConnection(t *testing.T) {
	w := managed(t)
	w.options = []millpond.Option{millpond.WithoutNativeDelay()}
	scheduled := make(chan observe.Scheduled, 10)
	hooks := observe.Hooks{Scheduled: func(e observe.Scheduled) { scheduled <- e }}

	strict := w.connection(millpond.WithPrefix("tenant"), millpond.WithoutDeclare())
	assert.ErrorIs(t, w.pub(w.queues(), strict).Publish("t", delayed("m", time.Hour)), millpond.ErrMissing)
	_, err := w.sub(w.queues(), strict).Subscribe(t.Context(), "t")
	assert.ErrorIs(t, err, millpond.ErrMissing)
	assert.Empty(t, w.Queues(""))

	shared := w.connection(millpond.WithPrefix("tenant"), millpond.WithHooks(hooks))
	require.NoError(t, w.pub(w.queues(), shared).Publish("t", delayed("m", time.Hour)))
	require.NoError(t, w.pub(w.queues(), millpond.WithPrefix("own"), millpond.WithHooks(hooks), shared).Publish("t", delayed("m", time.Hour)))
	assert.Equal(t, []string{"own.v1.rung.1h", "tenant.v1.rung.1h"}, w.Queues(".rung."))
	assert.Len(t, scheduled, 2, "each message is heard of once")
}

func TestAnOptionThatCannotTakeEffectOnASharedConnectionIsAnError(t *testing.T) {
	w := ladder(t)
	both := []millpond.Option{millpond.WithTimeout(time.Minute), millpond.WithFailover(w.URL)}
	shared := w.connection(both...)
	w.pub(w.queues(), append(both, shared)...)

	for name, option := range map[string]millpond.Option{
		"WithTimeout": millpond.WithTimeout(time.Second), "WithFailover": millpond.WithFailover(w.URL + "?heartbeat=5"),
	} {
		_, err := millpond.NewSubscriber(w.queues(), nil, option, shared)
		assert.Regexp(t, name+".*give it to NewConnection", err)
		assert.NotContains(t, err.Error(), "amqp://")
	}
	_, err := millpond.NewConnection(w.queues().Connection, nil, shared)
	assert.ErrorContains(t, err, "WithConnection")
}
