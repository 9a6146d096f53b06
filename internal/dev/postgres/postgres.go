// Package postgres runs a throwaway PostgreSQL on loopback.
package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/millpond-go/millpond/internal/dev/host"
)

// Server is a PostgreSQL in a temporary folder.
type Server struct {
	// URL reaches its superuser's database.
	URL string

	dir, bin string
	owner    *syscall.Credential
}

// Start uses the PostgreSQL that is installed, or else gets one with micromamba.
// A setting is name=value.
func Start(ctx context.Context, settings ...string) (*Server, error) {
	dir, err := os.MkdirTemp("", "millpond-postgres-")
	if err != nil {
		return nil, err
	}
	s := &Server{dir: dir}
	if err := s.start(ctx, settings); err != nil {
		log, _ := os.ReadFile(s.path("log"))
		s.Stop()
		return nil, fmt.Errorf("start PostgreSQL: %w\n%s", err, log)
	}
	return s, nil
}

// Stop ends the server and removes its folder.
func (s *Server) Stop() {
	_ = s.run(context.Background(), "pg_ctl", "stop", "--mode=immediate")
	_ = os.RemoveAll(s.dir)
}

func (s *Server) path(name string) string { return filepath.Join(s.dir, name) }

func (s *Server) start(ctx context.Context, settings []string) (err error) {
	s.bin, err = locate(ctx, s.path("install"))
	if err != nil {
		return err
	}
	if err := s.leaveRoot(); err != nil {
		return err
	}
	password := rand.Text()
	// The folder is private, and its owner may not be us.
	if err := os.WriteFile(s.path("password"), []byte(password), 0o644); err != nil {
		return err
	}
	err = s.run(ctx, "initdb", "--username=postgres", "--auth=scram-sha-256", "--pwfile=password", "--encoding=UTF8", "--no-locale", "--no-sync")
	if err != nil {
		return err
	}
	port := host.FreePort()
	s.URL = fmt.Sprintf("postgres://postgres:%s@127.0.0.1:%d/postgres?sslmode=disable", password, port)
	listen := fmt.Sprintf("--options=-h 127.0.0.1 -p %d -k ''", port)
	options := strings.Join(append([]string{listen}, settings...), " -c ")
	// Not cancelled half-way, so that Stop finds whatever has started.
	return s.run(context.WithoutCancel(ctx), "pg_ctl", "start", "--wait", "--log=log", options)
}

// leaveRoot hands the folder to nobody, because PostgreSQL refuses to run as root.
func (s *Server) leaveRoot() error {
	if os.Geteuid() != 0 {
		return nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return err
	}
	uid, uidErr := strconv.Atoi(nobody.Uid)
	gid, gidErr := strconv.Atoi(nobody.Gid)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return err
	}
	s.owner = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	return os.Chown(s.dir, uid, gid)
}

func (s *Server) run(ctx context.Context, program string, args ...string) error {
	cmd := exec.CommandContext(ctx, filepath.Join(s.bin, program), append(args, "--pgdata="+s.path("data"))...)
	cmd.Dir = s.dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: s.owner}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", program, err, out)
	}
	return nil
}
