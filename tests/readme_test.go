package tests

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheReadmesProgramRunsAsPrinted(t *testing.T) {
	w := managed(t)
	readme, err := os.ReadFile("../README.md")
	require.NoError(t, err)
	program := regexp.MustCompile("(?s)```go\n(package main.*?)```").FindSubmatch(readme)
	require.NotNil(t, program)
	path := filepath.Join(t.TempDir(), "main.go")
	require.NoError(t, os.WriteFile(path, program[1], 0o600))

	cmd := exec.CommandContext(t.Context(), "go", "run", path)
	cmd.Env = append(os.Environ(), "MILLPOND_URL="+w.URL)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, string(out))
	assert.Equal(t, "two seconds have passed\n", string(out))
}
