package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"slices"
	"sync/atomic"

	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/store"
)

// A plan is a list of limits, checked and prepared for one Limiter. It never changes.
type plan struct {
	owner  *Limiter
	given  []Limit // as the user listed them
	limits []Limit // without Unlimited and repeats; in the order of set

	set     *store.LimitSet   // nil if the plan admits or refuses everything
	singles []*store.LimitSet // each limit of set alone
	maxCost int64
	dearest int // the index of the limit that sets maxCost, or of one whose count is 0
}

func (p *plan) rules() []quota.Rule { return (*quota.Set)(p.set).Rules() }

func (l *Limiter) newPlan(given []Limit) (*plan, error) {
	if len(given) == 0 {
		return nil, errors.New("the list is empty; to admit everything, list Unlimited()")
	}
	if len(given) > quota.MaxLimits {
		return nil, fmt.Errorf("a key takes at most %d limits, not %d", quota.MaxLimits, len(given))
	}
	p := &plan{owner: l, given: slices.Clone(given), maxCost: math.MaxInt64}
	for _, limit := range given {
		if err := p.add(limit, l.features); err != nil {
			return nil, fmt.Errorf("limit %q: %w", limit.String(), err)
		}
	}
	if i := slices.IndexFunc(p.limits, func(l Limit) bool { return l.Count == 0 }); i >= 0 || len(p.limits) == 0 {
		p.dearest = i
		return p, nil
	}
	limits := make([]store.Limit, len(p.limits))
	for i, l := range p.limits {
		limits[i] = store.Limit{Algorithm: l.Algorithm, Count: l.Count, Period: l.Period, Burst: l.Burst, PerRequest: l.PerRequest}
		if !l.PerRequest && l.Capacity() < p.maxCost {
			p.maxCost, p.dearest = l.Capacity(), i
		}
	}
	var err error
	if p.set, err = store.NewLimitSet(l.name, limits...); err != nil {
		return nil, err
	}
	for i := range limits {
		p.singles = append(p.singles, (*store.LimitSet)((*quota.Set)(p.set).Single(i)))
	}
	return p, nil
}

func (p *plan) add(limit Limit, features store.LimitFeatures) error {
	if err := limit.check(); err != nil || limit.unlimited {
		return err
	}
	for _, other := range p.limits {
		if other.values() == limit.values() {
			return nil // one state, to be charged once
		}
		if limit.Name != "" && other.Name == limit.Name {
			return errors.New("another limit has the same name")
		}
	}
	switch {
	case !slices.Contains(features.Algorithms, limit.Algorithm):
		return fmt.Errorf("the store has no %v; it has %v", limit.Algorithm, features.Algorithms)
	case len(p.limits) > 0 && !features.SeveralLimits:
		return errors.New("the store decides only one limit for a key; use a Limiter for each")
	}
	p.limits = append(p.limits, limit)
	return nil
}

// A planCache remembers recent answers of Config.LimitsFor. A plan that is
// pushed out is only prepared again.
type planCache struct {
	seed  maphash.Seed
	slots [1024]atomic.Pointer[plan]
}

func (l *Limiter) planFor(ctx context.Context, key string) (*plan, error) {
	limits, err := l.limitsFor(ctx, key)
	if err != nil {
		return nil, fmt.Errorf("%w: Config.LimitsFor: %w", ErrNoLimits, err)
	}
	var hash uint64
	for _, limit := range limits[:min(len(limits), quota.MaxLimits)] {
		hash = hash*31 + maphash.Comparable(l.plans.seed, limit)
	}
	slot := &l.plans.slots[hash%uint64(len(l.plans.slots))]
	p := slot.Load()
	if p == nil || !slices.Equal(p.given, limits) {
		if p, err = l.newPlan(limits); err != nil {
			return nil, fmt.Errorf("%w: Config.LimitsFor: %w", ErrNoLimits, err)
		}
		slot.Store(p)
	}
	return p, nil
}
