package ratelimit

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/weir/weir/internal/waitq"
	"github.com/weir/weir/store"
)

// capRetryAfter is what a refused caller is told. Nobody knows when a slot will be free.
const capRetryAfter = time.Second

// A Cap limits how many requests of one key run at once. With a Store, that is
// across all replicas: a slot is renewed while it is held, and comes back 4 s
// after its replica's death at the latest.
//
//	slot, err := c.Acquire(ctx, account)
//	if err != nil || !slot.Allowed {
//		// Refuse.
//	}
//	defer slot.Release()
//
// A Cap is safe for concurrent use. While no slot is held it owns no goroutine or timer.
type Cap struct {
	name     string
	store    store.Slots // nil: counts alone decides
	fleet    store.Fleet // nil: one replica
	guard    *guard
	max      int
	maxFor   func(context.Context, string) (int, error)
	timeout  time.Duration
	onOutage Outage
	hooks    []CapHook

	lines waitq.Lines[capLine]

	mu     sync.Mutex
	counts map[string]int // this replica's slots, by key
	held   map[*holding]struct{}
	closed bool
}

// A Slot is a Cap's answer. A refusal is a Slot, not an error.
type Slot struct {
	// Allowed says that the request may go ahead. It must then call Release.
	Allowed bool
	// Degraded says that the store failed, and the outage policy decided.
	Degraded bool

	unavailable bool

	// Max is the key's cap.
	Max int
	// RetryAfter is, for a refusal, a short time after which to try again. It is
	// no promise, and it is zero if the cap is 0.
	RetryAfter time.Duration

	holding *holding
}

// Release frees the slot, and waits for the store for at most the Cap's Timeout.
// It does nothing for a refusal, or for a Slot that has been released, through
// any copy.
func (s Slot) Release() {
	if s.holding != nil {
		_ = s.holding.release(s.holding.ctx) // the hooks are told, and the lease runs out
	}
}

// Unavailable reports a refusal by OutageRefuse or after Shutdown, which says
// nothing about the key. Over HTTP it is a 503, not a 429.
func (s Slot) Unavailable() bool { return s.unavailable }

// Name returns the Cap's namespace.
func (c *Cap) Name() string { return c.name }

// InFlight returns the slots that this replica holds, over all keys.
func (c *Cap) InFlight() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.held)
}

// Acquire takes one of key's slots if one is free. The slot outlives ctx: only
// Release frees it.
//
// A store's failure is not an error: the outage policy decides. The errors are
// [ErrNoLimits] and, if it has ended already, ctx's own.
func (c *Cap) Acquire(ctx context.Context, key string) (Slot, error) {
	r := slotRequest{cap: c, key: key}
	err := r.prepare(ctx)
	if err == nil {
		r.try(ctx)
	}
	return r.finish(ctx, err)
}

// A slotRequest is one call of Acquire or Wait.
type slotRequest struct {
	cap    *Cap
	key    string
	max    int
	holder string // the same in every try, so that one whose reply was lost is not counted twice

	slot    Slot
	call    storeCall // the one behind slot, until the hooks have been told
	inDoubt bool      // a call that failed may have taken the slot
	waited  time.Duration
}

func (r *slotRequest) prepare(ctx context.Context) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	if r.max = r.cap.max; r.cap.maxFor == nil {
		return nil
	}
	if r.max, err = r.cap.maxFor(ctx, r.key); err == nil && r.max < 0 {
		err = fmt.Errorf("the cap is %d; for no cap, return Uncapped", r.max)
	}
	if err != nil {
		return fmt.Errorf("%w: CapConfig.MaxFor: %w", ErrNoLimits, err)
	}
	return nil
}

