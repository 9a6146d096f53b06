package postgres

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"

	"github.com/millpond-go/millpond/internal/dev/host"
)

// locate returns the folder of PostgreSQL's programs. With none on the machine
// it installs them under prefix.
func locate(ctx context.Context, prefix string) (string, error) {
	// Debian keeps the server's programs off PATH.
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		return filepath.Dir(found[len(found)-1]), nil
	}
	if initdb, err := exec.LookPath("initdb"); err == nil {
		initdb, err = filepath.EvalSymlinks(initdb) // The others are beside the real one.
		return filepath.Dir(initdb), err
	}
	if err := host.InstallFromConda(ctx, prefix, "postgresql"); err != nil {
		return "", fmt.Errorf("none found: install PostgreSQL or micromamba: %w", err)
	}
	return filepath.Join(prefix, "bin"), nil
}
