package ratelimit_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

// A hangingStore is a memory store whose shards can stop answering. A key's
// shard is its first letter. It knows nothing of timeouts, only of its context.
type hangingStore struct {
	store.Limiter
	hanging string
	calls   int
}

func newHangingStore(shards string) *hangingStore {
	return &hangingStore{Limiter: memstore.New(memstore.Config{}), hanging: shards}
}

func (s *hangingStore) LimitFeatures() store.LimitFeatures {
	f := s.Limiter.LimitFeatures()
	f.KeepsTimeout = false
	return f
}

func (s *hangingStore) Shard(_, key string) string { return key[:1] }

func (s *hangingStore) Take(ctx context.Context, req store.TakeRequest) (store.TakeResult, error) {
	if s.calls++; strings.Contains(s.hanging, req.Key[:1]) {
		<-ctx.Done()
		return store.TakeResult{}, ctx.Err()
	}
	return s.Limiter.Take(ctx, req)
}

func TestOutageCostsAFewTimeoutsAndEndsWithAProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			log      bytes.Buffer
			failures int
		)
		st := newHangingStore("a")
		l := newLimiter(t, ratelimit.Config{Store: st, Logger: slog.New(slog.NewTextHandler(&log, nil)), Hooks: []ratelimit.Hook{
			func(_ context.Context, e ratelimit.Event) {
				if e.StoreErr != nil && e.Degraded && e.StoreTime == 50*time.Millisecond {
					failures++
				}
			},
		}}, ratelimit.PerDay(1000))
		flood := func(calls int) {
			t.Helper()
			start := time.Now()
			for range 100 {
				if d, err := l.Allow(t.Context(), "a-secret"); err != nil || !d.Degraded || !d.Allowed {
					t.Fatalf("got %v, %v; want a degraded admission", d, err)
				}
			}
			if took, want := time.Since(start), time.Duration(calls)*50*time.Millisecond; took != want {
				t.Errorf("100 requests took %v, want %v", took, want)
			}
		}
		flood(3)
		spend(t, l, "b, on a healthy shard", 1, true, 999)
		time.Sleep(250 * time.Millisecond)
		flood(1)
		st.hanging = ""
		flood(0)
		time.Sleep(250 * time.Millisecond)
		spend(t, l, "a-secret", 1, true, 999)
		spend(t, l, "a-secret", 1, true, 998)

		lines := strings.Split(strings.TrimSpace(log.String()), "\n")
		if failures != 4 || len(lines) != 2 || !strings.Contains(lines[0], "failing") || !strings.Contains(lines[1], "recovered") || strings.Contains(log.String(), "secret") {
			t.Errorf("the hook saw %d failures, want 4; want one line for each change, with no key, in:\n%s", failures, &log)
		}
	})
}

func TestEachOutagePolicyDoesWhatItSays(t *testing.T) {
	for policy, want := range []int{5, 20, 0} {
		synctest.Test(t, func(t *testing.T) {
			policy := ratelimit.Outage(policy)
			l := newLimiter(t, ratelimit.Config{Store: newHangingStore("k"), OnOutage: policy}, ratelimit.PerDay(5))
			admitted := 0
			for range 20 {
				d, err := l.Allow(t.Context(), "key")
				_, counted := d.Limit()
				if err != nil || !d.Degraded || counted != (policy == ratelimit.OutageLocal) || d.Unavailable() != (policy == ratelimit.OutageRefuse) || d.Allowed != (d.RetryAfter == 0) {
					t.Fatalf("%v: got %v, %v", policy, d, err)
				}
				if d.Allowed {
					admitted++
				}
			}
			if admitted != want {
				t.Errorf("%v admitted %d of 20, want %d", policy, admitted, want)
			}
		})
	}
}

func TestACallersCancellationIsNoFailureAndNoAdmission(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events []ratelimit.Event
		st := newHangingStore("k")
		l := newLimiter(t, ratelimit.Config{Store: st, OnOutage: ratelimit.OutageAllow, Hooks: []ratelimit.Hook{
			func(_ context.Context, e ratelimit.Event) { events = append(events, e) },
		}}, ratelimit.PerDay(5))
		for range 10 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			if d, err := l.Allow(ctx, "key"); d.Allowed || !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("got %v, %v; want the context's error", d, err)
			}
			cancel()
		}
		if slices.ContainsFunc(events, func(e ratelimit.Event) bool { return e.StoreErr != nil || e.Outcome != ratelimit.OutcomeError }) || len(events) != 10 {
			t.Errorf("got the events %+v, want 10 errors with no store failure", events)
		}
		st.hanging = ""
		spend(t, l, "key", 1, true, 4)
	})
}

func TestADegradedDecisionIsSettledWhereItWasMade(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st := newHangingStore("")
		l := newLimiter(t, ratelimit.Config{Store: st}, ratelimit.PerDay(10))
		spend(t, l, "key", 6, true, 4)
		st.hanging = "k"
		d, _ := l.AllowN(t.Context(), "key", 10)
		st.hanging = ""
		if err := l.Settle(t.Context(), &d, 3); err != nil {
			t.Fatal(err)
		}
		spend(t, l, "key", 0, true, 4)
		st.hanging = "k"
		if d, _ := l.Peek(t.Context(), "key"); !d.Degraded || d.Remaining != 7 {
			t.Errorf("got %v, want 7 remaining on this replica", d)
		}
	})
}

