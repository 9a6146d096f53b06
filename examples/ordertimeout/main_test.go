package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/millpond-go/millpond/examples/internal/exampletest"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func TestTheProgramCancelsOnlyTheUnpaidOrder(t *testing.T) {
	// Two timeouts so close together may end in either order.
	lines := slices.Sorted(strings.Lines(exampletest.Run(t)))
	times := exampletest.Match(t, strings.Join(lines, ""),
		"order A is placed and paid",
		"order B is placed",
		"timeout of order A: paid after {}",
		"timeout of order B: cancelled after {}")
	for _, after := range times {
		assert.GreaterOrEqual(t, after, timeout)
	}
}
