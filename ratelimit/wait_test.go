package ratelimit_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
)

type waitResult struct {
	d     ratelimit.Decision
	err   error
	after time.Duration
}

// startWait returns once the waiter has passed, failed or blocked. A timeout of 0 means none.
func startWait(ctx context.Context, l *ratelimit.Limiter, cost int64, timeout time.Duration) func() waitResult {
	done, start := make(chan waitResult, 1), time.Now()
	go func() {
		if timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, timeout)
			defer cancel()
		}
		d, err := l.WaitN(ctx, "key", cost)
		done <- waitResult{d, err, time.Since(start)}
	}()
	synctest.Wait()
	return sync.OnceValue(func() waitResult { return <-done })
}

func (r waitResult) expect(t *testing.T, err error, after time.Duration) ratelimit.Decision {
	t.Helper()
	if !errors.Is(r.err, err) || r.d.Allowed != (err == nil) || r.after != after {
		t.Errorf("got %v, %v after %v; want %v after %v", r.d, r.err, r.after, err, after)
	}
	return r.d
}

func TestWaitWithABurstOfOneIsTheLeakyBucket(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, st store.Limiter) {
		l := newLimiter(t, ratelimit.Config{Store: st}, ratelimit.Limit{Count: 10, Period: time.Second, Burst: 1})
		var waiters []func() waitResult
		for range 8 {
			waiters = append(waiters, startWait(t.Context(), l, 1, 0))
		}
		for i, w := range waiters {
			w().expect(t, nil, time.Duration(i)*100*time.Millisecond)
		}
	})
}

func TestASmallCostDoesNotOvertakeALargeOne(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, st store.Limiter) {
		l := newLimiter(t, ratelimit.Config{Store: st}, ratelimit.PerSecond(10))
		spend(t, l, "key", 5, true, 5)
		large, small := startWait(t.Context(), l, 10, 0), startWait(t.Context(), l, 1, 0)
		large().expect(t, nil, 500*time.Millisecond)
		small().expect(t, nil, 600*time.Millisecond)
	})
}

func TestWaitFailsAtOnceIfItsDeadlineCannotBeMet(t *testing.T) {
	for _, algorithm := range []ratelimit.Algorithm{ratelimit.TokenBucket, ratelimit.FixedWindow, ratelimit.SlidingLog, ratelimit.SlidingWindow} {
		gap := time.Second
		if algorithm == ratelimit.SlidingWindow {
			gap *= 2
		}
		inVirtualTime(t, func(t *testing.T, st store.Limiter) {
			l := newLimiter(t, ratelimit.Config{Store: st}, ratelimit.Limit{Count: 1, Period: time.Second, Algorithm: algorithm})
			spend(t, l, "key", 1, true, 0)
			if d := startWait(t.Context(), l, 1, gap-1)().expect(t, ratelimit.ErrDeadline, 0); d.RetryAfter != gap {
				t.Errorf("%v: alone, got %v; want a wait of %v", algorithm, d, gap)
			}
			startWait(t.Context(), l, 1, 0)
			startWait(t.Context(), l, 1, 0)
			d := startWait(t.Context(), l, 1, 2900*time.Millisecond)().expect(t, context.DeadlineExceeded, 0)
			if d.RetryAfter < 3*time.Second || d.RetryAfter > 3*gap+time.Millisecond {
				t.Errorf("%v: behind two others, got %v; want a wait of about %v", algorithm, d, 3*gap)
			}
			startWait(t.Context(), l, 1, 3*gap+time.Millisecond)().expect(t, nil, 3*gap)
		})
	}
}

func TestACancelledWaiterCostsNothing(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, st store.Limiter) {
		l := newLimiter(t, ratelimit.Config{Store: st}, ratelimit.PerSecond(1))
		spend(t, l, "key", 1, true, 0)
		ctx, cancel := context.WithCancel(t.Context())
		head, middle, last := startWait(ctx, l, 1, 0), startWait(ctx, l, 1, 0), startWait(t.Context(), l, 1, 0)
		time.Sleep(time.Millisecond)
		cancel()
		head().expect(t, context.Canceled, time.Millisecond)
		middle().expect(t, context.Canceled, time.Millisecond)
		last().expect(t, nil, time.Second)
		time.Sleep(time.Second)
		startWait(ctx, l, 1, 0)().expect(t, context.Canceled, 0)
		spend(t, l, "key", 1, true, 0)
	})
}

func TestWaitHasABoundedQueueAndTellsTheHooksOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			mu       sync.Mutex
			outcomes []ratelimit.Outcome
		)
		l := newLimiter(t, ratelimit.Config{MaxWaiters: 2, Hooks: []ratelimit.Hook{func(_ context.Context, e ratelimit.Event) {
			mu.Lock()
			defer mu.Unlock()
			outcomes = append(outcomes, e.Outcome)
		}}}, ratelimit.PerSecond(1))
		spend(t, l, "key", 1, true, 0)
		startWait(t.Context(), l, 1, 0)
		second := startWait(t.Context(), l, 1, 0)
		if d := startWait(t.Context(), l, 1, 0)().expect(t, ratelimit.ErrQueueFull, 0); d.RetryAfter < 3*time.Second {
			t.Errorf("got %v, want a wait that allows for the queue", d)
		}
		second().expect(t, nil, 2*time.Second)
		synctest.Wait()
		slices.Sort(outcomes)
		if want := []ratelimit.Outcome{"allowed", "allowed", "allowed", "delayed", "delayed", "refused"}; !slices.Equal(outcomes, want) {
			t.Errorf("got %v, want %v", outcomes, want)
		}
	})
}

func TestWaitRefusesACountOfZeroAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		startWait(t.Context(), newLimiter(t, ratelimit.Config{}, ratelimit.PerSecond(0)), 1, 0)().expect(t, ratelimit.ErrCostTooHigh, 0)
	})
}

func TestAnUpgradeReachesNewcomersAndThoseWhoWait(t *testing.T) {
	for _, upgrade := range []string{"unlimited", "100/hour", "5/s"} {
		for _, newcomer := range []bool{true, false} {
			inVirtualTime(t, func(t *testing.T, st store.Limiter) {
				var plan atomic.Value
				plan.Store("1/hour fixed_window")
				l := newLimiter(t, ratelimit.Config{Store: st, LimitsFor: func(context.Context, string) ([]ratelimit.Limit, error) {
					return ratelimit.ParseLimits(plan.Load().(string))
				}})
				spend(t, l, "key", 1, true, 0)
				first, second := startWait(t.Context(), l, 1, 0), startWait(t.Context(), l, 1, 0)
				if plan.Store(upgrade); newcomer {
					startWait(t.Context(), l, 1, time.Minute)().expect(t, nil, 0)
				}
				if a, b := first(), second(); a.err != nil || b.err != nil || max(a.after, b.after) > time.Second {
					t.Errorf("under %s, the waiters got %+v and %+v; want both to pass within a second", upgrade, a, b)
				}
			})
		}
	}
}
