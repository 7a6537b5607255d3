package middleware_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

var oneASecond = ratelimit.Limit{Count: 1, Period: time.Second}

func TestMaxWaitDelaysInOrderAndRefusesTheRestAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, start := middleware.RateLimit(limiterOf(t, oneASecond), middleware.RateLimitConfig{MaxWait: 2500 * time.Millisecond})(reached), time.Now()
		var wg sync.WaitGroup
		for i := range 3 {
			wg.Go(func() {
				getLimited(t, h).passed().shows(1, 0, i+1)
				if got, want := time.Since(start), time.Duration(i)*time.Second; got != want {
					t.Errorf("request %d passed after %v, want %v", i, got, want)
				}
			})
			synctest.Wait()
		}
		r := getLimited(t, h).refused(429, "rate_limited")
		wait, _ := time.ParseDuration(r.Header().Get("Retry-After") + "s")
		if time.Since(start) != 0 || wait < 3*time.Second || wait > 4*time.Second {
			t.Errorf("refused after %v with a wait of %v, want at once and 3 or 4 s", time.Since(start), wait)
		}
		wg.Wait()
	})
}

func TestRequestThatLeavesTheWaitCostsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiterWith(t, ratelimit.Config{Limits: []ratelimit.Limit{oneASecond}, MaxWaiters: 1})
		h := middleware.RateLimit(l, middleware.RateLimitConfig{MaxWait: time.Hour})(reached)
		getLimited(t, h).passed()
		ctx, hangUp := context.WithCancel(t.Context())
		go func() { replyTo(t, h, requestFrom("203.0.113.7:1").WithContext(ctx)).refused(503, "limit_unavailable") }()
		synctest.Wait()
		getLimited(t, h).refused(429, "rate_limited").has("X-RateLimit-Remaining", "0") // the queue is full
		hangUp()
		synctest.Wait()
		getLimited(t, h).passed().shows(1, 0, 2)
	})
}

func TestMaxWaitThatRunsOutInTheQueueStillGivesA429(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiterOf(t, oneASecond)
		h, start := middleware.RateLimit(l, middleware.RateLimitConfig{MaxWait: 2500 * time.Millisecond})(reached), time.Now()
		first, _ := l.Allow(t.Context(), "203.0.113.7")
		var wg sync.WaitGroup
		wg.Go(func() { _, _ = l.Wait(t.Context(), "203.0.113.7") })
		synctest.Wait()
		time.AfterFunc(time.Millisecond, func() { _ = l.Settle(t.Context(), &first, 10) }) // a debt that the queue did not foresee
		getLimited(t, h).refused(429, "rate_limited").has("Retry-After", "8")
		if got := time.Since(start); got != 2500*time.Millisecond {
			t.Errorf("refused after %v, want MaxWait", got)
		}
		wg.Wait()
	})
}
