package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/weir/weir/store"
)

// A Usage is where a key stands at one limit, across all replicas.
type Usage struct {
	Limit Limit
	// Used can exceed the limit, in debt or after the limit was lowered.
	Used int64
	// Remaining is never negative. It is math.MaxInt64 for Unlimited.
	Remaining int64
	// ResetAt is when the allowance is whole again, or a fixed window ends, on the
	// store's clock. ResetAfter is the time until then.
	ResetAt    time.Time
	ResetAfter time.Duration
	// LockedOutFor and BlockedFor are how long the whole key is still refused,
	// whatever remains. They are the same in each of its entries.
	LockedOutFor, BlockedFor time.Duration

	_ [0]func()
}

// Usage returns an entry for each of key's limits, in order, and spends nothing.
// While the store fails it returns an error, whatever the outage policy: one
// replica's guess is nothing to bill on.
func (l *Limiter) Usage(ctx context.Context, key string) ([]Usage, error) {
	return (&Charge{Limiter: l, Key: key}).Usage(ctx)
}

// Usage is [Limiter.Usage] for c's key and limits.
func (c *Charge) Usage(ctx context.Context) ([]Usage, error) {
	l := c.Limiter
	reader, ok := l.store.(store.UsageReader)
	if !ok {
		return nil, unsupported("report usage")
	}
	p, err := c.plan(ctx)
	if err != nil {
		return nil, err
	}
	counted := p
	if p.set == nil { // some limits may still have state, and the key may be blocked
		limits := slices.DeleteFunc(slices.Clone(p.limits), func(l Limit) bool { return l.Count == 0 })
		if counted, err = newPlan(nil, l.guard.name, l.features, limits); len(limits) == 0 {
			counted, err = l.stateless()
		}
		if err != nil {
			return nil, err
		}
	}

	var res store.UsageResult
	var call storeCall
	err = l.mustCall(ctx, c.Key, &call, func(ctx context.Context) (err error) {
		res, err = reader.Usage(ctx, store.UsageRequest{Limits: counted.set, Key: c.Key, Timeout: call.timeout})
		if err == nil && len(res.Limits) != len(counted.limits) {
			err = fmt.Errorf("it answered for %d of %d limits", len(res.Limits), len(counted.limits))
		}
		return err
	})
	if l.emit(ctx, OutcomePeeked, &Decision{label: c.Label}, 0, &call, err); err != nil {
		return nil, err
	}
	usage := make([]Usage, len(p.given))
	for i, limit := range p.given {
		u := &usage[i]
		u.Limit, u.LockedOutFor, u.BlockedFor = limit, res.LockedOutFor, res.BlockedFor
		if limit.unlimited {
			u.Remaining = math.MaxInt64
		} else if at := counted.indexOf(limit); at >= 0 {
			u.Used, u.Remaining, u.ResetAfter = res.Limits[at].Used, res.Limits[at].Remaining, res.Limits[at].ResetAfter
		}
		u.ResetAt = time.UnixMicro(res.UnixMicro).Add(u.ResetAfter).UTC()
	}
	return usage, nil
}

// A ShareEvent says that a key has used a share of a quota, for "you have used 80%".
type ShareEvent struct {
	// Name is the Limiter's, or the Charge's Label.
	Name string
	// Key may be a credential.
	Key   string
	Limit Limit
	// Percent is the one of Config.Shares that the key has reached.
	Percent int

	_ [0]func()
}

// checkShares returns an error that starts with the selector of the field at fault.
func (cfg *Config) checkShares(features store.LimitFeatures) error {
	switch {
	case len(cfg.Shares) == 0 && cfg.OnShare == nil:
		return nil
	case len(cfg.Shares) == 0 || cfg.OnShare == nil:
		return errors.New(".Shares and Config.OnShare go together; set both, as in Shares: []int{80, 100}")
	case len(cfg.Shares) > 4 || slices.Min(cfg.Shares) < 1 || slices.Max(cfg.Shares) > 100:
		return fmt.Errorf(".Shares is %v; list up to 4 percentages from 1 to 100", cfg.Shares)
	case !features.Shares:
		return errors.New(".Shares is set, but the store cannot report them; use another store")
	case cfg.LimitsFor == nil && !slices.ContainsFunc(cfg.Limits, func(l Limit) bool { return l.Algorithm == FixedWindow || l.unlimited }):
		return errors.New(`.Shares is set, but no limit has windows to report them in; use one such as "1000/month" or "1000/day fixed_window"`)
	}
	return nil
}

// tellShares passes on the shares that the store has named in d.
func (l *Limiter) tellShares(ctx context.Context, d *Decision) {
	for i, limit := range d.plan.limits {
		for j, percent := range l.shares {
			if d.passed.Has(i, j) {
				l.onShare(ctx, ShareEvent{Name: d.name(l), Key: d.key, Limit: limit, Percent: percent})
			}
		}
	}
}
