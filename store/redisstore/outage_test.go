//go:build unix

package redisstore_test

import (
	"context"
	"log/slog"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store/redisstore"
)

func outageLimiter(t *testing.T, s *redisstore.Store, name string, policy ratelimit.Outage, timeout time.Duration, limit ratelimit.Limit) *ratelimit.Limiter {
	t.Helper()
	l, err := ratelimit.New(ratelimit.Config{
		Name: name, Store: s, Limits: []ratelimit.Limit{limit}, OnOutage: policy, Timeout: timeout, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func usesRedis(t *testing.T, l *ratelimit.Limiter) func() bool {
	return func() bool {
		d, err := l.Peek(t.Context(), "probe")
		return err == nil && !d.Degraded
	}
}

// It counts goroutines, so it does not run beside other tests.
func TestEachOutagePolicyHoldsWhileRedisIsStoppedFrozenOrSilent(t *testing.T) {
	server := redistest.Start(t)
	proxy := redistest.NewProxy(t, server.Addr)
	for name, fault := range map[string]struct {
		addr       string
		start, end func() error
	}{
		"stopped": {server.Addr, func() error { server.Stop(); return nil }, server.Restart},
		"frozen":  {server.Addr, server.Freeze, server.Thaw},
		"silent":  {proxy.Addr, func() error { proxy.Silence(true); return nil }, func() error { proxy.Silence(false); return nil }},
	} {
		s := openLimitStore(t, redistest.Client(t, fault.addr), redisstore.Config{})
		var limiters []*ratelimit.Limiter
		for policy := range ratelimit.OutageRefuse + 1 {
			limiters = append(limiters, outageLimiter(t, s, name+policy.String(), policy, 0, ratelimit.PerDay(10)))
			eventually(t, "Redis is in use", usesRedis(t, limiters[policy]))
		}
		goroutines := runtime.NumGoroutine()
		if err := fault.start(); err != nil {
			t.Fatal(err)
		}
		for policy, want := range []int64{10, 500, 0} {
			if got := floodInOutage(t, limiters[policy]); got != want {
				t.Errorf("%s, %v: admitted %d of 500, want %d", name, ratelimit.Outage(policy), got, want)
			}
		}
		// 16 senders, and for each a dialler or the proxy's two.
		eventually(t, "goroutines are within their bound", func() bool { return runtime.NumGoroutine()-goroutines <= 60 })
		if err := fault.end(); err != nil {
			t.Fatal(err)
		}
		for _, l := range limiters {
			eventually(t, "Redis is in use again", usesRedis(t, l))
		}
		_ = s.Close()
	}
}

func floodInOutage(t *testing.T, l *ratelimit.Limiter) int64 {
	var (
		wg       sync.WaitGroup
		admitted atomic.Int64
	)
	for range 100 {
		wg.Go(func() {
			for range 5 {
				start := time.Now()
				d, err := l.Allow(t.Context(), "key")
				// The client itself would wait for 5 s. The exact bound is tested in virtual time.
				if took := time.Since(start); err != nil || !d.Degraded || took > 3*time.Second {
					t.Errorf("got %v, %v after %v; want the outage policy's decision at once", d, err, took)
				}
				if d.Allowed {
					admitted.Add(1)
				}
			}
		})
	}
	wg.Wait()
	return admitted.Load()
}

func TestARedisThatIsSlowToConnectComesIntoUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, _ := redistest.Virtual(t)
		client := redis.NewClient(&redis.Options{
			Addr: "127.0.0.1:6379", PoolSize: 100, ContextTimeoutEnabled: true,
			Dialer: func(ctx context.Context, _, _ string) (net.Conn, error) {
				if time.Sleep(300 * time.Millisecond); ctx.Err() != nil {
					return nil, ctx.Err()
				}
				return m.Dial()
			},
		})
		t.Cleanup(func() { _ = client.Close() })
		l := outageLimiter(t, openLimitStore(t, client, redisstore.Config{}), "api", ratelimit.OutageRefuse, 0, ratelimit.PerDay(10))
		start := time.Now()
		if d, _ := l.Allow(t.Context(), "key"); !d.Degraded || time.Since(start) != 200*time.Millisecond {
			t.Errorf("got %v after %v, want a degraded decision after exactly 200ms", d, time.Since(start))
		}
		time.Sleep(time.Second)
		exactly(t, l, "key", 1)
	})
}

func TestFleetStaysNearItsLimitThroughThreeSecondsWithoutRedis(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--appendonly", "yes", "--appendfsync", "always")
	var (
		stores      []*redisstore.Store
		rate, total []*ratelimit.Limiter
	)
	for i := range 4 {
		s := openLimitStore(t, server.Client(t), redisstore.Config{LocalFirst: i%2 == 0})
		stores = append(stores, s)
		rate = append(rate, outageLimiter(t, s, "rate", ratelimit.OutageLocal, time.Minute, ratelimit.Limit{Count: 50, Period: time.Second, Algorithm: ratelimit.FixedWindow}))
		total = append(total, outageLimiter(t, s, "total", ratelimit.OutageLocal, time.Minute, ratelimit.Limit{Count: 10_000, Period: 3650 * 24 * time.Hour}))
	}
	for _, s := range stores {
		eventually(t, "all replicas are counted", func() bool { return s.Replicas("rate") == 4 && s.Replicas("total") == 4 })
	}
	for _, l := range total {
		exactly(t, l, "key", 100)
	}

	server.Stop()
	windows, admitted := offerInOutage(t, rate, total, 3*time.Second)
	for edge, n := range windows {
		if n > 4*13 {
			t.Errorf("the window that ends at %d admitted %d, want at most 13 on each replica", edge, n)
		}
	}
	if err := server.Restart(); err != nil || admitted < 52 {
		t.Fatalf("admitted %d in the outage, want at least a window's 52; restart: %v", admitted, err)
	}
	eventually(t, "what was admitted is charged", func() bool {
		d, _ := total[1].Peek(t.Context(), "key")
		return !d.Degraded && d.Remaining == 10_000-400-admitted
	})
}

// offerInOutage offers five times the rate, and charges what passes to total as well.
func offerInOutage(t *testing.T, rate, total []*ratelimit.Limiter, length time.Duration) (windows map[int64]int, admitted int64) {
	var (
		wg sync.WaitGroup
		mu sync.Mutex
	)
	windows = map[int64]int{}
	for i := range int(length / (4 * time.Millisecond)) {
		time.Sleep(4 * time.Millisecond)
		wg.Go(func() {
			d, err := rate[i%4].Allow(t.Context(), "key")
			if err != nil || !d.Degraded {
				t.Errorf("got %v, %v; want the outage policy's decision", d, err)
			}
			if d.Allowed {
				counted, _ := total[i%4].Allow(t.Context(), "key")
				mu.Lock()
				defer mu.Unlock()
				if windows[d.ResetAt().Unix()]++; counted.Allowed {
					admitted++
				}
			}
		})
	}
	wg.Wait()
	return windows, admitted
}
