package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/millpond-go/millpond/examples/internal/exampletest"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func TestTheProgramCountsTheDelayFromInsideTheTransaction(t *testing.T) {
	times := exampletest.Match(t, exampletest.Run(t),
		"Bob's trial is rolled back",
		"Eve has subscribed, which cancels the end of her trial",
		"Ada's trial of 5s is committed, and the forwarder starts in 3s",
		"the trial of Ada ended after {}",
		"the broker's share of the wait was {}")
	assert.GreaterOrEqual(t, times[0], trial)
	// Watermill's stamp is cut to whole seconds, so up to one more is added.
	assert.LessOrEqual(t, times[1], trial-outage+time.Second)
}