func TestASpentKeyStaysSpentInAnOutageUnlessItWasRefundedOrReset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st := newHangingStore("")
		l := newLimiter(t, ratelimit.Config{Store: st}, ratelimit.PerSecond(100), ratelimit.PerDay(2))
		spend(t, l, "k spent", 2, true, 0)
		spend(t, l, "k reset", 2, true, 0)
		d := spend(t, l, "k refunded", 2, true, 0)
		if err := errors.Join(l.Reset(t.Context(), "k reset"), l.Settle(t.Context(), &d, 1)); err != nil {
			t.Fatal(err)
		}
		st.hanging = "k"
		for key, want := range map[string]bool{"k spent": false, "k reset": true, "k refunded": true} {
			if d, _ := l.Allow(t.Context(), key); !d.Degraded || d.Allowed != want {
				t.Errorf("%q: got %v, want Allowed %t", key, d, want)
			}
		}
	})
}

// admitted counts how many of n requests pass, each of which must be degraded or not.
func admitted(t *testing.T, l *ratelimit.Limiter, key string, n int, degraded bool) (passed int) {
	t.Helper()
	for range n {
		d, err := l.Allow(t.Context(), key)
		if err != nil || d.Degraded != degraded {
			t.Fatalf("got %v, %v; want Degraded %t", d, err, degraded)
		}
		if d.Allowed {
			passed++
		}
		time.Sleep(100 * time.Millisecond)
	}
	return passed
}

func TestAnOutageSharesOutOnlyWhatIsLeftOfAQuota(t *testing.T) {
	for _, c := range []struct {
		limits                string
		replicas, spent, want int
	}{
		{"1000/month", 1, 990, 10},
		{"1000/month", 4, 990, 3},
		{"1000/month", 2, 800, 100},
		{"1000/month", 1, 10, 1000}, // too little to remember
		{"10/s; 1000/month day=15 zone=Asia/Tokyo", 1, 900, 100},
		{"10/s; 500/day fixed_window; 400/month lockout=1m", 1, 380, 20},
		{"100/day fixed_window per_request", 1, 60, 40},
	} {
		synctest.Test(t, func(t *testing.T) {
			st := newLink(c.replicas)
			l := named(t, "api", st, c.limits)
			admitted(t, l, "k", c.spent, false)
			st.fail(failing(store.ErrNotApplied))
			if got := admitted(t, l, "k", 1100, true); got != c.want {
				t.Errorf("%+v: the outage admitted %d", c, got)
			}
		})
	}
}

func TestWhatAnOutageKnowsOfAQuotaFollowsTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st, count := newLink(1), int64(100)
		cfg := ratelimit.Config{Name: "api", Store: st, LimitsFor: func(_ context.Context, key string) ([]ratelimit.Limit, error) {
			if key == "upgraded" {
				return []ratelimit.Limit{ratelimit.PerMonth(count)}, nil
			}
			return []ratelimit.Limit{ratelimit.PerMonth(100)}, nil
		}}
		l, other := build(t, cfg), build(t, cfg)
		spend(t, l, "last month", 100, true, 0)
		time.Sleep(31 * 24 * time.Hour)
		spend(t, l, "upgraded", 90, true, 10)
		spend(t, l, "reset", 90, true, 10)
		spend(t, l, "reset elsewhere", 100, true, 0)
		less, more := spend(t, l, "cost less", 90, true, 10), spend(t, l, "cost more", 50, true, 50)
		if err := errors.Join(l.Reset(t.Context(), "reset"), other.Reset(t.Context(), "reset elsewhere"),
			l.Settle(t.Context(), &less, 40), l.Settle(t.Context(), &more, 80)); err != nil {
			t.Fatal(err)
		}
		spend(t, l, "reset elsewhere", 1, true, 99)
		count, st.replicas = 150, 2
		st.fail(failing(store.ErrNotApplied))
		for key, want := range map[string]int{"last month": 50, "upgraded": 30, "reset": 50, "reset elsewhere": 50, "cost less": 30, "cost more": 10} {
			if got := admitted(t, l, key, 100, true); got != want {
				t.Errorf("%s: the outage admitted %d, want %d", key, got, want)
			}
		}
	})
}

func TestRememberingAQuotaAllocatesNothing(t *testing.T) {
	st := newHangingStore("")
	count := func(limit string) float64 {
		l := named(t, limit, st, limit)
		spend(t, l, "k", 500, true, 500)
		return testing.AllocsPerRun(400, func() { _, _ = l.Allow(t.Context(), "k") })
	}
	if month, bucket := count("1000/month"), count("1000/30d"); month > bucket {
		t.Errorf("a decision under a month makes %v allocations, and under a bucket %v", month, bucket)
	}
}
