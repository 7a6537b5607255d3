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
