package ratelimit_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

// capWith returns a Cap that gives its slots back when the test ends.
func capWith(t *testing.T, cfg ratelimit.CapConfig) *ratelimit.Cap {
	t.Helper()
	if cfg.Name = "cap"; cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	c, err := ratelimit.NewCap(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Shutdown(context.Background()) })
	return c
}

func wantSlot(t *testing.T, c *ratelimit.Cap, key string, allowed, degraded bool) ratelimit.Slot {
	t.Helper()
	slot, err := c.Acquire(t.Context(), key)
	if err != nil || slot.Allowed != allowed || slot.Degraded != degraded {
		t.Fatalf("Acquire(%q) = %+v, %v; want Allowed %v and Degraded %v", key, slot, err, allowed, degraded)
	}
	return slot
}

// onSlotStores is inVirtualTime for slots.
func onSlotStores(t *testing.T, test func(*testing.T, store.Slots)) {
	inVirtualTime(t, func(t *testing.T, st store.Limiter) { test(t, st.(store.Slots)) })
}

func TestCapCountsEachKeyAndFreesOnce(t *testing.T) {
	test := func(t *testing.T, s store.Slots) {
		c := capWith(t, ratelimit.CapConfig{Store: s, Max: 2})
		first := wantSlot(t, c, "a", true, false)
		wantSlot(t, c, "a", true, false)
		wantSlot(t, c, "b", true, false)
		refused := wantSlot(t, c, "a", false, false)
		if refused.Release(); refused.RetryAfter != time.Second || refused.Max != 2 || refused.Unavailable() || c.InFlight() != 3 {
			t.Errorf("refusal = %+v with %d in flight, want a wait of 1s, a Max of 2 and 3", refused, c.InFlight())
		}
		first.Release()
		first.Release()
		wantSlot(t, c, "a", true, false)
		wantSlot(t, c, "a", false, false)
	}
	t.Run("no store", func(t *testing.T) { test(t, nil) })
	onSlotStores(t, test)
}

func TestCapPerPlan(t *testing.T) {
	link, broken := &slotLink{Slots: memstore.New(memstore.Config{})}, errors.New("no database")
	c := capWith(t, ratelimit.CapConfig{Store: link, MaxFor: func(_ context.Context, key string) (int, error) {
		return map[string]int{"free": 1, "staff": ratelimit.Uncapped, "negative": -1, "broken": 9}[key], map[string]error{"broken": broken}[key]
	}})
	wantSlot(t, c, "free", true, false)
	for range 100 {
		wantSlot(t, c, "free", false, false)
		wantSlot(t, c, "staff", true, false)
	}
	if slot := wantSlot(t, c, "banned", false, false); slot.RetryAfter != 0 {
		t.Errorf("a cap of 0 names a wait of %v", slot.RetryAfter)
	}
	if got := link.acquires.Load(); got != 1 {
		t.Errorf("the store was asked %d times, want only for the first slot", got)
	}
	for key, cause := range map[string]error{"negative": ratelimit.ErrNoLimits, "broken": broken} {
		if slot, err := c.Acquire(t.Context(), key); slot.Allowed || !errors.Is(err, ratelimit.ErrNoLimits) || !errors.Is(err, cause) {
			t.Errorf("Acquire(%q) = %+v, %v; want ErrNoLimits", key, slot, err)
		}
	}
}

func TestSlotIsRenewedWhileHeldAndComesBackAfterItsReplicaDies(t *testing.T) {
	onSlotStores(t, func(t *testing.T, s store.Slots) {
		link := &slotLink{Slots: s}
		holder, other := capWith(t, ratelimit.CapConfig{Store: link, Max: 1}), capWith(t, ratelimit.CapConfig{Store: s, Max: 1})
		ctx, cancel := context.WithCancel(t.Context())
		if slot, err := holder.Acquire(ctx, "k"); err != nil || !slot.Allowed {
			t.Fatal(slot, err)
		}
		cancel()
		for range 12 {
			time.Sleep(time.Second)
			wantSlot(t, other, "k", false, false)
		}
		link.fault.Store(slotsDown) // just after a renewal, which is the worst case
		died := time.Now()
		if slot, err := other.Wait(t.Context(), "k"); err != nil || !slot.Allowed || time.Since(died) > 5*time.Second {
			t.Errorf("Wait = %+v, %v after %v; want the slot within 5s", slot, err, time.Since(died))
		}
	})
}

