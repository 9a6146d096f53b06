package tests

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
)

func TestTheReadmesProgramRunsAsPrinted(t *testing.T) {
	w := managed(t)
	programs := buildPrograms(t, "../README.md")
	require.Len(t, programs, 1)

	out, err := printedProgram(t, programs[0], w.URL).Output()
	require.NoError(t, err)
	assert.Equal(t, "two seconds have passed\n", string(out))
}

func TestTheTutorialsProgramsRunAsPrinted(t *testing.T) {
	w := managed(t)
	programs := buildPrograms(t, "../docs/tutorial.md")
	require.Len(t, programs, 2)

	mailer := printedProgram(t, programs[0], w.URL)
	stdout, err := mailer.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, mailer.Start())
	t.Cleanup(func() { _ = mailer.Wait() }) // The end of the test's context kills it.
	lines := bufio.NewScanner(stdout)
	mailerPrints := func(want string) {
		require.True(t, lines.Scan(), "the mailer ended before %q", want)
		require.Equal(t, want, lines.Text())
	}

	out, err := printedProgram(t, programs[1], w.URL).Output()
	require.NoError(t, err)
	assert.Equal(t, "cancelled order-1: true\n", string(out))
	mailerPrints("sent: Please pay for order-2")

	require.NoError(t, os.WriteFile(filepath.Join(mailer.Dir, "outage"), nil, 0o600))
	pub := w.pub(millpond.NewQueueConfig(w.URL))
	require.NoError(t, pub.Publish("mails", message.NewMessage("1", []byte("Your receipt"))))
	mailerPrints("attempt 1 failed: Your receipt")
	mailerPrints("attempt 2 failed: Your receipt")
	mailerPrints("attempt 3 failed: Your receipt")
}

// buildPrograms compiles each whole program of a page, and returns their paths.
func buildPrograms(t *testing.T, page string) (programs []string) {
	t.Helper()
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	for _, match := range regexp.MustCompile("(?s)```go\n(package main.*?)```").FindAllSubmatch(text, -1) {
		program := filepath.Join(t.TempDir(), "main")
		require.NoError(t, os.WriteFile(program+".go", match[1], 0o600))
		out, err := exec.CommandContext(t.Context(), "go", "build", "-o", program, program+".go").CombinedOutput()
		require.NoError(t, err, string(out))
		programs = append(programs, program)
	}
	return programs
}

// printedProgram is the command for one of those. It is killed if it hangs, and its log goes to the test's.
func printedProgram(t *testing.T, program, url string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program)
	cmd.Dir = filepath.Dir(program)
	cmd.Env = append(os.Environ(), "MILLPOND_URL="+url)
	cmd.Stderr = t.Output()
	return cmd
}
