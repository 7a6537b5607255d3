package ratelimit_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

// inVirtualTime runs test on a memory store and on miniredis, from a UTC midnight.
func inVirtualTime(t *testing.T, test func(*testing.T, store.Limiter)) {
	t.Run("memory", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(t, memstore.New(memstore.Config{})) })
	})
	t.Run("miniredis", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			_, client := redistest.Virtual(t)
			test(t, overRedis(t, client))
		})
	})
}

func newLimiter(t *testing.T, cfg ratelimit.Config, limits ...ratelimit.Limit) *ratelimit.Limiter {
	t.Helper()
	cfg.Name, cfg.Limits = "api", limits
	return build(t, cfg)
}

// spend makes a decision that must be the store's own, and have this outcome.
func spend(t *testing.T, l *ratelimit.Limiter, key string, cost int64, allowed bool, remaining int64) ratelimit.Decision {
	t.Helper()
	d, err := l.AllowN(t.Context(), key, cost)
	if err != nil || d.Degraded || d.Allowed != allowed || d.Remaining != remaining {
		t.Fatalf("AllowN(%q, %d) = %v, %v; want Allowed %t with %d remaining", key, cost, d, err, allowed, remaining)
	}
	return d
}

// fixedOnly is a back end that claims no feature but the fixed window.
type fixedOnly struct{ store.Limiter }

func (fixedOnly) LimitFeatures() store.LimitFeatures {
	return store.LimitFeatures{Algorithms: []store.Algorithm{store.FixedWindow}}
}

func fixedWindow(count int64, period time.Duration) ratelimit.Limit {
	return ratelimit.Limit{Count: count, Period: period, Algorithm: ratelimit.FixedWindow}
}

func TestNewNamesTheFieldAndTheMend(t *testing.T) {
	one, memory := []ratelimit.Limit{ratelimit.PerSecond(1)}, memstore.New(memstore.Config{})
	list := func(limits ...ratelimit.Limit) ratelimit.Config { return ratelimit.Config{Limits: limits} }
	altered := ratelimit.Unlimited()
	altered.Count = 5
	for want, cfg := range map[string]ratelimit.Config{
		"Config.Limits is empty":    {},
		"both set":                  {Limits: one, LimitsFor: func(context.Context, string) ([]ratelimit.Limit, error) { return one, nil }},
		"Config.Name is required":   {Limits: one, Store: memory},
		"Config.Store holds a nil":  {Limits: one, Name: "a", Store: (*memstore.Store)(nil)},
		"Config.Timeout":            {Limits: one, Timeout: -1},
		"Config.OnOutage":           {Limits: one, OnOutage: 9},
		"Config.MaxWaiters":         {Limits: one, MaxWaiters: -1},
		"Config.Hooks":              {Limits: one, Hooks: []ratelimit.Hook{nil}},
		"has no token_bucket":       {Limits: one, Name: "a", Store: fixedOnly{memory}},
		"only one limit":            {Limits: []ratelimit.Limit{fixedWindow(1, time.Hour), fixedWindow(2, time.Hour)}, Name: "a", Store: fixedOnly{memory}},
		"the period is zero":        list(ratelimit.Limit{}),
		"use Unlimited":             list(ratelimit.PerSecond(-1)),
		"the largest allowed":       list(ratelimit.PerSecond(math.MaxInt64)),
		"to 10 years":               list(ratelimit.Limit{Count: 1, Period: math.MaxInt64}),
		"a sliding log holds":       list(ratelimit.Limit{Count: 1e6, Period: time.Hour, Algorithm: ratelimit.SlidingLog}),
		"algorithm 7":               list(ratelimit.Limit{Count: 1, Period: time.Hour, Algorithm: 7}),
		"has other values set":      list(altered),
		"has the same name":         list(ratelimit.Limit{Count: 1, Period: time.Hour, Name: "a"}, ratelimit.Limit{Count: 2, Period: time.Hour, Name: "a"}),
		"at most 16 limits, not 17": list(slices.Repeat(one, 17)...),
	} {
		if _, err := ratelimit.New(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestFeaturesThatAStoreLacksAreErrors(t *testing.T) {
	l := newLimiter(t, ratelimit.Config{Store: fixedOnly{memstore.New(memstore.Config{})}}, fixedWindow(5, time.Hour))
	d := spend(t, l, "key", 1, true, 4)
	_, peekErr := l.Peek(t.Context(), "key")
	for _, err := range []error{peekErr, l.Settle(t.Context(), &d, 2), l.Reset(t.Context(), "key")} {
		if !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("got %v, want ErrUnsupported", err)
		}
	}
}

func TestRequestsAndTokensAreOneDecision(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, st store.Limiter) {
		requests := ratelimit.Limit{Name: "requests", Count: 3, Period: time.Minute, PerRequest: true}
		tokens := ratelimit.Limit{Name: "tokens", Count: 600, Period: time.Minute}
		l := newLimiter(t, ratelimit.Config{Store: st}, requests, ratelimit.Unlimited(), tokens, tokens)
		d := spend(t, l, "key", 500, true, 2)
		if limit, _ := d.Limit(); limit != requests || !d.ResetAt().Equal(time.Now().Add(20*time.Second)) {
			t.Errorf("got %v until %v, want the limit on requests for 20s", limit, d.ResetAt())
		}
		if got := slices.Collect(d.Limits()); !slices.Equal(got, []ratelimit.Limit{requests, tokens}) {
			t.Errorf("Limits() = %v", got)
		}
		if d = spend(t, l, "key", 200, false, 100); d.RetryAfter != 10*time.Second {
			t.Errorf("got %v, want to wait 10s for 100 tokens", d)
		}
		if limit, _ := spend(t, l, "key", 100, true, 0).Limit(); limit != tokens {
			t.Errorf("got %v, want the limit on tokens", limit)
		}
	})
}