func TestCapOfFiveOverFourReplicasNeverHasSixInFlight(t *testing.T) {
	test := func(t *testing.T, replica func() backEnd) {
		var inFlight, full atomic.Int64
		var wg sync.WaitGroup
		filled := make(chan struct{})
		for range 4 {
			c := capWith(t, ratelimit.CapConfig{Store: replica(), Max: 5, Timeout: time.Minute})
			for caller := range 8 {
				wg.Go(func() {
					for range 8 {
						slot, err := []func(context.Context, string) (ratelimit.Slot, error){c.Wait, c.Acquire}[caller%2](t.Context(), "k")
						if err != nil || slot.Degraded || caller%2 == 0 && !slot.Allowed {
							t.Errorf("got %+v, %v", slot, err)
						}
						if slot.Allowed {
							if n := inFlight.Add(1); n > 5 {
								t.Errorf("%d in flight", n)
							} else if n == 5 && full.Add(1) == 1 {
								close(filled)
							}
							<-filled // so the cap is known to be reached
						}
						time.Sleep(2 * time.Millisecond)
						if slot.Allowed {
							inFlight.Add(-1)
						}
						slot.Release()
					}
				})
			}
		}
		wg.Wait()
	}
	onEveryStore(t, test)
}

func TestCapWaitersPassInOrderAsSlotsAreFreed(t *testing.T) {
	test := func(t *testing.T, s store.Slots) {
		c, start := capWith(t, ratelimit.CapConfig{Store: s, Max: 1, MaxWaiters: 4}), time.Now()
		time.AfterFunc(time.Second, wantSlot(t, c, "k", true, false).Release)
		leaving, leave := context.WithCancel(t.Context())
		results := make([]string, 4)
		var wg sync.WaitGroup
		for i, ctx := range []context.Context{t.Context(), leaving, t.Context(), t.Context()} {
			wg.Go(func() {
				slot, err := c.Wait(ctx, "k")
				results[i] = fmt.Sprint(slot.Allowed, " ", err, " ", time.Since(start))
				time.Sleep(time.Second)
				slot.Release()
			})
			synctest.Wait()
		}
		if slot, err := c.Wait(t.Context(), "k"); !errors.Is(err, ratelimit.ErrQueueFull) || slot.Allowed || slot.RetryAfter == 0 {
			t.Errorf("a fifth waiter got %+v, %v; want a refusal and ErrQueueFull", slot, err)
		}
		leave()
		wg.Wait()
		if got, want := strings.Join(results, "; "), "true <nil> 1s; false context canceled 0s; true <nil> 2s; true <nil> 3s"; got != want || c.InFlight() != 0 {
			t.Errorf("waiters got %s with %d left in flight, want %s", got, c.InFlight(), want)
		}
	}
	t.Run("no store", func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, nil) }) })
	onSlotStores(t, test)
}

func TestCapShutdownReturnsSlotsAndTurnsAwayWaiters(t *testing.T) {
	onSlotStores(t, func(t *testing.T, s store.Slots) {
		leaving, staying := capWith(t, ratelimit.CapConfig{Store: s, Max: 1}), capWith(t, ratelimit.CapConfig{Store: s, Max: 1})
		held, waited := wantSlot(t, leaving, "k", true, false), make(chan ratelimit.Slot)
		go func() {
			slot, err := leaving.Wait(t.Context(), "k")
			if err == nil {
				t.Error("Wait gave no error, and no slot")
			}
			waited <- slot
		}()
		synctest.Wait()
		if err := leaving.Shutdown(t.Context()); err != nil {
			t.Fatal(err)
		}
		wantSlot(t, staying, "k", true, false)
		held.Release()
		if waiter, later := <-waited, wantSlot(t, leaving, "other", false, false); !waiter.Unavailable() || !later.Unavailable() || leaving.InFlight() != 0 {
			t.Errorf("after Shutdown: %+v, %+v and %d in flight; want both unavailable, and none", waiter, later, leaving.InFlight())
		}
	})
}

