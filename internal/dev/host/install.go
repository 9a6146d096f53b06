// Package host installs and runs the servers that the demo, the tests and the
// benchmarks start on this machine.
package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// InstallFromConda puts a package of conda-forge into a folder.
func InstallFromConda(ctx context.Context, dir, name string) error {
	for _, tool := range []string{"micromamba", "mamba", "conda"} {
		if _, err := exec.LookPath(tool); err == nil {
			fmt.Fprintf(os.Stderr, "Installing %s into %s\n", name, dir)
			_, err := Run(ctx, "", tool, "create", "--yes", "--quiet", "--prefix", dir, "--override-channels", "--channel", "conda-forge", name)
			return err
		}
	}
	return errors.New("no micromamba, mamba or conda on PATH")
}

// Cached returns a folder in the user's cache, which fill has completed once.
// Test binaries run side by side, hence the lock.
func Cached(name string, fill func(dir string) error) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "millpond", name)
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return "", err
	}
	lock, err := os.Create(dir + ".lock")
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	complete := filepath.Join(dir, ".complete")
	if _, err := os.Stat(complete); err == nil {
		return dir, nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	if err := fill(dir); err != nil {
		return "", err
	}
	return dir, os.WriteFile(complete, nil, 0o644)
}

// Run runs a command in a folder, and returns all that it printed.
func Run(ctx context.Context, dir string, command ...string) (string, error) {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w %s", command[0], err, strings.TrimSpace(string(out)))
	}
	return string(out), nil
}
