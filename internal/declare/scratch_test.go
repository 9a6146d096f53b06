package declare

import (
	"os"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

func TestMain(m *testing.M) { os.Exit(brokertest.Run(m)) }

func TestProgramsThatPickTheSameScratchNameKeepTheirConnections(t *testing.T) {
	env := brokertest.Managed(t)
	var programs errgroup.Group
	for range 4 {
		conn := newConn(t, env.URL)
		link, err := conn.Link(t.Context())
		require.NoError(t, err)
		programs.Go(func() error {
			for range 10 {
				if err := makeScratch(t.Context(), link, plan.Prefix(env.Prefix), 2, On); err != nil {
					return err
				}
			}
			return nil
		})
	}
	require.NoError(t, programs.Wait())
	assert.Empty(t, env.Queues(""))
}

func TestAScratchQueueThatALostLinkLeftIsDeletedOnTheNext(t *testing.T) {
	env := brokertest.Managed(t)
	prefix := plan.Prefix(env.Prefix)
	proxy := brokertest.NewProxy(t, env.URL)
	conn := newConn(t, proxy.URL)
	// Some cut falls between the making of the queue and its deletion.
	var left []string
	for pause := time.Duration(0); len(left) == 0; pause += time.Millisecond {
		require.Less(t, pause, 300*time.Millisecond, "no cut left a queue behind")
		link, err := conn.Link(t.Context())
		require.NoError(t, err)
		time.AfterFunc(pause, proxy.Cut)
		for err == nil {
			err = TrySave(t.Context(), link, prefix)
		}
		env.Eventually("the lock to go", func() bool { return len(env.Queues(".lock")) == 0 })
		left = env.Queues("")
	}

	link, err := conn.Link(t.Context())
	require.NoError(t, err)
	require.NoError(t, TrySave(t.Context(), link, prefix))
	env.Eventually("the queue to go long before it expires", func() bool { return len(env.Queues("")) == 0 })
}

func newConn(t *testing.T, url string) *transport.Conn {
	conn := transport.NewConn(transport.Config{
		ConnectionConfig: amqp.ConnectionConfig{AmqpURI: url}, Timeout: time.Minute, Logger: watermill.NopLogger{},
	}, "test")
	t.Cleanup(conn.Close)
	return conn
}
