package ratelimit_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
)

var outagePolicies = []ratelimit.Outage{ratelimit.OutageLocal, ratelimit.OutageAllow, ratelimit.OutageRefuse}

func logTo(b *bytes.Buffer) *slog.Logger { return slog.New(slog.NewTextHandler(b, nil)) }

func TestABusyStoreIsNeverGuessedFor(t *testing.T) {
	for _, policy := range outagePolicies {
		synctest.Test(t, func(t *testing.T) {
			var log bytes.Buffer
			st, told := newLink(1), 0
			l := newLimiter(t, ratelimit.Config{Store: st, OnOutage: policy, Logger: logTo(&log), Hooks: []ratelimit.Hook{func(_ context.Context, e ratelimit.Event) {
				if errors.Is(e.StoreErr, store.ErrBusy) {
					told++
				}
			}}}, ratelimit.PerDay(5))
			c := capWith(t, ratelimit.CapConfig{Store: st, Max: 5, OnOutage: policy})
			st.fail(failing(fmt.Errorf("%w: %w", store.ErrBusy, store.ErrNotApplied)))
			for range 20 {
				d, err := l.Allow(t.Context(), "key")
				if slot := wantSlot(t, c, "key", false, false); err != nil || d.Allowed || d.Degraded || !d.Unavailable() || !slot.Unavailable() {
					t.Fatalf("%v: got %v, %v and %+v; want both refused as unavailable", policy, d, err, slot)
				}
			}
			st.fail(nil)
			spend(t, l, "key", 1, true, 4) // no call is skipped
			wantSlot(t, c, "key", true, false)
			if told != 20 || st.owed != 0 || strings.Count(log.String(), "\n") != 1 || !strings.Contains(log.String(), "too busy") {
				t.Errorf("%v: the hook heard %d of 20, %d is owed, and the log is:\n%s", policy, told, st.owed, &log)
			}
		})
	}
}

func TestAStoreThatComesBackBusyIsNoLongerGuessedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st := newLink(1)
		l := newLimiter(t, ratelimit.Config{Store: st, OnOutage: ratelimit.OutageAllow}, ratelimit.PerDay(5))
		st.fail(frozen)
		for range 5 {
			_, _ = l.Allow(t.Context(), "key")
		}
		st.fail(failing(store.ErrBusy))
		time.Sleep(250 * time.Millisecond)
		for range 5 {
			if d, err := l.Allow(t.Context(), "key"); err != nil || d.Degraded || !d.Unavailable() {
				t.Fatalf("got %v, %v; want a refusal that is no guess", d, err)
			}
		}
	})
}

func TestAWaiterOutwaitsABusyStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st := newLink(1)
		l, c := newLimiter(t, ratelimit.Config{Store: st}, ratelimit.PerDay(5)), capWith(t, ratelimit.CapConfig{Store: st, Max: 1})
		busyFor := func(d time.Duration) {
			st.fail(failing(store.ErrBusy))
			time.AfterFunc(d, func() { st.fail(nil) })
		}
		busyFor(3 * time.Second)
		if d, err := l.Wait(t.Context(), "key"); err != nil || d.Degraded || d.Remaining != 4 {
			t.Errorf("got %v, %v; want the store's admission", d, err)
		}
		busyFor(3 * time.Second)
		if slot, err := c.Wait(t.Context(), "key"); err != nil || slot.Degraded {
			t.Errorf("got %+v, %v; want the store's slot", slot, err)
		}
	})
}

func TestAnUnreadableKeyIsNoOutageForTheOthers(t *testing.T) {
	for _, policy := range outagePolicies {
		synctest.Test(t, func(t *testing.T) {
			var log bytes.Buffer
			st := newLink(1)
			l := newLimiter(t, ratelimit.Config{Store: st, OnOutage: policy, Logger: logTo(&log)}, ratelimit.PerDay(50))
			c := capWith(t, ratelimit.CapConfig{Store: st, Max: 50, OnOutage: policy})
			st.fail(func(_ context.Context, key string, _ bool) error {
				return map[string]error{"damaged": store.ErrUnreadable}[key]
			})
			for i := range int64(3) {
				for range 5 {
					if d, err := l.Allow(t.Context(), "damaged"); err != nil || !d.Degraded {
						t.Fatalf("%v: the damaged key got %v, %v", policy, d, err)
					}
					wantSlot(t, c, "damaged", policy != ratelimit.OutageRefuse, true)
				}
				spend(t, l, "other", 1, true, 49-i)
				wantSlot(t, c, "other", true, false)
			}
			ds, err := ratelimit.AllowAll(t.Context(), ratelimit.Charge{Limiter: l, Key: "damaged"}, ratelimit.Charge{Limiter: l, Key: "other"})
			if err != nil || !ds[0].Degraded || ds[1].Degraded || strings.Count(log.String(), "\n") != 1 || strings.Contains(log.String(), "damaged") {
				t.Errorf("%v: AllowAll = %v, %v; want only the first degraded, and one line with no key in:\n%s", policy, ds, err, &log)
			}
		})
	}
}

