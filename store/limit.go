package store

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"github.com/weir/weir/internal/quota"
)

// An Algorithm is the way that a limit counts. The ratelimit package, which has
// the same constants, says how to choose one.
type Algorithm uint8

const (
	// TokenBucket holds Burst tokens, and gains Count of them evenly over each Period.
	TokenBucket = Algorithm(quota.TokenBucket)
	// FixedWindow admits Count in each Period, counted from the Unix epoch.
	FixedWindow = Algorithm(quota.FixedWindow)
	// SlidingWindow is FixedWindow, with the window before counted in proportion
	// to how much of it lies within the last Period, rounded up.
	SlidingWindow = Algorithm(quota.SlidingWindow)
	// SlidingLog admits Count in any span of one Period.
	SlidingLog = Algorithm(quota.SlidingLog)
)

// String returns a name such as "token_bucket".
func (a Algorithm) String() string {
	if a > SlidingLog {
		return "algorithm_" + strconv.Itoa(int(a))
	}
	return [...]string{"token_bucket", "fixed_window", "sliding_window", "sliding_log"}[a]
}

// A Limit is a limit as a back end sees it. Limits that are equal share a key's
// state. With [LimitFeatures].CarriesUsage, a limit that has no state yet takes
// over that of one with the same Algorithm, Period, PerRequest and BillingDay,
// unless that one is in the same LimitSet.
type Limit struct {
	_ struct{}

	Algorithm Algorithm
	// Count is at least 1.
	Count int64
	// Period is a whole number of microseconds. NewLimitSet rounds it up.
	Period time.Duration
	// Burst is the capacity. NewLimitSet turns zero into Count.
	Burst int64
	// PerRequest counts each request as 1, whatever its cost.
	PerRequest bool

	// BillingDay, from 1 to 31, makes a FixedWindow a calendar month that starts
	// on that day, or on the last day of a shorter month. Period is then 30 days.
	BillingDay int
	// Zone is the IANA time zone at whose midnight a FixedWindow of a month, or of
	// a Period of 24 hours, starts. Empty means UTC.
	Zone string

	// Lockout is how long a refusal by this limit locks the key. Each further one
	// doubles that, up to MaxLockout; a request that meets the lock changes nothing.
	// The doubling is forgotten MaxLockout plus Period after a lock has ended.
	// NewLimitSet turns a zero MaxLockout into Lockout.
	Lockout, MaxLockout time.Duration
}

// A LimitSet is the limits of one decision, checked and prepared once. It never changes.
type LimitSet quota.Set

// NewLimitSet prepares from 1 to 16 different limits, in the namespace name.
func NewLimitSet(name string, limits ...Limit) (*LimitSet, error) {
	values := make([]quota.Values, len(limits))
	for i, l := range limits {
		values[i] = quota.Values{
			Algorithm: quota.Algorithm(l.Algorithm), Count: l.Count, Period: quota.Micros(l.Period),
			Capacity: cmp.Or(l.Burst, l.Count), PerRequest: l.PerRequest, BillingDay: l.BillingDay, Zone: l.Zone,
			Lockout: quota.Micros(l.Lockout), MaxLockout: quota.Micros(cmp.Or(l.MaxLockout, l.Lockout)),
		}
	}
	set, err := quota.NewSet(name, values...)
	if err != nil {
		return nil, fmt.Errorf("store: %w", err)
	}
	return (*LimitSet)(set), nil
}

// WithShares returns s with up to 4 shares, in rising percent from 1 to 100, that
// [TakeResult].Passed reports for each of its fixed windows.
func (s *LimitSet) WithShares(percents ...int) (*LimitSet, error) {
	set, err := (*quota.Set)(s).WithShares(percents)
	if err != nil {
		return nil, fmt.Errorf("store: %w", err)
	}
	return (*LimitSet)(set), nil
}

// Shares returns what WithShares was given, which the caller must not change.
func (s *LimitSet) Shares() []int { return (*quota.Set)(s).Shares() }

// Name returns the namespace. Equal keys in different namespaces share nothing.
func (s *LimitSet) Name() string { return (*quota.Set)(s).Name() }

// Len returns the number of limits.
func (s *LimitSet) Len() int { return len((*quota.Set)(s).Rules()) }

// At returns the i-th limit.
func (s *LimitSet) At(i int) Limit {
	r := &(*quota.Set)(s).Rules()[i]
	return Limit{
		Algorithm: Algorithm(r.Algorithm), Count: r.Count, Period: quota.Duration(r.Period), Burst: r.Capacity, PerRequest: r.PerRequest,
		BillingDay: r.BillingDay, Zone: r.Zone, Lockout: quota.Duration(r.Lockout), MaxLockout: quota.Duration(r.MaxLockout),
	}
}
