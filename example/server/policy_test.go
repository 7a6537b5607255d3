//go:build unix

package main

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

func writePolicy(t *testing.T, file, limit string) {
	t.Helper()
	if err := os.WriteFile(file, []byte("version: 1\nrules:\n  /v1/:\n    limits: "+limit+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestEditingThePolicyUnderLoadChangesTheLimitAndBreakingItDoesNot(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "policy.yaml")
	writePolicy(t, file, "100000/s")
	s := start(t, "-policy", file)
	limit := func() string { return s.get("/v1/ping").header.Get("X-RateLimit-Limit") }

	var wg sync.WaitGroup
	stop := make(chan struct{})
	defer wg.Wait()
	defer close(stop)
	for range 4 {
		wg.Go(func() {
			for {
				select {
				case <-stop:
					return
				case <-time.After(10 * time.Millisecond):
				}
				a := s.get("/v1/ping")
				if got := a.header.Get("X-RateLimit-Limit"); a.status != http.StatusOK || got != "100000" && got != "50000" {
					t.Errorf("got %d under a limit of %q, want 200 under the old limit or the new", a.status, got)
					return
				}
			}
		})
	}

	edited := time.Now()
	writePolicy(t, file, "50000/s")
	eventually(t, "the new limit", func() bool { return limit() == "50000" })
	t.Logf("the new limit applied after %v", time.Since(edited))

	writePolicy(t, file, "lots")
	eventually(t, "a log line that names line 4", func() bool { return strings.Contains(s.log(), "policy.yaml line=4 ") })
	eventually(t, "the metric", func() bool {
		return strings.Contains(s.get("/metrics").body, `weir_policy_last_load_successful{policy="policy"} 0`)
	})
	if got := limit(); got != "50000" {
		t.Errorf("got a limit of %q from a broken file, want 50000 still", got)
	}
}

func TestShippedPolicyGivesEachPlanItsLimit(t *testing.T) {
	t.Parallel()
	s := start(t, "-policy", "policy.yaml")
	for token, want := range map[string]string{"alice": "10", "pro-bob": "100"} {
		if a := s.pay("k", "Authorization", "Bearer "+token); a.status != http.StatusCreated || a.header.Get("X-RateLimit-Limit") != want {
			t.Errorf("%s: got %d with %v, want 201 under a limit of %s", token, a.status, a.header, want)
		}
	}
}

func TestCheckAndBadFlagsExitWithTheCause(t *testing.T) {
	t.Parallel()
	broken := filepath.Join(t.TempDir(), "policy.yaml")
	writePolicy(t, broken, "lots")
	for _, tc := range []struct {
		args   []string
		status int
		want   string
	}{
		{[]string{"-check", "-policy", "policy.yaml"}, 0, "policy.yaml: ok"},
		{[]string{"-check", "-policy", broken}, 1, "policy.yaml:4:"},
		{[]string{"-policy", broken}, 1, "policy.yaml:4:"},
		{[]string{"-check"}, 1, "needs -policy"},
		{[]string{"-check", "policy.yaml"}, 1, "-policy FILE"},
		{[]string{"-limit", "lots"}, 2, `invalid value "lots" for flag -limit`},
		{[]string{"-trusted-proxies", "10.0.0"}, 2, "neither an address nor a network"},
		{[]string{"-local-first"}, 1, "needs -redis"},
		{[]string{"-redis", "127.0.0.1"}, 1, "write it as redis://"},
		{[]string{"-redis", "redis://127.0.0.1", "-redis-cluster", "redis://127.0.0.1"}, 1, "only one"},
		{[]string{"-redis-sentinel", "redis://127.0.0.1"}, 1, "names no master"},
	} {
		cmd := command(t, tc.args...)
		if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != tc.status || !strings.Contains(string(out), tc.want) {
			t.Errorf("%q: got status %d and %q, want %d and %q", tc.args, cmd.ProcessState.ExitCode(), out, tc.status, tc.want)
		}
	}
}
