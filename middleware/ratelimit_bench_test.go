package middleware_test

import (
	"context"
	"net/http"
	"testing"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

// headerSink keeps headers and drops the rest, with no allocation of its own.
type headerSink http.Header

func (s headerSink) Header() http.Header       { return http.Header(s) }
func (headerSink) WriteHeader(int)             {}
func (headerSink) Write(p []byte) (int, error) { return len(p), nil }

// repeatableRequest returns a function that sends one request through LimitByIP.
func repeatableRequest(tb testing.TB, limit ratelimit.Limit) func() {
	h := middleware.LimitByIP(limit)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	ctx := context.WithValue(context.WithValue(tb.Context(), http.ServerContextKey, new(http.Server)), http.LocalAddrContextKey, new(int))
	ctx, cancel := context.WithCancel(ctx)
	tb.Cleanup(cancel)
	w, r := headerSink{}, requestFrom("203.0.113.7:51000").WithContext(ctx)
	return func() {
		clear(w)
		h.ServeHTTP(w, r)
	}
}

var allowedAndRefused = map[string]ratelimit.Limit{"allowed": ratelimit.PerDay(1e9), "refused": ratelimit.PerDay(1)}

func TestLimitByIPAllocatesAtMostTwice(t *testing.T) {
	for name, limit := range allowedAndRefused {
		if got := testing.AllocsPerRun(200, repeatableRequest(t, limit)); got > 2 {
			t.Errorf("%s: %v allocations, want at most 2", name, got)
		}
	}
}

func BenchmarkLimitByIP(b *testing.B) {
	for name, limit := range allowedAndRefused {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for send := repeatableRequest(b, limit); b.Loop(); {
				send()
			}
		})
	}
}
