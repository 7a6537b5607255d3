package ratelimit_test

import (
	"context"
	"errors"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
)

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestBlockRefusesAKeyOnEveryReplicaUntilItIsLifted(t *testing.T) {
	onEveryStore(t, func(t *testing.T, connect func() backEnd) {
		a, b, upgraded := named(t, "api", connect(), "10/day"), named(t, "api", connect(), "10/day"), named(t, "api", connect(), "99/month;5/s")
		spend(t, a, "key", 4, true, 6)
		noError(t, a.Block(t.Context(), "key", time.Hour))
		noError(t, b.Block(t.Context(), "key", time.Minute)) // it shortens nothing
		for _, l := range []*ratelimit.Limiter{a, b, upgraded, named(t, "api", connect(), "unlimited")} {
			if d := spend(t, l, "key", 0, false, 0); !d.Locked || !d.Blocked || d.RetryAfter < 50*time.Minute || d.RetryAfter > time.Hour {
				t.Errorf("got %v, want a block of an hour", d)
			}
			if usage, err := l.Usage(t.Context(), "key"); err != nil || usage[0].BlockedFor < 50*time.Minute || usage[0].LockedOutFor != 0 {
				t.Errorf("Usage = %+v, %v; want the block and its time left", usage, err)
			}
		}
		together(t, false, ratelimit.Charge{Limiter: b, Key: "other"}, ratelimit.Charge{Limiter: b, Key: "key"})
		spend(t, b, "other", 1, true, 9)
		spend(t, named(t, "another", connect(), "10/day"), "key", 1, true, 9)

		noError(t, b.Unblock(t.Context(), "key"))
		spend(t, a, "key", 1, true, 5)
		noError(t, a.Block(t.Context(), "key", math.MaxInt64))
		spend(t, b, "key", 1, false, 0)
		noError(t, b.Reset(t.Context(), "key"))
		spend(t, a, "key", 1, true, 9)
		if a.Block(t.Context(), "key", 0) == nil || a.Block(t.Context(), "key", -time.Hour) == nil {
			t.Error("a block for no time gave no error")
		}
	})
}

func TestBlockEndsOnTimeAndOutlastsTheKeysState(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, st store.Limiter) {
		l := named(t, "api", st, "10/s")
		spend(t, l, "key", 1, true, 9)
		noError(t, l.Block(t.Context(), "key", time.Minute))
		time.Sleep(time.Minute - time.Second)
		if d := spend(t, l, "key", 1, false, 0); d.RetryAfter != time.Second {
			t.Errorf("got %v, want to wait 1s", d)
		}
		time.Sleep(time.Second)
		spend(t, l, "key", 1, true, 9)
	})
}

func TestABusyUnlimitedKeyAsksTheStoreFourTimesASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st := newLink(1)
		l := named(t, "api", st, "unlimited")
		for range 1000 {
			spend(t, l, "key", 1, true, math.MaxInt64)
			time.Sleep(time.Millisecond)
		}
		if st.calls != 4 {
			t.Errorf("got %d calls, want 4", st.calls)
		}
		noError(t, named(t, "api", st, "unlimited").Block(t.Context(), "key", time.Hour))
		time.Sleep(250 * time.Millisecond)
		spend(t, l, "key", 1, false, 0)
	})
}