func TestLimitsForGivesEachKeyItsPlanAndNeverAdmitsOnAnError(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, st store.Limiter) {
		errLookup := errors.New("the database is down")
		plans := map[string][]ratelimit.Limit{
			"free": {ratelimit.PerDay(2)}, "odd": {{Count: 7, Period: time.Second / 3}}, "staff": {ratelimit.Unlimited()},
			"banned": {ratelimit.PerDay(9), {Count: 0, Period: time.Hour, Burst: 5}}, "empty": {}, "invalid": {{Count: 5}},
		}
		l := newLimiter(t, ratelimit.Config{Store: st, LimitsFor: func(_ context.Context, key string) ([]ratelimit.Limit, error) {
			if limits, ok := plans[key]; ok {
				return limits, nil
			}
			return plans["staff"], errLookup
		}})
		spend(t, l, "free", 2, true, 0)
		spend(t, l, "odd", 1, true, 6)
		if _, counted := spend(t, l, "staff", 1e18, true, math.MaxInt64).Limit(); counted {
			t.Error("an unlimited decision names a limit")
		}
		if d := spend(t, l, "banned", 0, false, 0); d.RetryAfter != 0 {
			t.Errorf("a count of 0 gave %v, want no wait", d)
		}
		for _, key := range []string{"empty", "invalid", "unknown"} {
			if d, err := l.Allow(t.Context(), key); d.Allowed || !errors.Is(err, ratelimit.ErrNoLimits) || errors.Is(err, errLookup) != (key == "unknown") {
				t.Errorf("key %q: got %v, %v; want ErrNoLimits", key, d, err)
			}
		}
		plans["free"][0].Count = 5 // the same slice, changed in place
		spend(t, l, "free", 1, true, 2)
		plans["free"][0].Count = 2
		spend(t, l, "free", 1, false, 0)
	})
}

func TestCostsThatCanNeverPassAreErrors(t *testing.T) {
	l := newLimiter(t, ratelimit.Config{}, ratelimit.PerDay(100), ratelimit.Limit{Count: 50, Period: time.Hour, Burst: 10})
	for _, decide := range []func(context.Context, string, int64) (ratelimit.Decision, error){l.AllowN, l.WaitN} {
		d, err := decide(t.Context(), "key", 11)
		if limit, _ := d.Limit(); !errors.Is(err, ratelimit.ErrCostTooHigh) || d.Allowed || d.RetryAfter != 0 || limit.Burst != 10 {
			t.Errorf("got %v at %v, %v; want ErrCostTooHigh at the burst of 10", d, limit, err)
		}
		if d, err := decide(t.Context(), "key", -1); !errors.Is(err, ratelimit.ErrNegativeCost) || d.Allowed {
			t.Errorf("got %v, %v; want ErrNegativeCost", d, err)
		}
	}
	spend(t, l, "key", 10, true, 0)
}

