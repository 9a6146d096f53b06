package faults

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/dev/host"
)

// formatTwo is the release that stores format 2.
const formatTwo = "4d3c3ec"

// thisProgram is the path of the program that is built from the working tree.
func thisProgram(t *testing.T) string {
	t.Helper()
	path, err := os.Executable()
	require.NoError(t, err)
	return path
}

// programOf builds this package as an earlier commit had it, and returns the
// program's path. It ignores the fields of an order that came later.
func programOf(t *testing.T, commit string) string {
	t.Helper()
	const root = "../.."
	if _, err := host.Run(t.Context(), root, "git", "cat-file", "-e", commit); err != nil && os.Getenv("CI") == "" {
		t.Skipf("needs the commit %s in a git clone: %v", commit, err)
	}
	dir, err := host.Cached("faults-"+commit, func(dir string) error {
		source := t.TempDir()
		archive := filepath.Join(source, "source.tar")
		if _, err := host.Run(t.Context(), root, "git", "archive", "--output", archive, commit); err != nil {
			return err
		}
		if _, err := host.Run(t.Context(), source, "tar", "-xf", archive); err != nil {
			return err
		}
		_, err := host.Run(t.Context(), source, "go", "test", "-c", "-vet=off", "-o", filepath.Join(dir, "program"), "./tests/faults")
		return err
	})
	require.NoError(t, err)
	return filepath.Join(dir, "program")
}
