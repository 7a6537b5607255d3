//go:build unix

package main

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// The tests run the server as real processes: copies of the test binary.
func TestMain(m *testing.M) {
	if os.Getenv("WEIR_EXAMPLE_SERVE") == "1" {
		main()
		return
	}
	os.Exit(m.Run())
}

func command(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], append([]string{"-addr", "127.0.0.1:0"}, args...)...)
	cmd.Env = append(os.Environ(), "WEIR_EXAMPLE_SERVE=1", "GORACE=atexit_sleep_ms=0 halt_on_error=1")
	return cmd
}

type server struct {
	t       *testing.T
	url     string
	cmd     *exec.Cmd
	logFile string
	client  *http.Client
}

// start runs a server, with a store timeout that no busy machine reaches.
func start(t *testing.T, args ...string) *server {
	t.Helper()
	s := &server{
		t: t, cmd: command(t, append([]string{"-store-timeout", "10s"}, args...)...),
		logFile: filepath.Join(t.TempDir(), "log"), client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 16}},
	}
	log, err := os.Create(s.logFile)
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	s.cmd.Stderr = log
	out, err := s.cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := s.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = s.cmd.Wait() // the test's context has killed it
		if strings.Contains(s.log(), "DATA RACE") || t.Failed() {
			t.Errorf("the server's log:\n%s", s.log())
		}
	})
	line, _ := bufio.NewReader(out).ReadString('\n')
	var ok bool
	if s.url, ok = strings.CutPrefix(strings.TrimSpace(line), "listening on "); !ok {
		t.Fatalf("the server's first line is %q, want its address", line)
	}
	return s
}

func (s *server) log() string {
	text, _ := os.ReadFile(s.logFile)
	return string(text)
}

func (s *server) terminate() {
	if err := s.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		s.t.Error(err)
	}
}

type answer struct {
	status int
	header http.Header
	body   string
}

// try sends a request with headers given as names and values in turn.
func (s *server) try(method, path, body string, headers ...string) (answer, error) {
	req, err := http.NewRequest(method, s.url+path, strings.NewReader(body))
	if err != nil {
		return answer{}, err
	}
	req.GetBody = nil // so that net/http does not hide a failure by sending it again
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := s.client.Do(req)
	if err != nil {
		return answer{}, err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return answer{resp.StatusCode, resp.Header, string(text)}, err
}

func (s *server) do(method, path, body string, headers ...string) answer {
	s.t.Helper()
	a, err := s.try(method, path, body, headers...)
	if err != nil {
		s.t.Error(err)
	}
	return a
}

func (s *server) get(path string, headers ...string) answer {
	s.t.Helper()
	return s.do(http.MethodGet, path, "", headers...)
}

const fiveDollars = `{"amount": 500, "currency": "usd"}`

func (s *server) pay(key string, headers ...string) answer {
	s.t.Helper()
	return s.do(http.MethodPost, "/v1/payments", fiveDollars, append(headers, "Idempotency-Key", key)...)
}

func (s *server) payments() int {
	s.t.Helper()
	var reply struct{ Count int }
	if a := s.get("/v1/payments"); a.status != http.StatusOK || json.Unmarshal([]byte(a.body), &reply) != nil {
		s.t.Errorf("counting payments: got %d %s", a.status, a.body)
	}
	return reply.Count
}

// atOnce makes n calls at the same moment.
func atOnce(n int, call func(i int) answer) []answer {
	answers, begin := make([]answer, n), make(chan struct{})
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { <-begin; answers[i] = call(i) })
	}
	close(begin)
	wg.Wait()
	return answers
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited 30 s for %s", what)
		}
	}
}
