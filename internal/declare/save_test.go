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
		conn := transport.NewConn(transport.Config{
			ConnectionConfig: amqp.ConnectionConfig{AmqpURI: env.URL}, Timeout: time.Minute, Logger: watermill.NopLogger{},
		}, "test")
		defer conn.Close()
		link, err := conn.Link(t.Context())
		require.NoError(t, err)
		programs.Go(func() error {
			for range 10 {
				if err := makeScratch(t.Context(), link, plan.Prefix(env.Prefix), 2); err != nil {
					return err
				}
			}
			return nil
		})
	}
	require.NoError(t, programs.Wait())
	assert.Empty(t, env.Queues(""))
}
