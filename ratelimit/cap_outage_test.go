package ratelimit_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

// The faults of a slotLink.
const (
	slotsUp          = iota
	slotsDown        // calls fail at once
	slotsFrozen      // calls wait for their context
	slotsLoseReplies // AcquireSlot takes effect, and then fails
	slotsSlowAcquire // AcquireSlot takes 500 ms to arrive
)

// A slotLink is one replica's way to a store. Keys that start with "healthy" are
// on a shard that its fault does not reach.
type slotLink struct {
	store.Slots
	replicas int
	fault    atomic.Int64
	acquires atomic.Int64
}

func (l *slotLink) Join(string)                {}
func (l *slotLink) Owe(store.SettleRequest)    {}
func (l *slotLink) Replicas(string) int        { return l.replicas }
func (l *slotLink) Shard(_, key string) string { return key[:1] }

func (l *slotLink) carry(ctx context.Context, req store.SlotRequest, step func(context.Context, store.SlotRequest) (store.SlotResult, error)) (store.SlotResult, error) {
	switch fault := l.fault.Load(); {
	case strings.HasPrefix(req.Key, "healthy"):
	case fault == slotsDown:
		return store.SlotResult{}, store.ErrNotApplied
	case fault == slotsFrozen:
		<-ctx.Done()
		return store.SlotResult{}, ctx.Err()
	}
	return step(ctx, req)
}

func (l *slotLink) AcquireSlot(ctx context.Context, req store.SlotRequest) (store.SlotResult, error) {
	if l.acquires.Add(1); l.fault.Load() == slotsSlowAcquire {
		time.Sleep(500 * time.Millisecond)
	}
	res, err := l.carry(ctx, req, l.Slots.AcquireSlot)
	if l.fault.Load() == slotsLoseReplies {
		return store.SlotResult{}, errors.New("the reply was lost")
	}
	return res, err
}

func (l *slotLink) RenewSlot(ctx context.Context, req store.SlotRequest) (store.SlotResult, error) {
	return l.carry(ctx, req, l.Slots.RenewSlot)
}

func (l *slotLink) ReleaseSlot(ctx context.Context, req store.SlotRequest) (store.SlotResult, error) {
	return l.carry(ctx, req, l.Slots.ReleaseSlot)
}

func newSlotLink() (*slotLink, *memstore.Store) {
	memory := memstore.New(memstore.Config{})
	return &slotLink{Slots: memory}, memory
}

func wantStoredSlots(t *testing.T, memory *memstore.Store, want int) {
	t.Helper()
	if synctest.Wait(); memory.SlotStats().Slots != want {
		t.Errorf("the store has %d slots, want %d", memory.SlotStats().Slots, want)
	}
}

func TestCapOutagePoliciesReachOnlyTheFailingShard(t *testing.T) {
	// A cap of 5 over two replicas: a share is 3, of which 1 is in use already.
	for policy, want := range map[ratelimit.Outage]int{ratelimit.OutageLocal: 2, ratelimit.OutageAllow: 10, ratelimit.OutageRefuse: 0} {
		synctest.Test(t, func(t *testing.T) {
			link, _ := newSlotLink()
			link.replicas = 2
			c, admitted := capWith(t, ratelimit.CapConfig{Store: link, Max: 5, OnOutage: policy}), 0
			wantSlot(t, c, "k", true, false)
			link.fault.Store(slotsDown)
			for range 10 {
				slot, err := c.Acquire(t.Context(), "k")
				if slot.Allowed {
					admitted++
				}
				if err != nil || slot.Unavailable() != (policy == ratelimit.OutageRefuse) || slot.Allowed && !slot.Degraded {
					t.Errorf("%v: got %+v, %v", policy, slot, err)
				}
			}
			if admitted != want {
				t.Errorf("%v admitted %d of 10, want %d", policy, admitted, want)
			}
			wantSlot(t, c, "healthy", true, false)
		})
	}
}

func TestFrozenStoreDelaysOnlyTheFirstCallsOfACap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		var failures atomic.Int64
		link, _ := newSlotLink()
		c := capWith(t, ratelimit.CapConfig{Store: link, Max: 100, Logger: slog.New(slog.NewTextHandler(&log, nil)), Hooks: []ratelimit.CapHook{
			func(_ context.Context, e ratelimit.CapEvent) {
				if e.StoreErr != nil {
					failures.Add(1)
				}
			},
		}})
		link.fault.Store(slotsFrozen)
		start := time.Now()
		for range 20 {
			wantSlot(t, c, "k", true, true).Release()
		}
		if got := time.Since(start); got != 150*time.Millisecond || failures.Load() != 3 {
			t.Errorf("20 requests took %v with %d failures, want three timeouts", got, failures.Load())
		}
		link.fault.Store(slotsUp)
		time.Sleep(time.Second)
		wantSlot(t, c, "k", true, false)
		if got := strings.Count(log.String(), "\n"); got != 2 {
			t.Errorf("the log has %d lines, want the failure and the recovery:\n%s", got, &log)
		}
	})
}

