package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/millpond-go/millpond/examples/internal/exampletest"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func TestTheProgramWaitsLongerAfterEachFailure(t *testing.T) {
	waits := exampletest.Match(t, exampletest.Run(t),
		"attempt 1, {} later: the mail server is busy",
		"attempt 2, {} later: the mail server is busy",
		"attempt 3, {} later: the mail server is busy",
		"attempt 4, {} later: sent to ada@example.com")
	const leastAfterJitter = 180 * time.Millisecond
	for i, wait := range waits[1:] {
		assert.GreaterOrEqual(t, wait, leastAfterJitter<<i)
	}
}
