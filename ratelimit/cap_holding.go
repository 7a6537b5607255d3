package ratelimit

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/internal/lease"
	"github.com/weir/weir/store"
)

const (
	slotLease        = 4 * time.Second
	slotRenewTimeout = time.Second            // nobody waits for a renewal, so it can outlast a short Timeout
	slotRetryEvery   = 100 * time.Millisecond // of a release that the store missed
	shutdownReleases = 512                    // at once
)

// A holding is a slot in use.
//
//	counted   → counted     renewed each third of the lease
//	counted   → uncounted   the lease lapsed, or the store lost its data
//	uncounted → counted     the store answers again, and takes it even above the cap
//	either    → released    Release or Shutdown
//
// A slot that an outage policy gave starts uncounted. The request behind a slot
// goes on whatever the store does, so the store is told the truth as soon as it
// can hear it, and admits nobody until the key is under its cap again.
type holding struct {
	SlotRequest
	ctx      context.Context // the request's values, for hooks
	max      int
	holder   string // empty if no store counts this slot
	degraded bool

	mu       sync.Mutex // taken after Cap.mu, if both are
	lease    *lease.Lease
	sent     bool // the store may have the slot
	released bool
}

// A slotStep is a method of store.Slots.
type slotStep func(store.Slots, context.Context, store.SlotRequest) (store.SlotResult, error)

// ask makes one store call about h.
func (h *holding) ask(ctx context.Context, timeout time.Duration, call *storeCall, step slotStep, most int) (res store.SlotResult, err error) {
	c := h.Cap
	req := store.SlotRequest{Name: c.guard.name, Key: h.Key, Holder: h.holder, Max: min(most, math.MaxInt32), Lease: slotLease}
	err = c.guard.call(ctx, h.Key, timeout, call, func(ctx context.Context) (err error) {
		req.Timeout = call.timeout
		res, err = step(c.store, ctx, req)
		res.Held = res.Held && err == nil
		call.wrote = res.Held
		return err
	})
	return res, err
}

// report is ask in the background, where nobody waits and the hooks hear of the call as outcome.
func (h *holding) report(ctx context.Context, outcome Outcome, step slotStep) (held bool, err error) {
	var call storeCall
	res, err := h.ask(ctx, max(h.Cap.guard.timeout, slotRenewTimeout), &call, step, Uncapped)
	if call.made {
		h.emit(CapEvent{Outcome: outcome}, call)
	}
	return res.Held, err
}

// withdraw frees a slot that the store may hold for no request since the given time.
func (h *holding) withdraw(since time.Time) {
	if _, err := h.report(h.ctx, OutcomeWithdrawn, store.Slots.ReleaseSlot); err != nil {
		h.withdrawLater(since)
	}
}

// withdrawLater tries again until the slot's lease has run out. A call that was
// stuck on its way can start one late, so it allows for two.
func (h *holding) withdrawLater(since time.Time) {
	if time.Since(since) < 2*slotLease && !h.Cap.closed.Load() {
		time.AfterFunc(slotRetryEvery, func() { h.withdraw(since) })
	}
}

func (h *holding) startLease(asked time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.released {
		h.lease = new(lease.Lease)
		h.lease.Start(h, asked, slotLease)
	}
}

// Lost implements lease.Holder. The next lease is backdated, so that it renews at once.
func (h *holding) Lost() { h.startLease(time.Now().Add(-slotLease / 3)) }

// Renew implements lease.Holder.
func (h *holding) Renew(ctx context.Context) (bool, error) {
	held, err := h.report(ctx, OutcomeRenewed, store.Slots.RenewSlot)
	if err != nil || held || !h.maySend() {
		return held, err
	}
	held, err = h.report(h.ctx, OutcomeLapsed, store.Slots.AcquireSlot)
	if !h.maySend() { // the release may have reached the store first
		h.withdraw(time.Now())
	}
	return held, err
}

// maySend reports whether the slot is still in use, and notes that the store may come to have it.
func (h *holding) maySend() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.sent = true
	return !h.released
}

func (h *holding) release(ctx context.Context) (err error) {
	h.mu.Lock()
	again, sent, current := h.released, h.sent, h.lease
	h.released = true
	h.mu.Unlock()
	if again {
		return nil
	}
	if current != nil {
		current.Stop()
	}

	c := h.Cap
	var call storeCall
	if sent {
		_, err = h.ask(ctx, c.guard.timeout, &call, store.Slots.ReleaseSlot, 0)
	}
	if err != nil {
		h.withdrawLater(time.Now())
	}
	c.mu.Lock()
	delete(c.held, h)
	if c.counts[h.Key]--; c.counts[h.Key] == 0 {
		delete(c.counts, h.Key)
	}
	c.mu.Unlock()
	c.lines.Nudge(h.Key)
	h.emit(CapEvent{Outcome: OutcomeReleased}, call)
	return err
}

// Shutdown gives back every slot that this replica still holds, such as those of
// WebSockets, and refuses all later requests as unavailable. Call it after the
// server's own Shutdown and before the store's Close. After an error, the slots
// come back when their leases end.
func (c *Cap) Shutdown(ctx context.Context) error {
	c.mu.Lock()
	c.closed.Store(true)
	held := slices.Collect(maps.Keys(c.held))
	c.mu.Unlock()

	var releases errgroup.Group
	releases.SetLimit(shutdownReleases)
	for _, h := range held {
		releases.Go(func() error { return h.release(ctx) })
	}
	if err := releases.Wait(); err != nil {
		return fmt.Errorf("ratelimit: giving slots back to the store: %w", err)
	}
	return nil
}
