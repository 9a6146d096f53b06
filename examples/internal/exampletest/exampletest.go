// Package exampletest runs an example as a process of its own, and reads its output.
package exampletest

import (
	"context"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

const (
	envAsProgram = "MILLPOND_EXAMPLE_AS_PROGRAM"
	// patience leaves time to install a database.
	patience = 5 * time.Minute
)

// Main is an example's TestMain. The test binary stands in for the program,
// which spares a build and keeps the race detector on.
func Main(m *testing.M, main func()) {
	if os.Getenv(envAsProgram) != "" {
		main()
		return
	}
	os.Exit(brokertest.Run(m))
}

// Run runs the program to its end on a real broker, and returns what it printed.
func Run(t *testing.T, args ...string) string {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	url := brokertest.New(t).URL
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()

	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, self, args...)
	cmd.Env = append(os.Environ(), envAsProgram+"=1", "MILLPOND_TEST_URL="+url)
	cmd.Stderr = &stderr
	// An interrupt lets the program stop the servers that it started.
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 15 * time.Second
	out, err := cmd.Output()
	require.NoError(t, err, "%s%s", out, &stderr)
	t.Logf("output:\n%s", out)
	return string(out)
}

// Match requires output to be exactly these lines, in which "{}" stands for a
// duration. It returns the durations.
func Match(t *testing.T, output string, lines ...string) []time.Duration {
	t.Helper()
	want := strings.Join(lines, "\n") + "\n"
	pattern := strings.ReplaceAll(regexp.QuoteMeta(want), regexp.QuoteMeta("{}"), `(\S+)`)
	found := regexp.MustCompile("^" + pattern + "$").FindStringSubmatch(output)
	require.NotNil(t, found, "want:\n%sgot:\n%s", want, output)
	var durations []time.Duration
	for _, text := range found[1:] {
		d, err := time.ParseDuration(text)
		require.NoError(t, err)
		durations = append(durations, d)
	}
	return durations
}