func TestResetMendsAKeyThatRedisCannotRead(t *testing.T) {
	client := redistest.Start(t).Client(t)
	l := named(t, "api", overRedis(t, client), "5/day")
	spend(t, l, "damaged", 1, true, 4)
	key := client.Keys(t.Context(), "weir:v1:l:*").Val()[0]
	for _, damage := range [][]any{{"set", key, "junk"}, {"rpush", key, "of another type"}} {
		noError(t, errors.Join(client.Del(t.Context(), key).Err(), client.Do(t.Context(), damage...).Err()))
		for range 5 {
			if d, err := l.Allow(t.Context(), "damaged"); err != nil || !d.Degraded {
				t.Fatalf("after %v, got %v, %v; want a degraded decision", damage, d, err)
			}
		}
		spend(t, l, fmt.Sprint(damage[0]), 1, true, 4)
		noError(t, l.Reset(t.Context(), "damaged"))
		spend(t, l, "damaged", 1, true, 4)
	}
}

func TestCallersWithShortDeadlinesReachTheOutagePolicyAndLeaveIt(t *testing.T) {
	for _, deadline := range []time.Duration{time.Millisecond, 30 * time.Millisecond, 199 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			st := newLink(1)
			l := newLimiter(t, ratelimit.Config{Store: st, OnOutage: ratelimit.OutageAllow}, ratelimit.PerSecond(1000))
			ask := func() (ratelimit.Decision, error) {
				time.Sleep(5 * time.Millisecond)
				ctx, cancel := context.WithTimeout(t.Context(), deadline)
				defer cancel()
				return l.Allow(ctx, "key")
			}
			st.fail(frozen)
			for start := time.Now(); time.Since(start) < 5*time.Second; {
				asked := time.Since(start)
				if d, err := ask(); asked > 500*time.Millisecond && (err != nil || !d.Degraded || !d.Allowed) {
					t.Fatalf("with a deadline of %v, got %v, %v at %v into the outage", deadline, d, err, asked)
				}
			}
			st.fail(nil)
			for start := time.Now(); time.Since(start) < time.Second; {
				asked := time.Since(start)
				if d, err := ask(); err != nil || asked > 500*time.Millisecond && d.Degraded {
					t.Fatalf("with a deadline of %v, got %v, %v at %v after the outage", deadline, d, err, asked)
				}
			}
		})
	}
}

// A client can choose its deadline, and hang up.
func TestImpatientCallersCannotMakeAnOutageOfAHealthyStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		st := newLink(1)
		l := newLimiter(t, ratelimit.Config{Store: st, OnOutage: ratelimit.OutageAllow, Logger: logTo(&log)}, ratelimit.PerDay(5))
		st.fail(slowBy(50 * time.Millisecond))
		for range 500 {
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
			if d, err := l.Allow(ctx, "key"); d.Allowed || d.Degraded || err == nil {
				t.Fatalf("got %v, %v; want the context's error", d, err)
			}
			cancel()
		}
		time.Sleep(time.Second)
		if spend(t, l, "key", 1, true, 4); log.Len() > 0 {
			t.Errorf("the log says:\n%s", &log)
		}
	})
}

func TestTheLogSaysRecoveredOnlyOnceTheStoreTakesWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		st := newLink(1)
		l := newLimiter(t, ratelimit.Config{Store: st, Logger: logTo(&log)}, ratelimit.PerDay(5))
		c := capWith(t, ratelimit.CapConfig{Store: st, Max: 1, Logger: logTo(&log)})
		spend(t, l, "spent", 5, true, 0)
		st.fail(func(_ context.Context, _ string, writes bool) error {
			return map[bool]error{true: errors.New("read-only")}[writes]
		})
		traffic := func() {
			for i := range 40 { // reads, refusals and releases all succeed
				key := fmt.Sprint(i)
				for range i % 5 {
					_, _ = l.Allow(t.Context(), key)
					slot, _ := c.Acquire(t.Context(), key)
					slot.Release()
				}
				time.Sleep(time.Duration(i%4) * 500 * time.Millisecond)
				_, _ = l.Allow(t.Context(), "spent")
				_, _ = l.Peek(t.Context(), key)
				_, _ = l.Usage(t.Context(), key)
			}
		}
		lines := func(text string) int { synctest.Wait(); return strings.Count(log.String(), text) }
		if traffic(); lines("failing") != 2 || lines("recovered") != 0 {
			t.Errorf("want one failure each of the limiter and the cap, and no recovery:\n%s", &log)
		}
		st.fail(nil)
		if traffic(); lines("failing") != 2 || lines("recovered") != 2 {
			t.Errorf("want one recovery of each:\n%s", &log)
		}
	})
}

