package setup

import (
	"testing"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/topology"
)

func TestACopyMemoryOfZeroIsAcceptedAndANegativeOneIsNot(t *testing.T) {
	resolve := func(bytes int) error {
		_, err := Resolve([]Option{NewOption(func(s *Settings) { s.CopyBytes = bytes })})
		return err
	}
	require.NoError(t, resolve(0))
	require.ErrorContains(t, resolve(-1), "WithCopyMemory(-1)")
}

func TestEveryBindingOfAnExportHasBothEnds(t *testing.T) {
	config := amqp.NewDurablePubSubConfig("", amqp.GenerateQueueNameTopicNameWithSuffix("g"))
	config.TopologyBuilder = topology.DeadLetterBuilder{TopologyBuilder: config.TopologyBuilder}
	settings := Settings{Plan: plan.DefaultConfig()}
	settings.Plan.Spreading = plan.SpreadExported
	objects, err := settings.Objects(config, []string{"a", "b"})
	require.NoError(t, err)

	ends, bindings := plan.SplitBindings(objects)
	described := map[string]bool{}
	for _, o := range ends {
		described[o.String()] = true
	}
	require.NotEmpty(t, bindings)
	for _, b := range bindings {
		assert.True(t, described[plan.Object{Kind: plan.Exchange, Name: b.Source}.String()], b)
		assert.True(t, described[plan.Object{Kind: plan.Queue, Name: b.Name}.String()], b)
	}
}
