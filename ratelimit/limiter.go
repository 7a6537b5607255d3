package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/weir/weir/internal/limittable"
	"github.com/weir/weir/internal/quota"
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

// A Limiter decides whether a key may spend. It is safe for concurrent use, owns
// no goroutine, and needs no Close.
type Limiter struct {
	name     string
	store    store.Limiter
	features store.LimitFeatures
	timeout  time.Duration
	hooks    []Hook

	fixed     *plan // nil if limitsFor is set
	limitsFor func(context.Context, string) ([]Limit, error)
	plans     *planCache

	// direct is fixed, if that can go straight to a memstore's table: there are no hooks to tell.
	direct *plan
	table  *limittable.Table

	guard    *guard
	onOutage Outage
	local    *localLimits // nil unless onOutage is OutageLocal

	lines waitq.Lines[backlog]
}

// Name returns the Limiter's namespace.
func (l *Limiter) Name() string { return l.name }

// Allow is AllowN with a cost of 1.
func (l *Limiter) Allow(ctx context.Context, key string) (d Decision, err error) {
	err = l.allow(ctx, &d, key, 1)
	return
}

// AllowN charges cost to key if all its limits have room. A cost of 0 is refused
// only by a limit that is in debt, counts requests or has a count of 0. Any text
// is a key, so callers who all pass "" share one allowance.
//
// A store's failure is not an error: the outage policy decides. The errors are
// [ErrCostTooHigh], [ErrNegativeCost], [ErrNoLimits] and ctx's own, and none
// comes with an admission.
func (l *Limiter) AllowN(ctx context.Context, key string, cost int64) (d Decision, err error) {
	err = l.allow(ctx, &d, key, cost)
	return
}

// allow is AllowN with a result that is written in place. Its callers are small
// enough to inline, so the Decision is never copied on its way out.
func (l *Limiter) allow(ctx context.Context, d *Decision, key string, cost int64) error {
	if p := l.direct; p != nil && uint64(cost) <= uint64(p.maxCost) {
		if index, st, now, err := l.table.Take((*quota.Set)(p.set), key, cost, false); err == nil {
			d.Allowed, d.Remaining, d.RetryAfter, d.ResetAfter = st.Wait == 0, max(st.Room, 0), quota.Duration(st.Wait), quota.Duration(st.Reset)
			d.source, d.index, d.at, d.cost, d.plan, d.key = fromStore, uint8(index), now, cost, p, key
			return nil
		}
	}
	var call storeCall
	err := l.decide(ctx, d, &call, key, cost, take)
	if len(l.hooks) > 0 {
		l.emit(ctx, outcomeOf(d, err), d, cost, call, err)
	}
	return err
}

// Peek returns what Allow would decide, and charges nothing: Remaining still
// includes that request.
func (l *Limiter) Peek(ctx context.Context, key string) (d Decision, err error) {
	if !l.features.Peek {
		return d, unsupported("peek")
	}
	var call storeCall
	err = l.decide(ctx, &d, &call, key, 1, peekOnly)
	l.emit(ctx, OutcomePeeked, &d, 1, call, err)
	d.cost = notCharged
	return d, err
}

func unsupported(what string) error {
	return fmt.Errorf("ratelimit: the store cannot %s: %w", what, errors.ErrUnsupported)
}

// A mode is a way to decide.
type mode uint8

const (
	take              mode = iota
	takeUninterrupted      // the end of the context does not end the store call
	peekOnly
)

// decide fills in d, which starts as zero and stays so if there is no decision.
func (l *Limiter) decide(ctx context.Context, d *Decision, call *storeCall, key string, cost int64, how mode) (err error) {
	if cost < 0 {
		return ErrNegativeCost
	}
	p := l.fixed
	if p == nil {
		if p, err = l.planFor(ctx, key); err != nil {
			return err
		}
	}
	if p.set == nil || cost > p.maxCost {
		return p.decideAlone(d, cost)
	}

	if how == takeUninterrupted {
		ctx = context.WithoutCancel(ctx)
	}
	pass, peek := l.guard.enter(key), how == peekOnly
	if pass.skip {
		return l.degrade(d, p, key, cost, peek, errSkipped)
	}
	var res store.TakeResult
	req := store.TakeRequest{Limits: p.set, Key: key, Cost: cost, Peek: peek, Timeout: l.timeout}
	if l.features.KeepsTimeout && len(l.hooks) == 0 {
		res, err = l.store.Take(ctx, req)
	} else {
		*call = l.call(ctx, func(ctx context.Context) (err error) { res, err = l.store.Take(ctx, req); return err })
		err = call.err
	}
	if err == nil && uint(res.Limit) >= uint(len(p.limits)) {
		err = fmt.Errorf("the store answered for limit %d of %d", res.Limit, len(p.limits))
		call.err = err
	}
	if l.guard.leave(ctx, pass, key, err) {
		return l.degrade(d, p, key, cost, peek, err)
	} else if err != nil {
		call.err = nil // the caller left; the store did not fail
		return ctx.Err()
	}

	d.fill(&res, fromStore, p, key, cost)
	if (res.Remaining == 0 || !res.Allowed) && l.local != nil && l.local.mirrors {
		l.local.mirror(d)
	}
	return nil
}

func (d *Decision) fill(res *store.TakeResult, from source, p *plan, key string, cost int64) {
	d.Allowed, d.Remaining, d.RetryAfter, d.ResetAfter = res.Allowed, res.Remaining, res.RetryAfter, res.ResetAfter
	d.source, d.index, d.at, d.cost, d.plan, d.key = from, uint8(res.Limit), res.UnixMicro, cost, p, key
}

// call makes one store call within the Timeout.
func (l *Limiter) call(ctx context.Context, do func(context.Context) error) storeCall {
	if !l.features.KeepsTimeout {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, l.timeout)
		defer cancel()
	}
	start := time.Now()
	err := do(ctx)
	return storeCall{made: true, took: time.Since(start), err: err}
}

// decideAlone decides what needs no state: an unlimited key, a count of 0, or a
// cost that can never pass.
func (p *plan) decideAlone(d *Decision, cost int64) error {
	d.plan = p
	if len(p.limits) == 0 {
		d.Allowed, d.Remaining = true, math.MaxInt64
		return nil
	}
	d.source, d.index, d.at = impossible, uint8(p.dearest), time.Now().UnixMicro()
	if p.set == nil {
		return nil
	}
	return fmt.Errorf("%w: %d against %v", ErrCostTooHigh, cost, p.limits[p.dearest])
}

// degrade decides by the outage policy, after the store's failure.
func (l *Limiter) degrade(d *Decision, p *plan, key string, cost int64, peek bool, failure error) error {
	d.Degraded, d.plan = true, p
	switch l.onOutage {
	case OutageAllow:
		d.Allowed = true
		return nil
	case OutageLocal:
		if l.local.take(d, p, key, cost, peek, failure) {
			return nil
		}
	}
	d.source, d.RetryAfter = unavailable, outageRetryAfter
	return nil
}
