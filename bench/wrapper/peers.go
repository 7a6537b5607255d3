package main

import (
	"context"
	"log"
	"math"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/go-chi/httprate"
	"github.com/sethvargo/go-limiter/httplimit"
	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/throttled/throttled/v2"
	throttledmem "github.com/throttled/throttled/v2/store/memstore"
	ulule "github.com/ulule/limiter/v3"
	"github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	ululemem "github.com/ulule/limiter/v3/drivers/store/memory"
	"golang.org/x/time/rate"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

type wrapper = func(http.Handler) http.Handler

// wrappers starts with Weir's, in the order of targets, and ends with the one that tells the client nothing.
var wrappers = []struct {
	name  string
	build func(count int, period time.Duration) (w wrapper, stop func())
}{
	{"Weir, bare", func(count int, period time.Duration) (wrapper, func()) {
		return middleware.LimitByIP(ratelimit.Limit{Count: int64(count), Period: period}), func() {}
	}},
	{"Weir, as deployed", func(count int, period time.Duration) (wrapper, func()) {
		return deployed(count, period, nil, nil), func() {}
	}},
	{"httprate", func(count int, period time.Duration) (wrapper, func()) {
		return httprate.LimitByIP(count, period), func() {} //nolint:staticcheck // its replacement adds a second wrapper, and is slower
	}},
	{"ulule", func(count int, period time.Duration) (wrapper, func()) {
		limiter := ulule.New(ululemem.NewStore(), ulule.Rate{Limit: int64(count), Period: period})
		return stdlib.NewMiddleware(limiter).Handler, func() {}
	}},
	{"sethvargo", func(count int, period time.Duration) (wrapper, func()) {
		store := must(memorystore.New(&memorystore.Config{Tokens: uint64(count), Interval: period}))
		return must(httplimit.NewMiddleware(store, httplimit.IPKeyFunc())).Handle, func() { _ = store.Close(context.Background()) }
	}},
	{"throttled", func(count int, period time.Duration) (wrapper, func()) {
		quota := throttled.RateQuota{MaxRate: throttled.PerDuration(count, period), MaxBurst: count - 1}
		limiter := must(throttled.NewGCRARateLimiterCtx(must(throttledmem.NewCtx(0)), quota))
		limiter.SetMaxCASAttemptsLimit(math.MaxInt32) // by default, two callers on one key get some 500s
		return (&throttled.HTTPRateLimiterCtx{RateLimiter: limiter, VaryBy: &throttled.VaryBy{RemoteAddr: true}}).RateLimit, func() {}
	}},
	{"x/time/rate", func(count int, period time.Duration) (wrapper, func()) {
		return timeRate(count, period, true), func() {}
	}},
	{"x/time/rate, no headers", func(count int, period time.Duration) (wrapper, func()) {
		return timeRate(count, period, false), func() {}
	}},
}

// timeRate is the wrapper that people write around x/time/rate, which has none.
func timeRate(count int, period time.Duration, sendsHeaders bool) wrapper {
	var limiters sync.Map
	perSecond := float64(count) / period.Seconds()
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ip, _, _ := net.SplitHostPort(r.RemoteAddr)
			found, ok := limiters.Load(ip)
			if !ok {
				found, _ = limiters.LoadOrStore(ip, rate.NewLimiter(rate.Limit(perSecond), count))
			}
			limiter, now := found.(*rate.Limiter), time.Now()
			allowed := limiter.AllowN(now, 1)
			if sendsHeaders {
				h, tokens := w.Header(), limiter.TokensAt(now)
				h.Set("X-RateLimit-Limit", strconv.Itoa(count))
				h.Set("X-RateLimit-Remaining", strconv.Itoa(int(tokens)))
				h.Set("X-RateLimit-Reset", strconv.FormatInt(now.Unix()+1+int64((float64(count)-tokens)/perSecond), 10))
				if !allowed {
					h.Set("Retry-After", strconv.Itoa(1+int((1-tokens)/perSecond)))
				}
			}
			if !allowed {
				http.Error(w, "Too Many Requests", http.StatusTooManyRequests)
				return
			}
			next.ServeHTTP(w, r)
		})
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