func TestPeekResetAndSettle(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, st store.Limiter) {
		l := newLimiter(t, ratelimit.Config{Store: st}, ratelimit.PerMinute(60))
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		settle := func(d *ratelimit.Decision, cost, remaining int64) {
			t.Helper()
			if err := l.Settle(cancelled, d, cost); err != nil {
				t.Fatal(err)
			}
			if d, err := l.Peek(t.Context(), "key"); err != nil || d.Remaining != remaining || d.Allowed != (remaining > 0) {
				t.Fatalf("after settling at %d, Peek = %v, %v; want %d remaining", cost, d, err, remaining)
			}
		}
		spend(t, l, "key", 20, true, 40)
		d := spend(t, l, "key", 30, true, 10)
		settle(&d, 25, 15)
		settle(&d, 25, 15)
		refused := spend(t, l, "key", 30, false, 15)
		settle(&refused, 0, 15)
		peeked, _ := l.Peek(t.Context(), "key")
		settle(&peeked, 0, 15)
		settle(&d, 100, 0)
		if d := spend(t, l, "key", 1, false, 0); d.RetryAfter != 61*time.Second {
			t.Errorf("with a debt of 60, got %v; want to wait 61s", d)
		}
		if other := newLimiter(t, ratelimit.Config{}, ratelimit.PerMinute(60)); other.Settle(t.Context(), &d, 0) == nil || l.Settle(t.Context(), &d, -1) == nil {
			t.Error("another limiter's decision, or a negative cost, was settled")
		}
		if err := l.Reset(t.Context(), "key"); err != nil {
			t.Fatal(err)
		}
		spend(t, l, "key", 60, true, 0)
	})
}

func TestADecisionNeverPrintsItsKey(t *testing.T) {
	d := spend(t, newLimiter(t, ratelimit.Config{}, ratelimit.PerDay(1)), "sk-secret", 1, true, 0)
	if text := fmt.Sprintf("%v %+v %#v %v", d, d, d, &d); strings.Contains(text, "secret") {
		t.Errorf("got %s", text)
	}
}

func TestADecisionInMemoryAllocatesNothing(t *testing.T) {
	limits := []ratelimit.Limit{ratelimit.PerDay(1e6), fixedWindow(50, 24*time.Hour)}
	for name, l := range map[string]*ratelimit.Limiter{
		"one limit":  newLimiter(t, ratelimit.Config{}, limits[0]),
		"two limits": newLimiter(t, ratelimit.Config{}, limits...),
		"a hook":     newLimiter(t, ratelimit.Config{Hooks: []ratelimit.Hook{func(context.Context, ratelimit.Event) {}}}, limits[0]),
		"LimitsFor":  newLimiter(t, ratelimit.Config{LimitsFor: func(context.Context, string) ([]ratelimit.Limit, error) { return limits, nil }}),
	} {
		if n := testing.AllocsPerRun(100, func() { _, _ = l.Allow(context.Background(), "key") }); n != 0 {
			t.Errorf("%s: got %v allocations, want 0", name, n)
		}
	}
}

func TestARefusalNamesALimitThatRefused(t *testing.T) {
	onEveryStore(t, func(t *testing.T, connect func() backEnd) {
		const requests, tokens = "60/day per_request name=requests", "5000/week name=tokens"
		for i, limits := range []string{requests + ";" + tokens, tokens + ";" + requests} {
			var last ratelimit.Event
			l := build(t, ratelimit.Config{Name: fmt.Sprint(i), Store: connect(), Limits: parse(t, limits), Timeout: time.Minute,
				Hooks: []ratelimit.Hook{func(_ context.Context, e ratelimit.Event) { last = e }}})
			spend(t, l, "key", 4500, true, 59)
			if limit, _ := spend(t, l, "key", 900, false, 500).Limit(); limit.Name != "tokens" || last.Limit != limit {
				t.Errorf("%s: the decision blames %v and the event %v", limits, limit, last.Limit)
			}
		}
	})
}

func TestAnInvalidLimitIsATypedError(t *testing.T) {
	bad := []ratelimit.Limit{ratelimit.PerSecond(1), {Count: 5, Period: time.Hour, Burst: -1}}
	_, fromNew := ratelimit.New(ratelimit.Config{Limits: bad})
	_, fromCall := (&ratelimit.Charge{Limiter: named(t, "api", nil, "1/s"), Limits: bad}).Allow(t.Context())
	for _, err := range []error{fromNew, fromCall, ratelimit.CheckLimits(memstore.New(memstore.Config{}), bad)} {
		if e, ok := errors.AsType[*ratelimit.LimitError](err); !ok || e.Limit != bad[1].String() || e.Err.Error() != "the burst is negative" {
			t.Errorf("got %v, want a LimitError with the limit and the cause apart", err)
		}
	}
}

func TestAChargeCanBeTriedUnderOtherLimitsAndSpendNothing(t *testing.T) {
	l := named(t, "api", nil, "1/s")
	c := ratelimit.Charge{Limiter: l, Key: "key", Cost: 6, Limits: parse(t, "10/day")}
	for _, want := range []bool{true, false} {
		for _, decide := range []func(context.Context) (ratelimit.Decision, error){c.Peek, c.Peek, c.Allow} {
			if d, err := decide(t.Context()); err != nil || d.Allowed != want {
				t.Errorf("got %v, %v; want Allowed %t", d, err, want)
			}
		}
	}
	wantUsed(t, l, "key", 0)
}
