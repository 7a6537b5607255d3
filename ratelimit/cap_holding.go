package ratelimit

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/internal/lease"
	"github.com/weir/weir/store"
)

const (
	slotLease        = 4 * time.Second
	slotRenewTimeout = time.Second // nobody waits for a renewal, so it can outlast a short Timeout
	shutdownReleases = 32          // at once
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
	cap      *Cap
	ctx      context.Context // the request's values, for hooks
	key      string
	max      int
	holder   string    // empty if no store counts this slot
	asked    time.Time // when the first lease began
	degraded bool

	mu       sync.Mutex // taken after cap.mu, if both are
	lease    *lease.Lease
	sent     bool // the store may have the slot
	released bool
}

func (h *holding) request(most int) store.SlotRequest {
	return store.SlotRequest{Name: h.cap.name, Key: h.key, Holder: h.holder, Max: most, Lease: slotLease}
}

func (h *holding) emit(outcome Outcome, call storeCall) {
	h.cap.emit(h.ctx, CapEvent{Outcome: outcome, Max: h.max, Degraded: h.degraded}, call)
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
	c, timeout := h.cap, max(h.cap.timeout, slotRenewTimeout)
	res, call, err := c.ask(ctx, timeout, store.Slots.RenewSlot, h.request(h.max))
	if call.made {
		h.emit(OutcomeRenewed, call)
	}
	if err != nil || res.Held {
		return res.Held, err
	}

	h.mu.Lock()
	released := h.released
	h.sent = true
	h.mu.Unlock()
	if released {
		return false, nil
	}
	res, call, err = c.ask(h.ctx, timeout, store.Slots.AcquireSlot, h.request(Uncapped))
	h.emit(OutcomeLapsed, call)
	h.mu.Lock()
	released = h.released
	h.mu.Unlock()
	if released { // the release may have reached the store first
		c.withdraw(h.ctx, h.key, h.holder)
	}
	return res.Held, err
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

	c := h.cap
	var call storeCall
	if sent {
		_, call, err = c.ask(ctx, c.timeout, store.Slots.ReleaseSlot, h.request(0))
	}
	c.mu.Lock()
	delete(c.held, h)
	if c.counts[h.key]--; c.counts[h.key] == 0 {
		delete(c.counts, h.key)
	}
	c.mu.Unlock()
	c.lines.Visit(h.key, (*capLine).wake)
	h.emit(OutcomeReleased, call)
	return err
}

// Shutdown gives back every slot that this replica still holds, such as those of
// WebSockets, and refuses all later requests as unavailable. Call it after the
// server's own Shutdown and before the store's Close. After an error, the slots
// come back when their leases end.
func (c *Cap) Shutdown(ctx context.Context) error {
	c.mu.Lock()
	c.closed = true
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
