package peers

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/dev/host"
	"github.com/millpond-go/millpond/internal/dev/postgres"
)

// startRedis returns the address of a private Redis, which is the installed one or conda-forge's.
func startRedis(b *testing.B, arguments []string) string {
	program, err := exec.LookPath("redis-server")
	if err != nil {
		install, err := host.Cached("redis", func(dir string) error { return host.InstallFromConda(b.Context(), dir, "redis-server") })
		require.NoError(b, err, "install Redis or micromamba, or leave asynq out with -peers")
		program = filepath.Join(install, "bin", "redis-server")
	}
	version, err := host.Run(b.Context(), "", program, "--version")
	require.NoError(b, err)
	fmt.Print(version)

	dir := b.TempDir()
	port := strconv.Itoa(host.FreePort())
	command := append([]string{program, "--bind", "127.0.0.1", "--port", port, "--dir", dir}, arguments...)
	server, err := host.Start(os.Environ(), filepath.Join(dir, "log"), command...)
	require.NoError(b, err)
	b.Cleanup(server.Kill)

	address := net.JoinHostPort("127.0.0.1", port)
	require.Eventually(b, func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	}, time.Minute, 10*time.Millisecond, "Redis does not listen")
	return address
}

// startPostgres returns a pool of connections to a private PostgreSQL, which
// syncs every commit. Its memory holds all the data, and no checkpoint falls in a round.
func startPostgres(b *testing.B) *pgxpool.Pool {
	server, err := postgres.Start(b.Context(), "shared_buffers=1GB", "max_wal_size=8GB", "checkpoint_timeout=1h")
	require.NoError(b, err)
	b.Cleanup(server.Stop)
	pool, err := pgxpool.New(b.Context(), server.URL+"&pool_max_conns="+strconv.Itoa(fewCallers))
	require.NoError(b, err)
	b.Cleanup(pool.Close)

	var version string
	require.NoError(b, pool.QueryRow(b.Context(), "SHOW server_version").Scan(&version))
	fmt.Println("PostgreSQL", version)
	return pool
}

func truncate(b *testing.B, pool *pgxpool.Pool, table string) {
	_, err := pool.Exec(b.Context(), "TRUNCATE "+table)
	require.NoError(b, err)
}
