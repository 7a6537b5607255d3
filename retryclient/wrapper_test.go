package retryclient_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/retryclient"
)

// limited serves requests through Weir's wrapper, with up to 20 ms of network each way.
func limited(t *testing.T, limit ratelimit.Limit, style headers.Style, refused *atomic.Int64) step {
	wrap := middleware.RateLimit(newLimiter(t, nil, limit), middleware.RateLimitConfig{Key: middleware.Global(), Headers: style})
	handler := wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	var served atomic.Uint64
	return func(req *http.Request) (*http.Response, error) {
		random := rand.New(rand.NewPCG(served.Add(1), 1))
		time.Sleep(time.Duration(random.IntN(20)) * ms)
		w := httptest.NewRecorder()
		w.Header().Set("Date", time.Now().UTC().Format(http.TimeFormat))
		if handler.ServeHTTP(w, req); w.Code == http.StatusTooManyRequests {
			refused.Add(1)
		}
		time.Sleep(time.Duration(random.IntN(20)) * ms)
		return w.Result(), nil
	}
}

// leastTime is how long a caller with no network, who knows the limiter's mind, needs.
func leastTime(t *testing.T, limit ratelimit.Limit, requests int) time.Duration {
	limiter, start := newLimiter(t, nil, limit), time.Now()
	for range requests {
		if _, err := limiter.Wait(t.Context(), "k"); err != nil {
			t.Fatal(err)
		}
	}
	return time.Since(start)
}

func TestPacingAgainstWeirsWrapper(t *testing.T) {
	const callers, requests = 8, 600
	styles := map[string]headers.Style{"X-RateLimit": headers.StyleXRateLimit, "draft 11": headers.StyleDraft11, "draft 12": headers.StyleDraft12}
	for _, algorithm := range []ratelimit.Algorithm{ratelimit.TokenBucket, ratelimit.FixedWindow, ratelimit.SlidingWindow, ratelimit.SlidingLog} {
		for name, style := range styles {
			for _, phase := range []time.Duration{0, 59500 * ms} {
				virtual(t, fmt.Sprint(algorithm, "/", name, "/from ", phase), func(t *testing.T) {
					limit := ratelimit.Limit{Count: 60, Period: time.Minute, Algorithm: algorithm}
					time.Sleep(phase)
					least := leastTime(t, limit, requests)
					time.Sleep(time.Until(time.Now().Truncate(time.Hour).Add(time.Hour + phase)))

					var refused atomic.Int64
					client, start := newClient(t, limited(t, limit, style, &refused), retryclient.Config{Pace: true}), time.Now()
					together(callers, func(int) {
						for range requests / callers {
							want(t, "status", get(t.Context(), client).status, 200)
						}
					})
					ratio := float64(time.Since(start)) / float64(least)
					if t.Logf("%d refused, %.3f times the least time of %v", refused.Load(), ratio, least); refused.Load() >= requests/100 || ratio > 1.1 {
						t.Error("want under 1% refused, in at most 1.1 times the least time")
					}
				})
			}
		}
	}
}

func TestAChainOfServicesDoesNotMultiplyRetries(t *testing.T) {
	virtual(t, "three deep", func(t *testing.T) {
		down := play(reply(503))
		var next http.RoundTripper = down
		for range 2 {
			client := newClient(t, next, retryclient.Config{MaxAttempts: 3})
			service := middleware.StopRetryStorms(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.WriteHeader(get(r.Context(), client).status)
			}))
			next = step(func(req *http.Request) (*http.Response, error) {
				w := httptest.NewRecorder()
				service.ServeHTTP(w, req.WithContext(t.Context()))
				return w.Result(), nil
			})
		}
		want(t, "status", get(t.Context(), newClient(t, next, retryclient.Config{MaxAttempts: 3})).status, 503)
		want(t, "requests at the last service", down.count(), 3)
	})
}
