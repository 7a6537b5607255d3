//go:build unix

package main

import (
	"crypto/rand"
	"errors"
	"net"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/weir/weir/internal/rig/redistest"
)

const noLimit = "1000000/s"

func TestPaymentsAPI(t *testing.T) {
	t.Parallel()
	s := start(t, "-limit", noLimit)
	first := s.pay("k")
	if first.status != http.StatusCreated || !strings.Contains(first.body, `"id":"pay_`) {
		t.Fatalf("got %d %s, want 201 with an id", first.status, first.body)
	}
	post := func(key, body string) answer {
		return s.do(http.MethodPost, "/v1/payments", body, "Idempotency-Key", key)
	}
	for name, tc := range map[string]struct {
		got      answer
		status   int
		replayed bool
	}{
		"the same again":        {s.pay("k"), 201, true},
		"other spacing":         {post("k", `{"currency":"usd","amount":500}`), 201, true},
		"another amount":        {post("k", `{"amount": 501, "currency": "usd"}`), 422, false},
		"another account":       {s.pay("k", "Authorization", "bearer alice"), 201, false},
		"an account of guest":   {s.pay("k", "Authorization", "Bearer guest"), 201, false},
		"another kind of login": {s.pay("k", "Authorization", "Basic YTpi"), 401, false},
		"no key":                {s.do(http.MethodPost, "/v1/payments", fiveDollars), 400, false},
		"a negative amount":     {post("a", `{"amount": -5, "currency": "usd"}`), 400, false},
		"no currency":           {post("b", `{"amount": 5}`), 400, false},
		"not JSON":              {post("c", `amount=5`), 400, false},
	} {
		if marked := tc.got.header.Get("Idempotent-Replayed") == "true"; tc.got.status != tc.status || marked != tc.replayed || (tc.got.body == first.body) != tc.replayed {
			t.Errorf("%s: got %d %s (replayed: %v), want %d (replayed: %v)", name, tc.got.status, tc.got.body, marked, tc.status, tc.replayed)
		}
	}
	if got := s.payments(); got != 3 {
		t.Errorf("got %d payments, want 3", got)
	}
}

func TestFiftyPostsWithOneKeyOverTwoProcessesPayOnce(t *testing.T) {
	t.Parallel()
	args := []string{"-redis", "redis://" + redistest.Start(t).Addr, "-limit", noLimit}
	servers := []*server{start(t, args...), start(t, args...)}
	answers, replays := atOnce(50, func(i int) answer { return servers[i%2].pay("k") }), 0
	for _, a := range answers {
		if a.status != http.StatusCreated || a.body != answers[0].body {
			t.Errorf("got %d %s, want 201 %s", a.status, a.body, answers[0].body)
		}
		if a.header.Get("Idempotent-Replayed") == "true" {
			replays++
		}
	}
	if made := servers[0].payments() + servers[1].payments(); made != 1 || replays != 49 {
		t.Errorf("got %d payments and %d replays, want 1 and 49", made, replays)
	}
}

func TestSIGTERMUnderLoadFailsNoAcceptedRequest(t *testing.T) {
	t.Parallel()
	args := []string{"-redis", "redis://" + redistest.Start(t).Addr, "-local-first", "-limit", noLimit}
	old, successor := start(t, args...), start(t, args...)

	var wg sync.WaitGroup
	var paid sync.Map // key to body
	reset := make(chan string, 16)
	for caller := range 16 {
		wg.Go(func() {
			for {
				path, body, key := "/v1/payments", fiveDollars, rand.Text()
				if caller < 2 { // quick answers, so that some request is always on its way
					body = "{}"
				}
				a, err := old.try(http.MethodPost, path, body, "Idempotency-Key", key)
				if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
					return
				}
				if errors.Is(err, syscall.ECONNRESET) {
					reset <- key
					return
				}
				if want := map[string]int{fiveDollars: 201, "{}": 400}[body]; err != nil || a.status != want {
					t.Errorf("got %d %s and error %v, want %d", a.status, a.body, err, want)
					return
				}
				if a.status == http.StatusCreated {
					paid.Store(key, a.body)
				}
			}
		})
	}
	eventually(t, "load", func() bool { return old.payments() >= 20 })
	old.terminate()
	wg.Wait()
	if err := old.cmd.Wait(); err != nil {
		t.Errorf("the server ended with %v, want status 0", err)
	}

	for key, body := range paid.Range {
		if a := successor.pay(key.(string)); a.body != body {
			t.Errorf("the next process answers %s, want a replay of %s", a.body, body)
		}
	}
	if got := successor.payments(); got != 0 {
		t.Errorf("the next process made %d payments again, want 0", got)
	}

	// The kernel resets a connection that it completes between the last accept and
	// the listener's close. That must be rare, and its request must have left no record.
	if close(reset); len(reset) > 2 {
		t.Errorf("%d connections were reset, want at most 2", len(reset))
	}
	for key := range reset {
		before := successor.payments()
		if a := successor.pay(key); a.status != http.StatusCreated || successor.payments() != before+1 {
			t.Errorf("a request that was reset had been accepted: its key now gives %d %s", a.status, a.body)
		}
	}
}

func TestReadinessFailsWhileDrainingAndRequestsStillPass(t *testing.T) {
	t.Parallel()
	s := start(t, "-drain-delay", "1h")
	s.terminate()
	eventually(t, "readiness to fail", func() bool { return s.get("/readyz").status == http.StatusServiceUnavailable })
	if live, paid := s.get("/healthz").status, s.pay("k").status; live != 200 || paid != 201 {
		t.Errorf("got %d from /healthz and %d for a payment, want 200 and 201", live, paid)
	}
}
