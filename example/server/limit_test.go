//go:build unix

package main

import (
	"context"
	"maps"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/retryclient"
)

func TestFiveCallsPassAndTheSixthIs429(t *testing.T) {
	t.Parallel()
	s := start(t, "-limit", "5/min")
	for i := range 5 {
		if a := s.get("/v1/ping"); a.status != http.StatusOK || a.header.Get("X-RateLimit-Limit") != "5" {
			t.Fatalf("call %d: got %d with %v, want 200 under a limit of 5", i+1, a.status, a.header)
		}
	}
	a := s.get("/v1/ping")
	if wait, _ := strconv.Atoi(a.header.Get("Retry-After")); a.status != http.StatusTooManyRequests || wait < 1 || wait > 12 {
		t.Errorf("call 6: got %d with %v, want 429 and a wait of up to 12 s", a.status, a.header)
	}
	for _, path := range []string{"/healthz", "/readyz", "/metrics"} {
		if a := s.get(path); a.status != http.StatusOK || a.header.Get("X-RateLimit-Limit") != "" {
			t.Errorf("%s: got %d with %v, want 200 and no limit", path, a.status, a.header)
		}
	}
	const refused = `weir_ratelimit_decisions_total{degraded="false",limiter="api",outcome="refused",shadow="false"} 1` + "\n"
	if !strings.Contains(s.get("/metrics").body, refused) {
		t.Errorf("/metrics lacks %s", refused)
	}
}

// spend calls until the limit refuses.
func (s *server) spend() answer {
	for {
		if a := s.get("/v1/ping"); a.status != http.StatusOK {
			return a
		}
	}
}

func TestCallPassesAfterRetryAfter(t *testing.T) {
	t.Parallel()
	s := start(t, "-limit", "5/5s")
	wait, err := strconv.Atoi(s.spend().header.Get("Retry-After"))
	if err != nil {
		t.Fatal(err)
	}
	time.Sleep(time.Duration(wait) * time.Second)
	if a := s.get("/v1/ping"); a.status != http.StatusOK {
		t.Errorf("got %d after waiting %d s, want 200", a.status, wait)
	}
}

// meetA429 spends the limit and calls, again if the limit was back before the
// call began. call reports how many 429s it got through.
func meetA429(t *testing.T, call func(url string) int) {
	s := start(t, "-limit", "1/s")
	for range 10 {
		s.spend()
		if refusals := call(s.url + "/v1/ping"); refusals > 1 {
			t.Fatalf("met %d refusals, want 1: the retry came too early", refusals)
		} else if refusals == 1 {
			return
		}
	}
	t.Error("no call met a 429")
}

func TestRetryclientGetsThroughA429(t *testing.T) {
	t.Parallel()
	meetA429(t, func(url string) (refusals int) {
		client, err := retryclient.New(retryclient.Config{Hooks: []retryclient.Hook{func(_ context.Context, e retryclient.Event) {
			if e.Kind == retryclient.KindAttempt && e.Status == http.StatusTooManyRequests {
				refusals++
			}
		}}})
		if err != nil {
			t.Fatal(err)
		}
		resp, err := client.Get(url)
		if err != nil || resp.StatusCode != http.StatusOK {
			t.Fatalf("got %v, %v; want 200", resp, err)
		}
		resp.Body.Close()
		return refusals
	})
}

func TestCurlGetsThroughA429(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("curl"); err != nil {
		t.Skip("curl is not on PATH; install it to run this test")
	}
	meetA429(t, func(url string) int {
		out, err := exec.CommandContext(t.Context(), "curl", "-q", "--noproxy", "*", "-si", "--retry", "3", url).Output()
		if err != nil || !strings.Contains(string(out), "HTTP/1.1 200") {
			t.Fatalf("curl: %v, want a 200 in:\n%s", err, out)
		}
		return strings.Count(string(out), "HTTP/1.1 429")
	})
}

func TestTwoProcessesOnOneRedisAdmitExactlyTheLimit(t *testing.T) {
	t.Parallel()
	args := []string{"-redis", "redis://" + redistest.Start(t).Addr, "-limit", "100/hour"}
	servers, got := []*server{start(t, args...), start(t, args...)}, map[int]int{}
	for _, a := range atOnce(400, func(i int) answer { return servers[i%2].get("/v1/ping") }) {
		got[a.status]++
	}
	if want := map[int]int{200: 100, 429: 300}; !maps.Equal(got, want) {
		t.Errorf("got statuses %v, want %v", got, want)
	}
	for _, s := range servers {
		if !strings.Contains(s.get("/metrics").body, `weir_store_errors_total{component="ratelimit",name="api"} 0`+"\n") {
			t.Error("a call to Redis failed, so some decisions were degraded")
		}
	}
}

func TestClusterAndSentinelAddresses(t *testing.T) {
	t.Parallel()
	url := func(addrs []string) string { return "redis://" + addrs[0] + "?addr=" + addrs[1] }
	for flag, find := range map[string]func(*testing.T) string{
		"-redis-cluster": func(t *testing.T) string { return url(redistest.StartCluster(t).Addrs()) },
		"-redis-sentinel": func(t *testing.T) string {
			return url(redistest.StartSentinelSet(t).Addrs()) + "&master_name=" + redistest.MasterName
		},
	} {
		t.Run(flag, func(t *testing.T) {
			t.Parallel()
			args := []string{flag, find(t), "-limit", "2/hour"}
			a, b := start(t, args...), start(t, args...)
			first, again, third := a.pay("k"), b.pay("k"), b.pay("k")
			if first.status != http.StatusCreated || again.body != first.body || third.status != http.StatusTooManyRequests {
				t.Errorf("got %v, %v and %v; want 201, its replay on the other process, and 429", first, again, third)
			}
		})
	}
}

func TestForwardedAddressCountsOnlyFromATrustedProxy(t *testing.T) {
	t.Parallel()
	for proxies, want := range map[string]int{"10.0.0.0/8, 127.0.0.1": 200, "10.0.0.0/8": 429} {
		s := start(t, "-limit", "1/hour", "-trusted-proxies", proxies)
		s.get("/v1/ping", "X-Forwarded-For", "203.0.113.1")
		if got := s.get("/v1/ping", "X-Forwarded-For", "203.0.113.2").status; got != want {
			t.Errorf("trusting %s: a second address got %d, want %d", proxies, got, want)
		}
	}
}
