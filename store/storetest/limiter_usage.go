package storetest

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/store"
)

const day = 24 * time.Hour

func (c *limitCase) namesRefuser() {
	c.need(c.has.NamesRefuser, "NamesRefuser")
	requests := c.limit(3, decade)
	requests.PerRequest = true
	set := c.set(requests, c.limit(100, decade))
	c.allow(set, 60, 2)
	if res := c.refuse(set, 60); res.Limit != 1 || res.Remaining != 40 {
		c.t.Errorf("got %+v; want limit 1 with its 40 remaining, although limit 0 has less", res)
	}
}

func (c *limitCase) carryOver() {
	c.need(c.has.CarriesUsage, "CarriesUsage")
	for _, step := range [][2]int{{10, 10}, {12, 2}, {11, 0}, {5, 0}, {15, 3}} {
		if got := c.drain(c.set(c.limit(int64(step[0]), decade)), step[1]+2); got != step[1] {
			c.t.Fatalf("under 10, 12, 11, 5 and 15 in turn, the count %d admitted %d; want %d", step[0], got, step[1])
		}
	}
	c.allow(c.set(c.limit(15, decade-time.Hour)), 1, 14) // another period starts fresh
	if burst := c.limit(15, decade); c.algorithm == store.TokenBucket {
		burst.Burst = 20
		c.allow(c.set(burst), 1, 4)
	}
}

func (c *limitCase) rollout() {
	c.need(c.has.CarriesUsage, "CarriesUsage")
	old, changed := c.set(c.limit(7, decade)), c.set(c.limit(9, decade))
	for used := int64(0); used < 6; used += 2 {
		c.allow(old, 1, 7-used-1)
		c.allow(changed, 1, 9-used-2)
	}
	c.allow(changed, 2, 1)
	c.refuse(old, 1)
	c.allow(changed, 1, 0)
}

func (c *limitCase) neighbours() {
	c.need(c.has.CarriesUsage, "CarriesUsage")
	low, high := c.limit(5, decade), c.limit(9, decade)
	c.allow(c.set(low, high), 2, 3)
	c.allow(c.set(low), 1, 2)
	c.allow(c.set(c.limit(20, decade), high), 1, 6)
	c.allow(c.set(c.limit(20, decade)), 1, 15)
}

func (c *limitCase) waitAfterChange() {
	c.need(c.has.CarriesUsage, "CarriesUsage")
	for _, count := range []int64{1, 59, 600} {
		c.toEdge(time.Minute)
		c.key += "+"
		c.allow(c.set(c.limit(60, time.Minute)), 60, 0)
		changed := c.set(c.limit(count, time.Minute))
		wait := c.refuse(changed, count).RetryAfter
		if wait > 2*time.Minute {
			c.t.Fatalf("after a change from 60 to %d a minute, RetryAfter = %v; want no more than it was under either", count, wait)
		}
		c.Advance(wait)
		c.allow(changed, count, 0)
	}
}

func (c *limitCase) read(set *store.LimitSet) store.UsageResult {
	c.t.Helper()
	res, err := extra[store.UsageReader](c).Usage(c.t.Context(), store.UsageRequest{Limits: set, Key: c.key})
	if err != nil || len(res.Limits) != set.Len() {
		c.t.Fatalf("Usage = %+v, %v; want an entry for each of %d limits", res, err, set.Len())
	}
	return res
}

func (c *limitCase) usage() {
	requests := c.limit(3, decade)
	requests.PerRequest = true
	set := c.set(c.limit(10, decade), requests)
	if u := c.read(set).Limits[0]; u.Used != 0 || u.Remaining != 10 || (u.ResetAfter > 0) != (c.algorithm == store.FixedWindow) {
		c.t.Errorf("a new key has %+v; want it whole, with a reset only for a fixed window", u)
	}
	charge := c.allow(set, 4, 2)
	for range 2 {
		u := c.read(set).Limits
		if u[0].Used != 4 || u[0].Remaining != 6 || u[1].Used != 1 || u[1].Remaining != 2 || (u[1].ResetAfter-charge.ResetAfter).Abs() > time.Minute {
			c.t.Errorf("got %+v; want 4 of 10 used, and 1 of 3 with the reset of %+v", u, charge)
		}
	}
	c.settle(set, charge, 8)
	if u := c.read(set).Limits[0]; u.Used != 12 || u.Remaining != 0 {
		c.t.Errorf("a key in debt has %+v; want 12 used and none remaining", u)
	}
}

func (c *limitCase) withShares(limits ...store.Limit) *store.LimitSet {
	c.t.Helper()
	c.need(c.has.Shares && c.algorithm == store.FixedWindow, "shares of this algorithm")
	set, err := c.set(limits...).WithShares(50, 80, 100)
	if err != nil {
		c.t.Fatal(err)
	}
	return set
}

