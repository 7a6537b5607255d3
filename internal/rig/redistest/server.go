// Package redistest gives tests a Redis of their own, on loopback.
package redistest

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// A Server is a redis-server process. Its methods are not safe for concurrent use.
type Server struct {
	// Addr is its loopback address, which stays the same over a restart.
	Addr string

	binary, dir string
	args        []string
	cmd         *exec.Cmd
	exited      chan struct{}
}

// Start runs redis-server with these extra arguments until the test ends.
func Start(tb testing.TB, args ...string) *Server {
	tb.Helper()
	return StartBinary(tb, "redis-server", args...)
}

// StartBinary is Start for another program, such as valkey-server. If that is
// not on PATH the test is skipped, or fails when WEIR_REQUIRE_REDIS is 1 (for
// Valkey, WEIR_REQUIRE_VALKEY).
func StartBinary(tb testing.TB, binary string, args ...string) *Server {
	tb.Helper()
	if _, err := exec.LookPath(binary); err != nil {
		if require := "WEIR_REQUIRE_" + strings.ToUpper(strings.TrimSuffix(binary, "-server")); os.Getenv(require) == "1" {
			tb.Fatalf("%s is 1, but %s is not on PATH", require, binary)
		}
		tb.Skipf("%s is not on PATH; install it to run this test", binary)
	}
	s, err := Launch(binary, tb.TempDir(), args...)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(s.Stop)
	return s
}

// Launch runs binary on a free port, with its files in dir, for programs that
// are not tests. The caller must Stop it.
func Launch(binary, dir string, args ...string) (*Server, error) {
	s := &Server{binary: binary, dir: dir, args: args}
	var err error
	for range 5 { // another process may take the port before Redis binds it
		if s.Addr, err = FreeAddr(); err != nil {
			return nil, err
		}
		if err = s.Restart(); err == nil {
			return s, nil
		}
	}
	return nil, err
}

// FreeAddr returns a loopback address that nothing listens on just now.
func FreeAddr() (string, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return l.Addr().String(), l.Close()
}

// Restart kills the server if it runs, starts it on the same address, and
// waits until it answers.
func (s *Server) Restart() error {
	s.Stop()
	// Sentinel needs a file to write its state to; the others leave it empty.
	conf, log := filepath.Join(s.dir, "redis.conf"), filepath.Join(s.dir, "redis.log")
	f, err := os.OpenFile(conf, os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_ = f.Close()
	_, port, _ := net.SplitHostPort(s.Addr)
	args := []string{conf, "--bind", "127.0.0.1", "--port", port, "--dir", s.dir, "--logfile", log, "--save", ""}
	cmd, exited := exec.Command(s.binary, append(args, s.args...)...), make(chan struct{})
	if err := cmd.Start(); err != nil {
		return err
	}
	s.cmd, s.exited = cmd, exited
	go func() { _ = cmd.Wait(); close(exited) }()
	if err := s.awaitReady(); err != nil {
		s.Stop()
		text, _ := os.ReadFile(log)
		return fmt.Errorf("starting %s on %s: %w\n%s", s.binary, s.Addr, err, text)
	}
	return nil
}

func (s *Server) awaitReady() error {
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); {
		select {
		case <-s.exited:
			return errors.New("it exited")
		case <-time.After(5 * time.Millisecond):
		}
		if s.answers() {
			return nil
		}
	}
	return errors.New("it did not answer within 30 s")
}

// answers reports whether this very process has loaded its data and serves Addr.
func (s *Server) answers() bool {
	conn, err := net.DialTimeout("tcp", s.Addr, time.Second)
	if err != nil {
		return false
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	if _, err := fmt.Fprint(conn, "INFO\r\nQUIT\r\n"); err != nil {
		return false
	}
	ours := false
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		switch lines.Text() {
		case "process_id:" + strconv.Itoa(s.cmd.Process.Pid):
			ours = true
		case "loading:1":
			return false
		}
	}
	return ours
}

// Stop kills the server, as a crash would, and waits until it is gone.
func (s *Server) Stop() {
	if s.cmd != nil {
		_ = s.cmd.Process.Kill()
		<-s.exited
		s.cmd = nil
	}
}

// Client returns a client with default options, closed when the test ends.
func (s *Server) Client(tb testing.TB) *redis.Client { return Client(tb, s.Addr) }

// Client returns a client of addr with default options, closed when the test ends.
func Client(tb testing.TB, addr string) *redis.Client {
	c := redis.NewClient(&redis.Options{Addr: addr})
	tb.Cleanup(func() { _ = c.Close() })
	return c
}
