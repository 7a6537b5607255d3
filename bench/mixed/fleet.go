//go:build unix

package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/bench/internal/relay"
	"github.com/weir/weir/bench/internal/sink"
	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store/redisstore"
)

const replicas = 3

// A fleet is the replicas of one Redis, and what their hooks and handlers have seen.
type fleet struct {
	length time.Duration
	out    io.Writer
	redis  *redistest.Server
	stores [replicas]*redisstore.Store

	decisions, degraded, lapsed, lost atomic.Int64
	ran, ranTwice                     atomic.Int64
	keys                              sync.Map // that have run

	closers  []func() error
	failures []error
}

func (f *fleet) open(distance time.Duration) {
	dir := must(os.MkdirTemp("", "weir-bench"))
	f.closers = append(f.closers, func() error { return os.RemoveAll(dir) })
	f.redis = must(redistest.Launch("redis-server", dir))
	f.closers = append(f.closers, func() error { f.redis.Stop(); return nil })
	addr := f.redis.Addr
	if distance > 0 {
		far, stop, err := relay.Start(addr, distance)
		addr, f.closers = must(far, err), append(f.closers, stop)
	}
	for i := range f.stores {
		client := redis.NewClient(&redis.Options{Addr: addr})
		f.stores[i] = must(redisstore.New(client, redisstore.Config{}))
		f.closers = append(f.closers, client.Close, f.stores[i].Close)
	}
}

func (f *fleet) close() {
	for _, stop := range slices.Backward(f.closers) {
		if err := stop(); err != nil {
			fmt.Fprintln(f.out, "  closing:", err)
		}
	}
}

// check prints a finding, and fails the scenario unless it holds.
func (f *fleet) check(holds bool, format string, args ...any) {
	word, finding := "ok    ", fmt.Errorf(format, args...)
	if !holds {
		word, f.failures = "FAILED", append(f.failures, finding)
	}
	fmt.Fprintln(f.out, " ", word, finding)
}

// checkHooks makes the checks that hold for any load on a healthy Redis.
func (f *fleet) checkHooks() {
	if n := f.decisions.Load(); n > 0 {
		f.check(f.degraded.Load()+f.lapsed.Load() == 0, "of %d decisions, %d were degraded or not made; %d slots lapsed", n, f.degraded.Load(), f.lapsed.Load())
	}
	if n := f.ran.Load(); n > 0 {
		f.check(f.ranTwice.Load()+f.lost.Load() == 0, "of %d keys that ran, %d ran twice and %d lost their result or lease", n, f.ranTwice.Load(), f.lost.Load())
	}
}

// decided counts a hook's event. A refusal because the store was busy has a StoreErr.
func (f *fleet) decided(outcome ratelimit.Outcome, degraded bool) {
	if outcome == ratelimit.OutcomeLapsed {
		f.lapsed.Add(1)
	}
	if outcome != ratelimit.OutcomeAllowed && outcome != ratelimit.OutcomeRefused && outcome != ratelimit.OutcomeError {
		return
	}
	if f.decisions.Add(1); degraded || outcome == ratelimit.OutcomeError {
		f.degraded.Add(1)
	}
}

// A wrapper returns the middleware of one replica.
type wrapper func(*redisstore.Store) func(http.Handler) http.Handler

var byAccount = middleware.ByHeader("Account")

// limit gives each account count requests, which do not come back during a run.
func (f *fleet) limit(name string, count int64) wrapper {
	hook := func(_ context.Context, e ratelimit.Event) { f.decided(e.Outcome, e.Degraded || e.StoreErr != nil) }
	limits := []ratelimit.Limit{{Count: count, Period: 3650 * 24 * time.Hour, Algorithm: ratelimit.FixedWindow}}
	return func(s *redisstore.Store) func(http.Handler) http.Handler {
		l := must(ratelimit.New(ratelimit.Config{Name: name, Store: s, Limits: limits, Hooks: []ratelimit.Hook{hook}}))
		return middleware.RateLimit(l, middleware.RateLimitConfig{Key: byAccount})
	}
}

func (f *fleet) cap(name string, most int) wrapper {
	hook := func(_ context.Context, e ratelimit.CapEvent) { f.decided(e.Outcome, e.Degraded || e.StoreErr != nil) }
	return func(s *redisstore.Store) func(http.Handler) http.Handler {
		c := must(ratelimit.NewCap(ratelimit.CapConfig{Name: name, Store: s, Max: most, Hooks: []ratelimit.CapHook{hook}}))
		return middleware.Concurrency(c, middleware.ConcurrencyConfig{Key: byAccount})
	}
}

// once is the Idempotency wrapper, and inside it a count of each key's runs.
func (f *fleet) once(name string) wrapper {
	hook := func(_ context.Context, e idempotency.Event) {
		if e.Kind == idempotency.KindResultLost || e.Kind == idempotency.KindLeaseLost {
			f.lost.Add(1)
		}
	}
	return func(s *redisstore.Store) func(http.Handler) http.Handler {
		runner := must(idempotency.New(idempotency.Config{Name: name, Store: s, Hooks: []idempotency.Hook{hook}}))
		return func(next http.Handler) http.Handler {
			return middleware.Idempotency(runner, middleware.IdempotencyConfig{Scope: byAccount})(f.counted(name, next))
		}
	}
}

func (f *fleet) counted(name string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, again := f.keys.LoadOrStore([3]string{name, r.Header.Get("Account"), r.Header.Get("Idempotency-Key")}, true); again {
			f.ranTwice.Add(1)
		} else {
			f.ran.Add(1)
		}
		next.ServeHTTP(w, r)
	})
}

// A route is one handler on every replica, and a count of its answers by status.
type route struct {
	handlers [replicas]http.Handler
	answers  [600]atomic.Int64
	total    atomic.Int64
}

// route takes the outermost wrapper first.
func (f *fleet) route(h http.HandlerFunc, wrappers ...wrapper) *route {
	r := new(route)
	for i, s := range f.stores {
		r.handlers[i] = h
		for _, wrap := range slices.Backward(wrappers) {
			r.handlers[i] = wrap(s)(r.handlers[i])
		}
	}
	return r
}

// post sends a request to the replica that n picks, and returns its status.
func (r *route) post(n int, account, key, body string) int {
	req := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body))
	req.Header.Set("Account", account)
	req.Header.Set("Idempotency-Key", key)
	w := sink.New()
	w.Status = http.StatusOK
	r.handlers[n%replicas].ServeHTTP(w, req)
	r.answers[w.Status].Add(1)
	r.total.Add(1)
	return w.Status
}

func (r *route) passed() int64 { return r.answers[http.StatusOK].Load() }

func respond(size int) http.HandlerFunc {
	body := make([]byte, size)
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(body) }
}
