package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/weir/weir/internal/waitq"
	"github.com/weir/weir/store"
)

var (
	// ErrCostTooHigh reports a cost above a limit's capacity, which no wait can
	// help. The Decision beside it names that limit.
	ErrCostTooHigh = errors.New("ratelimit: the cost is above the limit's capacity")

	// ErrNegativeCost reports a cost below zero. To refund, use Limiter.Settle.
	ErrNegativeCost = errors.New("ratelimit: the cost is negative")

	// ErrNoLimits reports that a key's limits could not be had. It wraps the cause.
	ErrNoLimits = errors.New("ratelimit: the key has no usable limits")
)

// A Limiter decides whether a key may spend. It is safe for concurrent use, and needs no Close.
type Limiter struct {
	store    store.Limiter
	features store.LimitFeatures
	hooks    []Hook
	guard    guard
	local    *localLimits // nil unless the policy is OutageLocal
	lines    waitq.Lines[backlog]

	fixed     *plan // nil if limitsFor is set
	limitsFor func(context.Context, string) ([]Limit, error)
	plans     planCache
}

// Name returns the Limiter's namespace.
func (l *Limiter) Name() string { return l.guard.name }

// Allow is AllowN with a cost of 1.
func (l *Limiter) Allow(ctx context.Context, key string) (d Decision, err error) {
	err = (&Charge{Limiter: l, Key: key}).allow(ctx, &d)
	return
}

// AllowN charges cost to key if all its limits have room. A cost of 0 is refused
// only by a limit that is in debt, counts requests or has a count of 0. Any text
// is a key, so callers who all pass "" share one allowance.
//
// A store's failure is not an error: the outage policy decides. The errors are
// [ErrCostTooHigh], [ErrNegativeCost], [ErrNoLimits] and ctx's own, and none
// comes with an admission.
func (l *Limiter) AllowN(ctx context.Context, key string, cost int64) (Decision, error) {
	return (&Charge{Limiter: l, Key: key, Cost: cost, Free: true}).Allow(ctx)
}

// Peek returns what Allow would decide, and charges nothing: Remaining still
// includes that request.
func (l *Limiter) Peek(ctx context.Context, key string) (Decision, error) {
	return (&Charge{Limiter: l, Key: key}).Peek(ctx)
}

func unsupported(what string) error {
	return fmt.Errorf("ratelimit: the store cannot %s: %w", what, errors.ErrUnsupported)
}

// A mode is a way to decide.
type mode uint8

const (
	take          mode = iota
	uninterrupted      // the end of the context does not end the store call
	peekOnly
)

// decide makes every decision. If there is none, d is left with no plan.
func (c *Charge) decide(ctx context.Context, d *Decision, call *storeCall, how mode) error {
	l, peek := c.Limiter, how == peekOnly
	if c.begin(d); d.cost < 0 {
		return ErrNegativeCost
	}
	p, err := c.plan(ctx)
	if d.plan = p; err != nil {
		return err
	} else if !p.needsState(d.cost) {
		return d.decideAlone()
	}
	if how == uninterrupted {
		ctx = context.WithoutCancel(ctx)
	}

	err = l.guard.call(ctx, d.key, l.guard.timeout, call, func(ctx context.Context) error {
		res, err := l.store.Take(ctx, store.TakeRequest{Limits: p.set, Key: d.key, Cost: d.cost, Peek: peek, Timeout: l.guard.timeout})
		if err != nil {
			return err
		}
		return d.fill(&res, fromStore)
	})
	switch {
	case err == nil && (d.Remaining == 0 || !d.Allowed) && l.local != nil:
		l.local.mirror(d)
	case err == nil:
	case call.err == nil && ctx.Err() != nil:
		d.plan = nil
		return ctx.Err()
	default:
		l.degrade(d, peek, err)
	}
	return nil
}

func (d *Decision) fill(res *store.TakeResult, from source) error {
	if uint(res.Limit) >= uint(len(d.plan.limits)) {
		return fmt.Errorf("the store answered for limit %d of %d", res.Limit, len(d.plan.limits))
	}
	d.Allowed, d.Remaining, d.RetryAfter, d.ResetAfter = res.Allowed, res.Remaining, res.RetryAfter, res.ResetAfter
	d.source, d.index, d.at = from, uint8(res.Limit), res.UnixMicro
	return nil
}

// decideAlone decides what needs no state: an unlimited key, a count of 0, or a
// cost that can never pass.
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

// degrade decides by the outage policy, after the store's failure.
func (l *Limiter) degrade(d *Decision, peek bool, failure error) {
	d.Degraded, d.Allowed = true, l.guard.onOutage == OutageAllow
	if !d.Allowed && (l.local == nil || !l.local.take(d, peek, failure)) {
		d.source, d.RetryAfter = unavailable, outageRetryAfter
	}
}
