package middleware_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

func wantRemaining(t *testing.T, l *ratelimit.Limiter, key string, want int64) {
	t.Helper()
	if d, err := l.Peek(t.Context(), key); err != nil || d.Remaining != want {
		t.Errorf("%s has %d left (%v), want %d", key, d.Remaining, err, want)
	}
}

func onlyUnauthorized(status int) bool { return status == http.StatusUnauthorized }

func TestCountStatusRefundsTheOtherResponses(t *testing.T) {
	for name, c := range map[string]struct {
		handler func(w http.ResponseWriter, hangUp func())
		left    int64
	}{
		"counted": {func(w http.ResponseWriter, _ func()) { w.WriteHeader(http.StatusUnauthorized) }, 4},
		"counted after a 1xx": {func(w http.ResponseWriter, _ func()) {
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(http.StatusUnauthorized)
		}, 4},
		"not counted":           {func(w http.ResponseWriter, _ func()) { w.WriteHeader(http.StatusNoContent) }, 5},
		"a status sent late":    {func(w http.ResponseWriter, _ func()) { fmt.Fprint(w, "ok"); w.WriteHeader(http.StatusUnauthorized) }, 5},
		"an empty 200":          {func(http.ResponseWriter, func()) {}, 5},
		"a handler that leaves": {func(_ http.ResponseWriter, hangUp func()) { hangUp() }, 4},
		"a panic":               {func(http.ResponseWriter, func()) { panic(http.ErrAbortHandler) }, 4},
	} {
		t.Run(name, func(t *testing.T) {
			l := limiterOf(t, ratelimit.PerDay(5))
			ctx, hangUp := context.WithCancel(t.Context())
			defer hangUp()
			h := middleware.RateLimit(l, middleware.RateLimitConfig{CountStatus: onlyUnauthorized})(
				http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { c.handler(w, hangUp) }))
			defer func() {
				if panicked := recover() != nil; panicked != (name == "a panic") {
					t.Errorf("panicked = %v", panicked)
				}
				wantRemaining(t, l, "203.0.113.7", c.left)
			}()
			replyTo(t, h, requestFrom("203.0.113.7:1").WithContext(ctx))
		})
	}
}

func TestParallelGuessesCannotOutrunCountStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var guesses atomic.Int64
		h := middleware.RateLimit(limiterOf(t, ratelimit.PerHour(5)), middleware.RateLimitConfig{CountStatus: onlyUnauthorized})(
			http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				guesses.Add(1)
				time.Sleep(time.Second)
				w.WriteHeader(http.StatusUnauthorized)
			}))
		var wg sync.WaitGroup
		for range 50 {
			wg.Go(func() { getLimited(t, h) })
		}
		if wg.Wait(); guesses.Load() != 5 {
			t.Errorf("%d guesses were checked, want 5", guesses.Load())
		}
	})
}

func TestReportedCostSettlesOnlyTheWrappersThatAskedForIt(t *testing.T) {
	for _, c := range []struct {
		reports []int64
		left    int64
	}{{nil, 90}, {[]int64{3}, 97}, {[]int64{3, 40}, 60}, {[]int64{0}, 100}, {[]int64{3, -1}, 97}, {[]int64{500}, 0}} {
		synctest.Test(t, func(t *testing.T) {
			outer, requests, inner := limiterOf(t, ratelimit.PerDay(100)), limiterOf(t, ratelimit.PerDay(100)), limiterOf(t, ratelimit.PerDay(100))
			tokens := middleware.RateLimitConfig{Cost: costFromHeader, HandlerReportsCost: true}
			var h http.Handler = http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				for _, cost := range c.reports {
					if got := middleware.ReportCost(r.Context(), cost); got != (cost >= 0) {
						t.Errorf("ReportCost(%d) = %v", cost, got)
					}
				}
			})
			h = middleware.RateLimit(inner, tokens)(h)
			h = middleware.RateLimit(requests, middleware.RateLimitConfig{CountStatus: func(int) bool { return true }})(h)
			getLimited(t, middleware.RateLimit(outer, tokens)(h), "Cost", "10")
			wantRemaining(t, outer, "203.0.113.7", c.left)
			wantRemaining(t, inner, "203.0.113.7", c.left)
			wantRemaining(t, requests, "203.0.113.7", 99)
		})
	}
	if middleware.ReportCost(t.Context(), 1) {
		t.Error("ReportCost with no wrapper = true")
	}
}

func TestReportedCostIsSettledAfterTheClientHangsUpOnAStream(t *testing.T) {
	l, done := limiterOf(t, ratelimit.Limit{Count: 100, Period: 1000 * time.Hour}), make(chan struct{})
	h := middleware.RateLimit(l, middleware.RateLimitConfig{Key: middleware.Global(), HandlerReportsCost: true, CountStatus: onlyUnauthorized})(
		http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, "token")
			w.(http.Flusher).Flush()
			<-r.Context().Done()
			middleware.ReportCost(r.Context(), 42)
			panic(http.ErrAbortHandler) // as ReverseProxy does
		}))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer close(done)
		h.ServeHTTP(w, r)
	}))
	defer server.Close()
	resp, err := server.Client().Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := io.ReadFull(resp.Body, make([]byte, 5)); err != nil {
		t.Error(err)
	}
	resp.Body.Close()
	<-done
	wantRemaining(t, l, "global", 58)
}
