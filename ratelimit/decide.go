package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/weir/weir/store"
)

// A mode is a way to decide.
type mode uint8

const (
	take mode = iota
	peek
	// patient is take for a caller who will wait if refused. It starts no lockout,
	// and the end of its context does not end the store call.
	patient
)

// decide makes a decision in d, which has no answer yet, by the steps below:
// prepare, then ask and conclude. A group takes the same steps for each of its charges.
func (c *Charge) decide(ctx context.Context, d *Decision, call *storeCall, how mode) error {
	if err := c.prepare(ctx, d); err != nil || d.source != pending {
		d.heedBlock(ctx)
		return err
	}
	if how == patient {
		if ctx = context.WithoutCancel(ctx); d.plan.locks {
			if err := c.Limiter.ask(ctx, d, call, peek); err != nil || !d.Allowed {
				return err
			}
		}
	}
	return c.Limiter.ask(ctx, d, call, how)
}

// prepare finds c's limits, and leaves d pending unless they decide alone. After
// any error but ErrCostTooHigh, d has no plan.
func (c *Charge) prepare(ctx context.Context, d *Decision) (err error) {
	if c.describe(d); d.cost < 0 {
		return ErrNegativeCost
	}
	p := c.Limiter.fixed
	if p == nil || c.Limits != nil {
		if p, err = c.plan(ctx); err != nil {
			return err
		}
	}
	if d.plan = p; p.needsState(d.cost) {
		d.source = pending
		return nil
	}
	return d.decideAlone()
}

// decideAlone decides for an unlimited key, a count of 0, or a cost that can never pass.
func (d *Decision) decideAlone() error {
	p := d.plan
	if len(p.limits) == 0 {
		d.Allowed, d.Remaining = true, math.MaxInt64
		return nil
	}
	d.source, d.index, d.at = impossible, uint8(p.dearest), time.Now().UnixMicro()
	if p.set == nil {
		return nil
	}
	return fmt.Errorf("%w: %d against %v", ErrCostTooHigh, d.cost, p.limits[p.dearest])
}

// ask has the store answer d, or failing that the outage policy. Its only error is ctx's.
func (l *Limiter) ask(ctx context.Context, d *Decision, call *storeCall, how mode) error {
	err := l.guard.call(ctx, d.key, l.guard.timeout, call, func(bounded context.Context) error {
		err := d.fill(l.store.Take(bounded, store.TakeRequest{Limits: d.plan.set, Key: d.key, Cost: d.cost, Peek: how == peek, Timeout: call.timeout}))
		call.wrote = d.Allowed && how != peek && d.cost > 0
		return err
	})
	if err == nil && l.guard.inProcess && d.passed == 0 {
		return nil // there is nothing to conclude
	}
	return l.conclude(ctx, d, call, how, err)
}

// fill puts a store's answer in d.
func (d *Decision) fill(res store.TakeResult, err error) error {
	if err != nil {
		return err
	} else if uint(res.Limit) >= uint(len(d.plan.limits)) {
		return fmt.Errorf("the store answered for limit %d of %d", res.Limit, len(d.plan.limits))
	}
	d.Allowed, d.Remaining, d.RetryAfter, d.ResetAfter = res.Allowed, res.Remaining, res.RetryAfter, res.ResetAfter
	d.Degraded, d.Locked, d.Blocked = false, res.Lock != store.Unlocked, res.Lock == store.Blocked
	d.source, d.index, d.at, d.passed, d.quotaUsed = fromStore, uint8(res.Limit), res.UnixMicro, res.Passed, res.QuotaUsed
	return nil
}

// conclude follows up the store's answer in d, or stands in for it after a failure.
func (l *Limiter) conclude(ctx context.Context, d *Decision, call *storeCall, how mode, failure error) error {
	if failure == nil {
		if l.local != nil && !l.guard.inProcess {
			l.local.mirror(d)
		}
		if d.passed != 0 {
			l.tellShares(ctx, d)
		}
		return nil
	}
	d.forget()
	switch {
	case call.err == nil && ctx.Err() != nil:
		d.plan = nil
		return ctx.Err()
	case errors.Is(failure, store.ErrBusy): // the store has the answer, so there is no guessing
	case l.guard.onOutage == OutageAllow:
		d.Degraded, d.Allowed = true, true
		return nil
	case l.local != nil && l.local.take(d, how == peek, failure):
		return nil
	default:
		d.Degraded = true
	}
	d.source, d.RetryAfter = unavailable, outageRetryAfter
	return nil
}

// forget clears the answer in d, and keeps the request and its plan.
func (d *Decision) forget() {
	*d = Decision{plan: d.plan, key: d.key, cost: d.cost, label: d.label, shadow: d.shadow}
}
