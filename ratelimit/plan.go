package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/mend"
	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/store"
)

// A LimitError says why a list of limits cannot be used.
type LimitError struct {
	// Limit is the one at fault, as text. It is empty for a fault of the whole list.
	Limit string
	// Err is the cause.
	Err error
}

func (e *LimitError) Error() string {
	if e.Limit == "" {
		return e.Err.Error()
	}
	return fmt.Sprintf("limit %q: %v", e.Limit, e.Err)
}

func (e *LimitError) Unwrap() error { return e.Err }

// CheckLimits returns a [*LimitError] unless st can decide these limits together
// for one key. It changes nothing in st.
func CheckLimits(st store.Limiter, limits []Limit) error {
	_, err := newPlan(nil, defaultName, st.LimitFeatures(), limits)
	return err
}

// A plan is a list of limits, checked and prepared for one Limiter.
type plan struct {
	owner  *Limiter
	given  []Limit // as the user listed them
	limits []Limit // without Unlimited and repeats; in the order of set

	set     *store.LimitSet   // nil if the plan admits or refuses everything
	singles []*store.LimitSet // each limit of set alone
	locks   bool              // a limit has a lockout
	quota   int               // the index of the longest quota, or -1
	maxCost int64
	dearest int // the index of the limit that sets maxCost, or of one whose count is 0

	share atomic.Pointer[share] // the latest that an outage needed; nothing else changes
}

func (p *plan) needsState(cost int64) bool { return p.set != nil && uint64(cost) <= uint64(p.maxCost) }

func newPlan(owner *Limiter, name string, features store.LimitFeatures, given []Limit) (*plan, error) {
	if len(given) == 0 {
		return nil, &LimitError{Err: mend.New("the list is empty", "to admit everything, list Unlimited()")}
	}
	if len(given) > quota.MaxLimits {
		return nil, &LimitError{Err: fmt.Errorf("a key takes at most %d limits, not %d", quota.MaxLimits, len(given))}
	}
	p := &plan{owner: owner, given: slices.Clone(given), quota: -1, maxCost: math.MaxInt64}
	for _, limit := range given {
		if err := p.add(limit, features); err != nil {
			return nil, &LimitError{limit.String(), err}
		}
	}
	if p.dearest = slices.IndexFunc(p.limits, func(l Limit) bool { return l.Count == 0 }); p.dearest >= 0 || len(p.limits) == 0 {
		return p, nil
	}
	values := make([]quota.Values, len(p.limits))
	for i, l := range p.limits {
		if values[i] = l.values(); !l.PerRequest && l.Capacity() < p.maxCost {
			p.maxCost, p.dearest = l.Capacity(), i
		}
	}
	set, err := quota.NewSet(name, values...)
	if err == nil && owner != nil && len(owner.shares) > 0 {
		set, err = set.WithShares(owner.shares)
	}
	if err != nil {
		return nil, &LimitError{Err: err}
	}
	p.set, p.quota = (*store.LimitSet)(set), set.Quota()
	for i := range values {
		p.singles = append(p.singles, (*store.LimitSet)(set.Single(i)))
	}
	return p, nil
}

func (p *plan) add(limit Limit, features store.LimitFeatures) error {
	// Equal limits have one state, to be charged once.
	if err := limit.check(); err != nil || limit.unlimited || p.indexOf(limit) >= 0 {
		return err
	}
	switch v := limit.values(); {
	case limit.Name != "" && slices.ContainsFunc(p.limits, func(other Limit) bool { return other.Name == limit.Name }):
		return errors.New("another limit has the same name")
	case !slices.Contains(features.Algorithms, limit.Algorithm):
		return mend.New(fmt.Sprintf("the store has no %v", limit.Algorithm), fmt.Sprintf("it has %v", features.Algorithms))
	case len(p.limits) > 0 && !features.SeveralLimits:
		return mend.New("the store decides only one limit for a key", "use a Limiter for each")
	case (v.BillingDay != 0 || v.Zone != "") && !features.Calendar:
		return mend.New("the store has no calendar months or time zones", "use a fixed period in UTC")
	case v.Lockout != 0 && !features.Lockout:
		return mend.New("the store has no lockouts", "leave that out")
	}
	p.locks = p.locks || limit.values().Lockout != 0
	p.limits = append(p.limits, limit)
	return nil
}

func (p *plan) indexOf(limit Limit) int {
	return slices.IndexFunc(p.limits, func(other Limit) bool { return other.values() == limit.values() })
}

// newStatelessPlan has a period that nobody uses, so that it takes over no other limit's state.
func (l *Limiter) newStatelessPlan() (*plan, error) {
	limit := Limit{Count: 1, Period: 997 * time.Millisecond}
	if len(l.features.Algorithms) > 0 {
		limit.Algorithm = l.features.Algorithms[0]
	}
	return newPlan(nil, l.guard.name, l.features, []Limit{limit})
}

// A planCache remembers recent lists of limits. A plan that is pushed out is only prepared again.
type planCache struct {
	once  sync.Once
	seed  maphash.Seed
	slots *[1024]atomic.Pointer[plan]
}

// plan returns the limits that apply to c.
func (c *Charge) plan(ctx context.Context) (p *plan, err error) {
	l, limits := c.Limiter, c.Limits
	if limits == nil && l.fixed != nil {
		return l.fixed, nil
	} else if limits == nil {
		if limits, err = l.limitsFor(ctx, c.Key); err != nil {
			return nil, fmt.Errorf("%w: Config.LimitsFor: %w", ErrNoLimits, err)
		}
	}
	cache := &l.plans
	cache.once.Do(func() { cache.seed, cache.slots = maphash.MakeSeed(), new([1024]atomic.Pointer[plan]) })
	var hash uint64
	for _, limit := range limits[:min(len(limits), quota.MaxLimits)] {
		hash = hash*31 + maphash.Comparable(cache.seed, limit)
	}
	slot := &cache.slots[hash%uint64(len(cache.slots))]
	if p = slot.Load(); p == nil || !slices.Equal(p.given, limits) {
		if p, err = newPlan(l, l.guard.name, l.features, limits); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrNoLimits, err)
		}
		slot.Store(p)
	}
	return p, nil
}
