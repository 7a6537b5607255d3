package ratelimit

import (
	"context"
	"errors"
	"fmt"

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
	stateless func() (*plan, error) // one limit that nothing is ever charged to
	cleared   clearedKeys

	shares  []int
	onShare func(context.Context, ShareEvent)
}

// Name returns the Limiter's namespace.
func (l *Limiter) Name() string { return l.guard.name }

// Allow is AllowN with a cost of 1.
func (l *Limiter) Allow(ctx context.Context, key string) (d Decision, err error) {
	err = (&Charge{Limiter: l, Key: key}).allow(ctx, &d)
	return
}

// AllowN charges cost to key if all its limits have room. A cost of 0 is refused
// only by a lock, or a limit that is in debt, counts requests or has a count of 0.
// Any text is a key, so callers who all pass "" share one allowance.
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

// mustCall makes a store call that no outage policy can stand in for.
func (l *Limiter) mustCall(ctx context.Context, key string, call *storeCall, do func(context.Context) error) error {
	if err := l.guard.call(ctx, key, l.guard.timeout, call, do); err != nil {
		return fmt.Errorf("ratelimit: the store failed: %w", err)
	}
	return nil
}