func TestCapWaitFailsAtOnceAtACapOfZero(t *testing.T) {
	onSlotStores(t, func(t *testing.T, s store.Slots) {
		c := capWith(t, ratelimit.CapConfig{Store: s, MaxFor: func(context.Context, string) (int, error) { return 0, nil }})
		if slot, err := c.Wait(t.Context(), "k"); !errors.Is(err, ratelimit.ErrCostTooHigh) || slot.Allowed || slot.RetryAfter != 0 {
			t.Errorf("Wait = %+v, %v; want a refusal with no wait, and ErrCostTooHigh", slot, err)
		}
	})
}

func TestCapHooksSeeEachStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events := make(chan ratelimit.CapEvent, 10)
		c := capWith(t, ratelimit.CapConfig{Store: memstore.New(memstore.Config{}), Max: 1, Hooks: []ratelimit.CapHook{
			func(_ context.Context, e ratelimit.CapEvent) { events <- e },
		}})
		slot := wantSlot(t, c, "k", true, false)
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		if late, err := c.Wait(ctx, "k"); !errors.Is(err, context.DeadlineExceeded) || late.RetryAfter == 0 {
			t.Errorf("Wait = %+v, %v; want a refusal beside the context's error", late, err)
		}
		slot.Release()
		if _, err := c.Acquire(ctx, "k"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Acquire after the deadline: %v", err)
		}
		time.Sleep(time.Minute)
		var got []string
		for len(events) > 0 {
			e := <-events
			got = append(got, fmt.Sprint(e.Name, " ", e.Outcome, " ", e.StoreCalled, " ", e.Waited))
		}
		if want := "cap allowed true 0s, cap renewed true 0s, cap refused false 2s, cap released true 0s, cap error false 0s"; strings.Join(got, ", ") != want {
			t.Errorf("events = %q, want %s", got, want)
		}
	})
}

func TestNewCapNamesTheFieldAtFault(t *testing.T) {
	maxFor := func(context.Context, string) (int, error) { return 1, nil }
	for field, cfg := range map[string]ratelimit.CapConfig{
		"Max is 0":   {},
		"Max is -1":  {Max: -1},
		"Max and":    {Max: 1, MaxFor: maxFor},
		"Name":       {Max: 1, Store: memstore.New(memstore.Config{})},
		"Store":      {Max: 1, Name: "c", Store: (*memstore.Store)(nil)},
		"Timeout":    {Max: 1, Timeout: -1},
		"OnOutage":   {Max: 1, OnOutage: 9},
		"MaxWaiters": {Max: 1, MaxWaiters: -1},
		"Hooks":      {Max: 1, Hooks: []ratelimit.CapHook{nil}},
	} {
		if _, err := ratelimit.NewCap(cfg); err == nil || !strings.Contains(err.Error(), "CapConfig."+field) {
			t.Errorf("NewCap(%+v) = %v, want an error with CapConfig.%s", cfg, err, field)
		}
	}
}

func TestCapUsageCountsAllReplicasAndTakesNoSlot(t *testing.T) {
	test := func(t *testing.T, a, b *ratelimit.Cap) {
		slot := wantSlot(t, a, "k", true, false)
		wantSlot(t, b, "k", true, false)
		for _, want := range []int{2, 1} {
			if held, most, err := b.Usage(t.Context(), "k"); held != want || most != 3 || err != nil {
				t.Errorf("Usage = %d, %d, %v; want %d of 3", held, most, err, want)
			}
			slot.Release()
		}
		if held, _, err := b.Usage(t.Context(), "unseen"); held != 0 || err != nil {
			t.Errorf("an unseen key holds %d, %v", held, err)
		}
	}
	alone := capWith(t, ratelimit.CapConfig{Max: 3})
	test(t, alone, alone)
	onEveryStore(t, func(t *testing.T, connect func() backEnd) {
		replica := func() *ratelimit.Cap {
			return capWith(t, ratelimit.CapConfig{Store: connect(), Max: 3, Timeout: time.Minute})
		}
		test(t, replica(), replica())
	})
}
