package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/millpond-go/millpond/examples/internal/exampletest"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func TestTheProgramReadsTheMessageFromKafkaOnceItIsDue(t *testing.T) {
	after := exampletest.Match(t, exampletest.Run(t),
		"published for examples.reviews with a delay of 2s",
		"from Kafka after {}: Ada, how was your order?")
	assert.GreaterOrEqual(t, after[0], wait)
}
