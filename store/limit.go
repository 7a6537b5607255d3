package store

import (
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

// A Limit is a limit as a back end sees it. A key's state belongs to the whole
// of this value: limits that are equal share it, and no others do.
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
}

// A LimitSet is the limits of one decision, checked and prepared once. It never changes.
type LimitSet quota.Set

// NewLimitSet prepares from 1 to 16 different limits, in the namespace name.
func NewLimitSet(name string, limits ...Limit) (*LimitSet, error) {
	values := make([]quota.Values, len(limits))
	for i, l := range limits {
		if l.Burst == 0 {
			l.Burst = l.Count
		}
		values[i] = quota.Values{
			Algorithm: quota.Algorithm(l.Algorithm), Count: l.Count, Period: quota.Micros(l.Period),
			Capacity: l.Burst, PerRequest: l.PerRequest,
		}
	}
	set, err := quota.NewSet(name, values...)
	if err != nil {
		return nil, fmt.Errorf("store: %w", err)
	}
	return (*LimitSet)(set), nil
}

// Name returns the namespace. Equal keys in different namespaces share nothing.
func (s *LimitSet) Name() string { return (*quota.Set)(s).Name() }

// Len returns the number of limits.
func (s *LimitSet) Len() int { return len((*quota.Set)(s).Rules()) }

// At returns the i-th limit.
func (s *LimitSet) At(i int) Limit {
	r := &(*quota.Set)(s).Rules()[i]
	return Limit{Algorithm: Algorithm(r.Algorithm), Count: r.Count, Period: quota.Duration(r.Period), Burst: r.Capacity, PerRequest: r.PerRequest}
}