func TestSlotsInUseAreCountedAgainAfterAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link, memory := newSlotLink()
		cut, other := capWith(t, ratelimit.CapConfig{Store: link, Max: 2}), capWith(t, ratelimit.CapConfig{Store: memory, Max: 2})
		before := wantSlot(t, cut, "k", true, false)
		link.fault.Store(slotsDown)
		during := wantSlot(t, cut, "k", true, true)
		time.Sleep(time.Minute)
		wantSlot(t, other, "k", true, false)

		link.fault.Store(slotsUp)
		time.Sleep(time.Second)
		wantStoredSlots(t, memory, 3)
		before.Release()
		wantSlot(t, other, "k", false, false)
		during.Release()
		wantSlot(t, other, "k", true, false)
	})
}

func TestLostReplyLeavesNoSlotBehind(t *testing.T) {
	for _, policy := range []ratelimit.Outage{ratelimit.OutageLocal, ratelimit.OutageRefuse} {
		synctest.Test(t, func(t *testing.T) {
			link, memory := newSlotLink()
			link.fault.Store(slotsLoseReplies)
			wantSlot(t, capWith(t, ratelimit.CapConfig{Store: link, Max: 1, OnOutage: policy}), "k", policy == ratelimit.OutageLocal, true).Release()
			wantStoredSlots(t, memory, 0)
		})
	}
}

func TestReleaseThatOvertakesARecountLeavesNoSlotBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link, memory := newSlotLink()
		link.fault.Store(slotsDown)
		slot := wantSlot(t, capWith(t, ratelimit.CapConfig{Store: link, Max: 1}), "k", true, true)
		link.fault.Store(slotsSlowAcquire)
		time.Sleep(1500 * time.Millisecond)
		slot.Release()
		time.Sleep(time.Second)
		if wantStoredSlots(t, memory, 0); link.acquires.Load() != 2 {
			t.Errorf("the store saw %d acquires, want the first and the recount", link.acquires.Load())
		}
	})
}

func TestCapShutdownReportsSlotsThatItCouldNotReturn(t *testing.T) {
	link, _ := newSlotLink()
	c := capWith(t, ratelimit.CapConfig{Store: link, Max: 1})
	wantSlot(t, c, "k", true, false)
	link.fault.Store(slotsDown)
	if err := c.Shutdown(t.Context()); !errors.Is(err, store.ErrNotApplied) || c.InFlight() != 0 {
		t.Errorf("Shutdown = %v with %d in flight, want the store's error and none", err, c.InFlight())
	}
}

func TestSlotInUseSurvivesARedisRestart(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	cfg := ratelimit.CapConfig{Store: overRedis(t, server.Client(t)), Max: 1, Timeout: time.Minute}
	wantSlot(t, capWith(t, cfg), "k", true, false)
	if err := server.Restart(); err != nil {
		t.Fatal(err)
	}
	for client, deadline := server.Client(t), time.Now().Add(time.Minute); len(client.Keys(t.Context(), "weir:v1:s:*").Val()) == 0; {
		if time.Sleep(20 * time.Millisecond); time.Now().After(deadline) {
			t.Fatal("the slot was never counted again")
		}
	}
	cfg.Store = overRedis(t, server.Client(t))
	wantSlot(t, capWith(t, cfg), "k", false, false)
}

func TestALostReleaseIsRepeatedAsSoonAsTheStoreAnswers(t *testing.T) {
	for name, f := range map[string]fault{"frozen": frozen, "down": failing(store.ErrNotApplied), "busy": failing(store.ErrBusy)} {
		for _, stall := range []time.Duration{250 * time.Millisecond, 2 * time.Second} {
			synctest.Test(t, func(t *testing.T) {
				st := newLink(1)
				c := capWith(t, ratelimit.CapConfig{Store: st, Max: 1})
				var slots []ratelimit.Slot
				for i := range 20 {
					slots = append(slots, wantSlot(t, c, fmt.Sprint(i), true, false))
				}
				thawed, thaw := context.WithTimeout(t.Context(), stall)
				defer thaw()
				st.fail(func(ctx context.Context, key string, writes bool) error {
					if thawed.Err() != nil {
						return nil
					}
					call, cancel := context.WithCancel(ctx)
					defer cancel()
					defer context.AfterFunc(thawed, cancel)()
					return f(call, key, writes)
				})
				for _, slot := range slots {
					go slot.Release()
				}
				if time.Sleep(stall + 450*time.Millisecond); st.SlotStats().Slots != 0 {
					t.Errorf("%s for %v: %d slots are still held", name, stall, st.SlotStats().Slots)
				}
			})
		}
	}
}

func TestThousandsOfHeldSlotsOutlastABusyStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var troubles atomic.Int64
		st := newLink(1)
		c := capWith(t, ratelimit.CapConfig{Store: st, Max: 1, Hooks: []ratelimit.CapHook{func(_ context.Context, e ratelimit.CapEvent) {
			if e.Outcome == ratelimit.OutcomeLapsed || e.Degraded {
				troubles.Add(1)
			}
		}}})
		for i := range 6000 {
			wantSlot(t, c, fmt.Sprint(i), true, false)
		}
		st.fail(failing(store.ErrBusy))
		time.Sleep(2 * time.Second) // over the first renewals
		st.fail(nil)
		wantSlot(t, c, "newcomer", true, false)
		time.Sleep(3 * time.Second)
		other := capWith(t, ratelimit.CapConfig{Store: st.Store, Max: 1})
		for i := range 6000 {
			wantSlot(t, other, fmt.Sprint(i), false, false)
		}
		if troubles.Load() != 0 {
			t.Errorf("%d slots lapsed or were degraded", troubles.Load())
		}
	})
}