func TestLockoutDoublesIsNotLengthenedAndDecays(t *testing.T) {
	onMovableClocks(t, func(t *testing.T, st store.Limiter, set func(time.Time)) {
		l, now := named(t, "login", st, "5/min sliding_log lockout=15m..1h"), time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
		pass := func(d time.Duration) { now = now.Add(d); set(now) }
		offend := func(want time.Duration) {
			t.Helper()
			spend(t, l, "key", 5, true, 0)
			if d, err := l.Peek(t.Context(), "key"); err != nil || d.Locked {
				t.Fatalf("Peek = %v, %v; want no lockout", d, err)
			}
			for _, left := range []time.Duration{want, want / 2} {
				d := spend(t, l, "key", 1, false, 0)
				usage, err := l.Usage(t.Context(), "key")
				if !d.Locked || d.Blocked || d.RetryAfter != left || err != nil || usage[0].LockedOutFor != left {
					t.Fatalf("got %v, %+v, %v; want a lockout with %v left", d, usage, err, left)
				}
				pass(want / 2)
			}
		}
		for _, want := range []time.Duration{15 * time.Minute, 30 * time.Minute, time.Hour, time.Hour} {
			offend(want)
		}
		pass(2 * time.Hour)
		offend(15 * time.Minute)

		spend(t, l, "key", 5, true, 0)
		spend(t, l, "key", 1, false, 0)
		noError(t, l.Reset(t.Context(), "key"))
		offend(15 * time.Minute)
	})
}

func TestWaitingStartsNoLockoutAndUnblockWakesTheWaiter(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, st store.Limiter) {
		l, start := named(t, "api", st, "1/s lockout=1h"), time.Now()
		for range 3 {
			_, err := l.Wait(t.Context(), "key")
			noError(t, err)
		}
		noError(t, l.Block(t.Context(), "key", time.Hour))
		time.AfterFunc(5500*time.Millisecond, func() { _ = l.Unblock(t.Context(), "key") })
		if _, err := l.Wait(t.Context(), "key"); err != nil || time.Since(start) != 7500*time.Millisecond {
			t.Errorf("got %v after %v, want an admission after 7.5s", err, time.Since(start))
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if d, err := l.Wait(ctx, "key"); !errors.Is(err, ratelimit.ErrDeadline) || !d.Locked {
			t.Errorf("got %v, %v; want a lockout for a caller who will not wait", d, err)
		}
	})
}

func TestLocksThatAReplicaHasSeenHoldInAnOutage(t *testing.T) {
	for _, limits := range []string{"5/min sliding_log lockout=15m", "unlimited"} {
		synctest.Test(t, func(t *testing.T) {
			st := newLink(1)
			l, other := named(t, "api", st, limits), named(t, "api", st.Store, "5/min sliding_log lockout=15m")
			noError(t, l.Block(t.Context(), "blocked here", time.Hour))
			for _, key := range []string{"blocked elsewhere", "lifted elsewhere"} {
				noError(t, other.Block(t.Context(), key, time.Hour))
				spend(t, l, key, 1, false, 0)
			}
			noError(t, other.Unblock(t.Context(), "lifted elsewhere"))
			admits(t, l, "lifted elsewhere")
			for range 6 {
				admits(t, l, "locked out")
			}

			time.Sleep(5 * time.Minute)
			st.fail(failing(store.ErrNotApplied))
			if l.Block(t.Context(), "blocked in the outage", time.Hour) == nil {
				t.Error("a block that the store missed gave no error")
			}
			for key, want := range map[string]bool{
				"blocked here": false, "blocked elsewhere": false, "blocked in the outage": false, "lifted elsewhere": true, "locked out": limits == "unlimited",
			} {
				if d, err := l.Allow(t.Context(), key); err != nil || d.Allowed != want || !want && d.RetryAfter < 10*time.Minute {
					t.Errorf("%s, %s: got %v, %v; want Allowed %t", limits, key, d, err, want)
				}
			}
		})
	}
}

func TestAGuesserIsLockedOutDuringAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st, admitted := newLink(1), 0
		l := named(t, "login", st, "5/min sliding_log lockout=15m")
		st.fail(failing(store.ErrNotApplied))
		for range 600 {
			if d, _ := l.Allow(t.Context(), "key"); d.Allowed {
				admitted++
			}
			time.Sleep(time.Second)
		}
		if admitted != 5 {
			t.Errorf("admitted %d guesses in 10 minutes, want 5", admitted)
		}
	})
}
