package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/millpond-go/millpond/examples/internal/exampletest"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func TestTheProgramRemindsNoSoonerThanTheDate(t *testing.T) {
	at := time.Now().Add(4 * time.Second).Format(time.RFC3339)
	late := exampletest.Match(t, exampletest.Run(t, "-at", at),
		"reminder set for next year",
		"reminder moved to "+at,
		"{} past its time: renew the certificate")
	assert.GreaterOrEqual(t, late[0], time.Duration(0))
}
