package bench

import (
	"bytes"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/bench/internal/measure"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/internal/dev/host"
)

// BenchmarkLoadCommand times the command from start to exit. With no program
// running, it must first read the whole index itself.
func BenchmarkLoadCommand(b *testing.B) {
	program := filepath.Join(b.TempDir(), "millpond")
	_, err := host.Run(b.Context(), "", "go", "build", "-o", program, "github.com/millpond-go/millpond/cmd/millpond")
	require.NoError(b, err)

	for _, n := range []int{1, count(1_000_000, 1)} {
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			env := brokertest.Managed(b)
			config := millpond.NewQueueConfig(env.URL)
			require.NoError(b, subscriber(b, config, millpond.WithoutDispatching()).SubscribeInitialize("orders"))
			pub := publisher(b, config)
			scheduleKeys(b, pub, n)

			timeAll := func(state string) {
				fmt.Printf("\nThe command, with %d keys and %s\n", n, state)
				for _, line := range []string{
					"publish orders {} --in 1h --key extra",
					"scheduled show orders extra",
					"scheduled cancel orders extra",
					"scheduled list orders --limit 20",
					"scheduled list orders",
					"status",
				} {
					var lines lineCounter
					var stderr bytes.Buffer
					cmd := exec.CommandContext(b.Context(), program, append(strings.Fields(line), "--url", env.URL, "--management-url", env.ManagementURL)...)
					cmd.Stdout = &lines
					cmd.Stderr = &stderr
					took := measure.Took(func() { require.NoError(b, cmd.Run(), "%s: %s", line, &stderr) })
					fmt.Printf("  %-40s %8s, %d lines\n", line, took.Round(time.Millisecond), lines)
				}
			}
			timeAll("a program running")
			require.NoError(b, pub.Close())
			timeAll("no program")
			b.ReportMetric(0, "ns/op")
		})
	}
}

type lineCounter int

func (c *lineCounter) Write(p []byte) (int, error) {
	*c += lineCounter(bytes.Count(p, []byte("\n")))
	return len(p), nil
}