func TestRetryAfterInAnOutageStaysWithinThePeriod(t *testing.T) {
	for _, limit := range []string{"5/min", "5/min burst 200", "5/min fixed_window", "5/min sliding_window", "5/min sliding_log", "5/min sliding_log lockout=15m"} {
		for _, replicas := range []int{2, 50} {
			for _, cost := range []int64{1, 5} {
				synctest.Test(t, func(t *testing.T) {
					st, refused := newLink(replicas), 0
					l := named(t, "api", st, limit)
					st.fail(failing(store.ErrNotApplied))
					for range 150 {
						d, err := l.AllowN(t.Context(), "key", cost)
						if !d.Allowed {
							refused++
						}
						if err != nil || d.RetryAfter > time.Minute || d.Allowed != (d.RetryAfter == 0) {
							t.Fatalf("%s over %d replicas, at a cost of %d: got %v, %v", limit, replicas, cost, d, err)
						}
						time.Sleep(time.Second)
					}
					if refused == 0 {
						t.Errorf("%s over %d replicas refused nothing", limit, replicas)
					}
				})
			}
		}
	}
}

func TestARefundedKeyIsNotSpentInAnOutage(t *testing.T) {
	for _, algorithm := range []string{"token_bucket", "fixed_window", "sliding_window", "sliding_log"} {
		for _, replicas := range []int{1, 2, 50} {
			synctest.Test(t, func(t *testing.T) {
				st := newLink(replicas)
				l := named(t, "login", st, "5/15m "+algorithm)
				var parallel [5]ratelimit.Decision
				for i := range parallel {
					parallel[i] = spend(t, l, "key", 1, true, int64(4-i))
					time.Sleep(time.Second)
				}
				for i := range parallel {
					noError(t, l.Settle(t.Context(), &parallel[i], 0))
				}
				st.fail(failing(store.ErrNotApplied))
				if d, err := l.Allow(t.Context(), "key"); err != nil || !d.Allowed || d.Remaining != int64(4/replicas) {
					t.Errorf("%s over %d replicas: got %v, %v; want its whole share", algorithm, replicas, d, err)
				}
			})
		}
	}
}

func TestAWorkerThatPassesSeveralLimitersKeepsMovingWhileTheStoreIsFrozen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st, jobs := newLink(1), 0
		c := capWith(t, ratelimit.CapConfig{Store: st, Max: 1})
		var limiters []*ratelimit.Limiter
		for i := range 3 {
			limiters = append(limiters, build(t, ratelimit.Config{Name: fmt.Sprint(i), Store: st, Limits: parse(t, "1000/s")}))
		}
		st.fail(frozen)
		for start := time.Now(); time.Since(start) < 20*time.Second; jobs++ {
			for _, l := range limiters {
				_, _ = l.Allow(t.Context(), "key")
			}
			wantSlot(t, c, "key", true, true).Release()
			time.Sleep(time.Millisecond)
		}
		if jobs < 4000 {
			t.Errorf("%d jobs of 1ms were done in 20s, want a fifth of the time spent on them", jobs)
		}
		st.fail(nil)
		time.Sleep(2 * time.Second)
	})
}

func TestAStoreThatNeedsItsWholeTimeoutIsFoundAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st := newLink(1)
		l := newLimiter(t, ratelimit.Config{Store: st}, ratelimit.PerSecond(1000))
		st.fail(frozen)
		for range 5 {
			_, _ = l.Allow(t.Context(), "key")
		}
		st.fail(slowBy(190 * time.Millisecond))
		for start := time.Now(); time.Since(start) < 3*time.Second; time.Sleep(time.Millisecond) {
			_, _ = l.Allow(t.Context(), "key")
		}
		spend(t, l, "other", 1, true, 999)
	})
}

func TestAFrozenStoreCostsADecisionAtMostHalfASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st := newLink(1)
		fresh := func(limits string) *ratelimit.Limiter {
			return build(t, ratelimit.Config{Name: "api", Store: st, Limits: parse(t, limits)})
		}
		st.fail(frozen)
		for name, call := range map[string]func() bool{
			"Allow": func() bool { d, _ := fresh("5/day").Allow(t.Context(), "a"); return d.Allowed && d.Degraded },
			"Wait":  func() bool { d, _ := fresh("5/day lockout=1h").Wait(t.Context(), "b"); return d.Allowed && d.Degraded },
			"AllowAll": func() bool {
				ds, _ := ratelimit.AllowAll(t.Context(),
					ratelimit.Charge{Limiter: fresh("unlimited"), Key: "c"}, ratelimit.Charge{Limiter: fresh("unlimited"), Key: "d"},
					ratelimit.Charge{Limiter: fresh("5/day"), Key: "e"}, ratelimit.Charge{Limiter: fresh("5/day"), Key: "f"})
				return ds[3].Allowed && ds[3].Degraded
			},
			"Acquire": func() bool {
				slot, _ := capWith(t, ratelimit.CapConfig{Store: st, Max: 1}).Acquire(t.Context(), "g")
				return slot.Allowed && slot.Degraded
			},
		} {
			if start := time.Now(); !call() || time.Since(start) > 500*time.Millisecond {
				t.Errorf("%s took %v, want a degraded admission within 500ms", name, time.Since(start))
			}
		}
	})
}
