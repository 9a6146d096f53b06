package main

import (
	"testing"

	"github.com/millpond-go/millpond/examples/internal/exampletest"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func TestThreeReplicasMakeOneScheduleThatOutlivesEachOfThem(t *testing.T) {
	exampletest.Match(t, exampletest.Run(t),
		"pending: nightly, cron Europe/Berlin */2 * * * * *",
		"the job ran with 3 of 3 replicas up",
		"the job ran with 2 of 3 replicas up",
		"the job ran with 1 of 3 replicas up")
}
