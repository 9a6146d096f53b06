package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/millpond-go/millpond/examples/internal/exampletest"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func TestTheProgramTimesOutOnlyTheUnpaidOrder(t *testing.T) {
	after := exampletest.Match(t, exampletest.Run(t),
		"order A is placed and paid; its timeout is withdrawn: true",
		"order B is placed",
		"the timeout of order A is extended: false",
		"the timeout of order B is extended: true",
		"timeout of order B: cancelled after {}")
	assert.GreaterOrEqual(t, after[0], hesitation+timeout)
}
