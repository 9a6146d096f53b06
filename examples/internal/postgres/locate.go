package postgres

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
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
	if _, err := exec.LookPath("micromamba"); err != nil {
		return "", errors.New("none found: install PostgreSQL or micromamba, or set MILLPOND_TEST_POSTGRES_URL")
	}
	install := exec.CommandContext(ctx, "micromamba", "create", "--yes", "--quiet", "--prefix", prefix, "--channel", "conda-forge", "postgresql")
	if out, err := install.CombinedOutput(); err != nil {
		return "", fmt.Errorf("micromamba: %w\n%s", err, out)
	}
	return filepath.Join(prefix, "bin"), nil
}