func (c *limitCase) shares() {
	set := c.withShares(c.limit(1000, day), c.limit(9, time.Minute))
	want := func(res store.TakeResult, shares ...int) {
		c.t.Helper()
		for j, percent := range set.Shares() {
			if res.Passed.Has(0, j) || res.Passed.Has(1, j) != slices.Contains(shares, percent) {
				c.t.Fatalf("got %+v; want it to have passed %v of the second limit", res, shares)
			}
		}
	}
	for range 2 {
		c.toEdge(time.Minute)
		want(c.allow(set, 4, 5))
		charge := c.allow(set, 1, 4)
		want(charge, 50)
		c.settle(set, charge, -5)
		want(c.allow(set, 7, 2))
		c.settle(set, charge, 2)
		want(c.take(set, 1, true))
		want(c.refuse(set, 1), 80, 100)
		want(c.refuse(set, 1))
	}
}

func (c *limitCase) sharesAfterChange() {
	c.need(c.has.CarriesUsage, "CarriesUsage")
	old, raised := c.withShares(c.limit(10, decade)), c.withShares(c.limit(16, decade))
	c.allow(old, 10, 0)
	for used := int64(11); used <= 16; used++ {
		want := map[int64]store.Passed{13: 1 << 1, 16: 1 << 2}[used] // half of 16 was passed under 10
		if res, onOld := c.allow(raised, 1, 16-used), c.refuse(old, 1); res.Passed != want || onOld.Passed != 0 {
			c.t.Fatalf("at %d of 16, got the shares %b, and %b under the old count; want %b and none", used, res.Passed, onOld.Passed, want)
		}
	}
}

func (c *limitCase) concurrentShares() {
	set := c.withShares(c.limit(40, decade))
	var wg sync.WaitGroup
	var reports [3]atomic.Int64
	for i := range 100 {
		wg.Go(func() {
			res, err := []store.Limiter{c.Store, c.Replica}[i%2].Take(c.t.Context(), store.TakeRequest{Limits: set, Key: c.key, Cost: 1})
			if err != nil {
				c.t.Errorf("Take: %v", err)
			}
			for j := range reports {
				if res.Passed.Has(0, j) {
					reports[j].Add(1)
				}
			}
		})
	}
	wg.Wait()
	for j, percent := range set.Shares() {
		if n := reports[j].Load(); n != 1 {
			c.t.Errorf("%d of 100 callers were told of %d%%; want 1", n, percent)
		}
	}
}

// monthly moves the clock to noon on 10 February, some years on, and returns that year and a limit.
func (c *limitCase) monthly(count int64, billingDay int, zone string) (int, store.Limit) {
	c.t.Helper()
	c.need(c.has.Calendar && c.algorithm == store.FixedWindow, "a calendar for this algorithm")
	now := c.now()
	year := now.Year()/4*4 + 5
	c.Advance(time.Date(year, time.February, 10, 12, 0, 0, 0, time.UTC).Sub(now))
	limit := c.limit(count, 30*day)
	limit.BillingDay, limit.Zone = billingDay, zone
	return year, limit
}

func (c *limitCase) wantReset(res store.TakeResult, want time.Time) {
	c.t.Helper()
	if got := time.UnixMicro(res.UnixMicro).Add(res.ResetAfter); !got.Equal(want) {
		c.t.Fatalf("the window ends at %v; want %v", got.UTC(), want)
	}
}

func (c *limitCase) month() {
	year, limit := c.monthly(3, 31, "Asia/Tokyo")
	set := c.set(limit)
	var earlier store.TakeResult
	for i, lastDay := range []int{28, 31, 30} {
		first := c.allow(set, 3, 0)
		c.wantReset(first, time.Date(year, time.February+time.Month(i), lastDay, -9, 0, 0, 0, time.UTC))
		c.settle(set, earlier, -1) // to a month that is over
		c.Advance(c.refuse(set, 1).RetryAfter - time.Millisecond)
		c.settle(set, first, -1)
		earlier = c.allow(set, 1, 0)
		c.Advance(time.Millisecond)
	}
}

func (c *limitCase) changedZone() {
	c.need(c.has.CarriesUsage, "CarriesUsage")
	year, limit := c.monthly(5, 1, "")
	c.allow(c.set(limit), 3, 2)
	limit.Count, limit.Zone = 6, "America/Lima"
	c.wantReset(c.allow(c.set(limit), 1, 2), time.Date(year, time.March, 1, 5, 0, 0, 0, time.UTC))
	limit.BillingDay = 10
	c.allow(c.set(limit), 1, 5) // another billing day is another month
}
