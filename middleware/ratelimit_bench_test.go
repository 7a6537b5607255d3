package middleware_test

import (
	"context"
	"net/http"
	"testing"

	"github.com/weir/weir/metrics/prom"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

// headerSink keeps headers and drops the rest, with no allocation of its own.
type headerSink http.Header

func (s headerSink) Header() http.Header       { return http.Header(s) }
func (headerSink) WriteHeader(int)             {}
func (headerSink) Write(p []byte) (int, error) { return len(p), nil }

// repeatableRequests returns functions that each send one request, through the
// bare wrapper or one with two limits and metrics.
func repeatableRequests(tb testing.TB) map[string]func() {
	ctx := context.WithValue(context.WithValue(context.Background(), http.ServerContextKey, new(http.Server)), http.LocalAddrContextKey, new(int))
	for range 2 { // the connection's and the request's
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		tb.Cleanup(cancel)
	}
	requests := map[string]func(){}
	for outcome, limit := range map[string]ratelimit.Limit{"allowed": ratelimit.PerDay(1e9), "refused": ratelimit.PerDay(1)} {
		deployed, err := ratelimit.New(ratelimit.Config{
			Limits: []ratelimit.Limit{ratelimit.PerMinute(1e9), limit}, Hooks: []ratelimit.Hook{prom.New(prom.Config{}).ObserveLimit},
		})
		if err != nil {
			tb.Fatal(err)
		}
		for kind, wrap := range map[string]func(http.Handler) http.Handler{
			"bare": middleware.LimitByIP(limit), "deployed": middleware.RateLimit(deployed, middleware.RateLimitConfig{}),
		} {
			h := wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
			w, r := headerSink{}, requestFrom("203.0.113.7:51000").WithContext(ctx)
			requests[kind+"-"+outcome] = func() {
				clear(w)
				h.ServeHTTP(w, r)
			}
		}
	}
	return requests
}

func TestRateLimitAllocatesAtMostTwice(t *testing.T) {
	for name, send := range repeatableRequests(t) {
		if got := testing.AllocsPerRun(200, send); got > 2 {
			t.Errorf("%s: %v allocations, want at most 2", name, got)
		}
	}
}

// BenchmarkRateLimit is for profiling. The comparisons with peers are in bench/.
func BenchmarkRateLimit(b *testing.B) {
	for name, send := range repeatableRequests(b) {
		b.Run(name, func(b *testing.B) {
			for b.ReportAllocs(); b.Loop(); {
				send()
			}
		})
	}
}
