// Package quotatest makes random limits, costs and times for property tests.
package quotatest

import (
	"math/rand/v2"
	"slices"

	"github.com/weir/weir/internal/quota"
)

// upTo returns a number from 1 to most, with every magnitude about as likely.
func upTo(rng *rand.Rand, most int64) int64 {
	for most > 10 && rng.IntN(4) > 0 {
		most /= 10
	}
	return 1 + rng.Int64N(most)
}

// Limits returns n different valid limits, from the smallest to the largest.
func Limits(rng *rand.Rand, n int) (limits []quota.Values) {
	for len(limits) < n {
		v := quota.Values{
			Algorithm:  quota.Algorithm(rng.IntN(4)),
			Count:      upTo(rng, []int64{100, 100, 1e10, quota.MaxCount}[rng.IntN(4)]),
			Period:     upTo(rng, []int64{1e8, 1e8, quota.MaxPeriod / 10}[rng.IntN(3)]),
			PerRequest: rng.IntN(5) == 0,
		}
		if v.Capacity = v.Count; v.Algorithm == quota.TokenBucket && rng.IntN(2) == 0 {
			v.Capacity = upTo(rng, 3*v.Count)
		}
		if v.Check() == nil && !slices.Contains(limits, v) {
			limits = append(limits, v)
		}
	}
	return limits
}

// Dress may put a limit on the calendar, and may give it a lockout.
func Dress(rng *rand.Rand, v quota.Values) quota.Values {
	switch rng.IntN(6) {
	case 0:
		v.Algorithm, v.Capacity, v.Period, v.BillingDay, v.Zone = quota.FixedWindow, v.Count, quota.Month, 31-rng.IntN(4)*10, zone(rng)
	case 1:
		v.Algorithm, v.Capacity, v.Period, v.Zone = quota.FixedWindow, v.Count, quota.Day, zone(rng)
	}
	if rng.IntN(6) == 0 {
		v.Lockout = upTo(rng, v.Period)
		v.MaxLockout = v.Lockout * (1 + rng.Int64N(5))
	}
	return v
}

func zone(rng *rand.Rand) string {
	return []string{"", "Europe/Lisbon", "America/Havana", "Australia/Lord_Howe", "Etc/GMT-14"}[rng.IntN(5)]
}

// Change returns a valid limit that takes over v's usage: one with another count, burst or zone.
func Change(rng *rand.Rand, v quota.Values) quota.Values {
	for {
		c := v
		switch n := upTo(rng, 3*v.Count); {
		case v.Algorithm == quota.TokenBucket && rng.IntN(3) == 0:
			c.Capacity = n
		case (v.BillingDay != 0 || v.Zone != "") && rng.IntN(3) == 0:
			c.Zone = zone(rng)
		default:
			c.Count, c.Capacity = n, n
		}
		if c.Check() == nil {
			return c
		}
	}
}

// Set prepares valid limits.
func Set(limits ...quota.Values) *quota.Set {
	set, err := quota.NewSet("test", limits...)
	if err != nil {
		panic(err)
	}
	return set
}

// IDs spells a set's limits, for a failure's message.
func IDs(set *quota.Set) (ids []string) {
	for _, r := range set.Rules() {
		ids = append(ids, r.ID)
	}
	return ids
}

// Cost returns a cost that can pass.
func Cost(rng *rand.Rand, set *quota.Set) int64 {
	most := min(set.MaxCost(), quota.MaxCount)
	return []int64{0, 1, most, upTo(rng, most), 1 + rng.Int64N(most)}[rng.IntN(5)]
}

// Step returns a lapse of time on the scale of one of the limits, or of a lease.
func Step(rng *rand.Rand, set *quota.Set) int64 {
	period := set.Rules()[rng.IntN(len(set.Rules()))].Period
	return []int64{0, 0, upTo(rng, period), upTo(rng, period), upTo(rng, 2*period), upTo(rng, 2e6)}[rng.IntN(6)]
}
