package faults

import (
	"flag"
	"fmt"
	"os"
	"testing"
)

var (
	full       = flag.Bool("full", false, "do the full run, on a single broker and on a cluster")
	plugin     = flag.Bool("plugin", false, "put the plugin backend through the faults, and report its losses")
	unshielded = flag.Bool("unshielded", false, "set a drop-head policy on a ladder with no shield, and report the losses")
	limit      = flag.Duration("for", 0, "ends a run's faults and traffic after this long, and judges what there is")
	soak       = flag.Duration("soak", 0, "soak for this long")
	seed       = flag.Uint64("seed", 1, "picks the faults and the messages")
	faultCount = flag.Int("faults", 0, "overrides a run's number of faults")
	messages   = flag.Int("messages", 0, "overrides a run's least number of confirmed messages")
	operations = flag.Int("operations", 0, "overrides a run's least number of calls on keys")
	rate       = flag.Int("rate", 0, "overrides a run's messages per second")
	kinds      = flag.String("kinds", "", "uses only the faults whose name matches this regular expression")
	logDir     = flag.String("logs", "", "keeps the logs of programs and brokers in this folder")
	commit     = flag.String("commit", "", "builds the programs from this commit, to compare with it")
	slow       = flag.Bool("slow-release", false, "leaves the broker to try held messages again after its usual 180 s, not 2 s")
)

// envChild makes the test binary act as a program under test.
const envChild = "MILLPOND_FAULTS_CHILD"

func TestMain(m *testing.M) {
	if os.Getenv(envChild) == "" {
		os.Exit(m.Run())
	}
	if err := runProgram(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
