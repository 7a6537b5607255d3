// Package pgtest gives tests a PostgreSQL of their own, on loopback.
package pgtest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/weir/weir/internal/rig/redistest"
)

// A Server is a PostgreSQL cluster. Its methods are not safe for concurrent use.
type Server struct {
	// Addr is its loopback address, which stays the same over a restart.
	Addr string

	dir      *workDir
	bin      string
	settings []string
	running  *process
}

// Start runs a server for this test alone, which may stop and restart it. That
// takes a second or two, so prefer [New]. Settings are such as "fsync=off".
func Start(tb testing.TB, settings ...string) *Server {
	tb.Helper()
	s, err := Launch(settings...)
	require(tb, err)
	tb.Cleanup(s.Close)
	return s
}

// Launch runs a server with default durability, for programs that are not tests.
// It and its files go with Close, or when this process ends.
func Launch(settings ...string) (*Server, error) {
	initdb, err := find("initdb", "/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin")
	if err != nil {
		return nil, err
	}
	s := &Server{bin: filepath.Dir(initdb), settings: settings}
	if s.dir, err = newWorkDir(); err != nil {
		return nil, err
	}
	create := s.dir.command(initdb, "-D", "data", "-U", "weir", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
	if out, err := create.CombinedOutput(); err != nil {
		s.Close()
		return nil, fmt.Errorf("initdb: %w\n%s", err, out)
	}
	for range 5 { // another process may take the port first
		if s.Addr, err = redistest.FreeAddr(); err == nil {
			if err = s.Restart(); err == nil {
				return s, nil
			}
		}
	}
	s.Close()
	return nil, err
}

// URL is that of the server's one database, for its superuser.
func (s *Server) URL() string { return URL(s.Addr) }

// URL returns that of a Server which is reached at addr.
func URL(addr string) string { return "postgres://weir@" + addr + "/postgres?sslmode=disable" }

// Restart stops the server if it runs, starts it on the same address, and waits
// until it has recovered.
func (s *Server) Restart() (err error) {
	s.Stop()
	_, port, _ := net.SplitHostPort(s.Addr)
	args := []string{"-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-c", "max_connections=300", "-c", "cluster_name=" + s.dir.name()}
	for _, setting := range s.settings {
		args = append(args, "-c", setting)
	}
	s.running, err = s.dir.start("QUIT", filepath.Join(s.bin, "postgres"), args, func(ctx context.Context) bool {
		return show(ctx, s.URL(), "cluster_name") == s.dir.name()
	})
	return err
}

// Stop ends the server as a crash would: with no checkpoint, and no transaction finished.
func (s *Server) Stop() {
	if s.running != nil {
		s.running.stop()
		s.running = nil
	}
}

// Close stops the server and removes its files.
func (s *Server) Close() {
	s.Stop()
	s.dir.remove()
}

// show returns a setting of the server at url, or "" if it does not answer.
func show(ctx context.Context, url, setting string) string {
	conn, err := pgconn.Connect(ctx, url)
	if err != nil {
		return ""
	}
	defer conn.Close(ctx)
	results, err := conn.Exec(ctx, "SHOW "+setting).ReadAll()
	if err != nil {
		return ""
	}
	return string(results[0].Rows[0][0])
}

var errNotInstalled = errors.New("is not installed")

// find looks for a program on PATH, and then where packages put it, newest first.
func find(program string, dirs ...string) (string, error) {
	candidates := []string{program}
	for _, dir := range dirs {
		matches, _ := filepath.Glob(filepath.Join(dir, program))
		slices.Reverse(matches)
		candidates = append(candidates, matches...)
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return filepath.EvalSymlinks(path)
		}
	}
	return "", fmt.Errorf("%s %w", program, errNotInstalled)
}

// require skips the test if a program is missing, unless WEIR_REQUIRE_POSTGRES is
// 1, and fails it on any other error.
func require(tb testing.TB, err error) {
	tb.Helper()
	if errors.Is(err, errNotInstalled) && os.Getenv("WEIR_REQUIRE_POSTGRES") != "1" {
		tb.Skipf("%v; install PostgreSQL and PgBouncer to run this test", err)
	}
	if err != nil {
		tb.Fatal(err)
	}
}