// try makes one decision. Once begun it is seen through, so that a cancellation
// cannot leave a slot behind.
func (r *slotRequest) try(ctx context.Context) {
	c := r.cap
	r.slot, r.call = Slot{Max: r.max}, storeCall{}
	h := &holding{cap: c, ctx: context.WithoutCancel(ctx), key: r.key, max: r.max}
	if c.store == nil || r.max == Uncapped {
		r.admit(h, r.max)
		return
	}
	// A key that is full here is refused here, so a flood does not reach the store.
	// OutageAllow has to ask, since it admits even that key while the store fails.
	if r.max == 0 || c.onOutage != OutageAllow && c.isFull(r.key, r.max) {
		r.admit(h, 0)
		return
	}

	if r.holder == "" {
		r.holder = rand.Text()
	}
	h.holder, h.asked = r.holder, time.Now()
	res, call, err := c.ask(h.ctx, c.timeout, store.Slots.AcquireSlot, h.request(r.max))
	r.call, r.inDoubt = call, err != nil && (r.inDoubt || !errors.Is(err, store.ErrNotApplied))
	r.slot.Degraded, h.degraded, h.sent = err != nil, err != nil, res.Held || r.inDoubt
	switch {
	case res.Held:
		r.inDoubt = !r.admit(h, Uncapped)
	case err == nil:
		r.admit(h, 0)
	case c.onOutage == OutageAllow:
		r.admit(h, Uncapped)
	case c.onOutage == OutageLocal:
		r.admit(h, c.share(r.max))
	default:
		r.slot.unavailable, r.slot.RetryAfter = true, outageRetryAfter
	}
}

// admit gives the request h, if this replica holds fewer than most of the key's slots.
func (r *slotRequest) admit(h *holding, most int) bool {
	c := r.cap
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed || c.counts[r.key] >= most {
		if r.slot.unavailable = c.closed; r.max > 0 || c.closed {
			r.slot.RetryAfter = capRetryAfter
		}
		return false
	}
	c.counts[r.key]++
	c.held[h] = struct{}{}
	if h.holder != "" {
		h.startLease(h.asked)
	}
	r.slot.Allowed, r.slot.holding = true, h
	return true
}

func (r *slotRequest) finish(ctx context.Context, err error) (Slot, error) {
	c := r.cap
	if r.inDoubt && !r.slot.Allowed {
		// The caller has had its Timeout. This goroutine ends within another.
		go c.withdraw(context.WithoutCancel(ctx), r.key, r.holder)
	}
	e := CapEvent{Outcome: OutcomeRefused, Max: r.slot.Max, Degraded: r.slot.Degraded, Waited: r.waited}
	if r.slot.Allowed {
		e.Outcome = OutcomeAllowed
	} else if err != nil && r.slot.RetryAfter == 0 {
		e.Outcome, e.Err = OutcomeError, err
	}
	c.emit(ctx, e, r.call)
	return r.slot, err
}

// withdraw frees a slot that the store may hold for no request. If that fails, its lease runs out.
func (c *Cap) withdraw(ctx context.Context, key, holder string) {
	if _, call, _ := c.ask(ctx, c.timeout, store.Slots.ReleaseSlot, store.SlotRequest{Name: c.name, Key: key, Holder: holder}); call.made {
		c.emit(ctx, CapEvent{Outcome: OutcomeWithdrawn}, call)
	}
}

func (c *Cap) isFull(key string, most int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.closed || c.counts[key] >= most
}

// share returns ⌈most / replicas⌉, for a cap of at least 1.
func (c *Cap) share(most int) int {
	if c.fleet == nil {
		return most
	}
	return (most-1)/max(c.fleet.Replicas(c.name), 1) + 1
}

// A slotStep is a method of store.Slots.
type slotStep func(store.Slots, context.Context, store.SlotRequest) (store.SlotResult, error)

// ask makes one store call, unless the guard keeps it away.
func (c *Cap) ask(ctx context.Context, timeout time.Duration, step slotStep, req store.SlotRequest) (store.SlotResult, storeCall, error) {
	pass := c.guard.enter(req.Key)
	if pass.skip {
		return store.SlotResult{}, storeCall{}, errSkipped
	}
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	req.Max = min(req.Max, math.MaxInt32)
	start := time.Now()
	res, err := step(c.store, bounded, req)
	call := storeCall{made: true, took: time.Since(start)}
	if c.guard.leave(ctx, pass, req.Key, err) {
		call.err = err
	}
	res.Held = res.Held && err == nil
	return res, call, err
}
