package upkeep

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/millpond-go/millpond/internal/plan"
)

func TestTheRegistryTakesOnlyTheNamesOfOurOwnQueues(t *testing.T) {
	listed := map[string]bool{}
	readList(plan.DefaultPrefix, []byte("millpond.v1.rung.1s\r\nmillpond.v1.rung.2s\n\norders\nother.v1.rung.1s\nmy orders.dead"), listed)
	assert.Equal(t, map[string]bool{"millpond.v1.rung.1s": true, "millpond.v1.rung.2s": true, "my orders.dead": true}, listed)
}
