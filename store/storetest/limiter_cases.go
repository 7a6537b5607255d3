package storetest

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/store"
)

func (c *limitCase) capacity() {
	set := c.set(c.limit(3, decade))
	c.allow(set, 1, 2)
	c.allow(set, 0, 2)
	c.allow(set, 2, 0)
	if res := c.refuse(set, 1); res.Remaining != 0 || res.ResetAfter < res.RetryAfter {
		c.t.Errorf("the refusal is %+v; want none remaining, and a reset no sooner than the retry", res)
	}
	c.allow(set, 0, 0)
}

func (c *limitCase) refusalIsFree() {
	set := c.set(c.limit(10, decade))
	c.allow(set, 7, 3)
	if res := c.refuse(set, 4); res.Remaining != 3 {
		c.t.Errorf("the refusal is %+v; want 3 remaining", res)
	}
	c.allow(set, 3, 0)
}

func (c *limitCase) separateKeys() {
	name, long := c.name, strings.Repeat("k", 10_000)
	for _, round := range []func(*store.LimitSet){
		func(set *store.LimitSet) { c.allow(set, 1, 0) },
		func(set *store.LimitSet) { c.refuse(set, 1) },
	} {
		for _, pair := range [][2]string{
			{"", ""}, {"", "a"}, {"", "A"}, {"a", ""}, {":a", "b"}, {"", "a:b"}, {"", "}{"}, {"", "a\x00"}, {"", "\xff\r\n"},
			{"", long + "1"}, {"", long + "2"},
		} {
			c.name, c.key = name+pair[0], pair[1]
			round(c.set(c.limit(1, decade)))
		}
	}
}

// rush makes n requests at once over both handles, and returns what each admission left.
func (c *limitCase) rush(set *store.LimitSet, n int) (remaining []int64) {
	var (
		wg sync.WaitGroup
		mu sync.Mutex
	)
	for i := range n {
		wg.Go(func() {
			res, err := []store.Limiter{c.Store, c.Replica}[i%2].Take(c.t.Context(), store.TakeRequest{Limits: set, Key: c.key, Cost: 1})
			if err != nil {
				c.t.Errorf("Take: %v", err)
			}
			mu.Lock()
			defer mu.Unlock()
			if res.Allowed {
				remaining = append(remaining, res.Remaining)
			}
		})
	}
	wg.Wait()
	slices.Sort(remaining)
	return remaining
}

func (c *limitCase) concurrent() {
	if got, want := c.rush(c.set(c.limit(10, decade)), 200), []int64{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}; !slices.Equal(got, want) {
		c.t.Errorf("200 callers at a limit of 10 were admitted with %v remaining; want %v", got, want)
	}
}

func (c *limitCase) concurrentUnderLimit() {
	if got := c.rush(c.set(c.limit(1000, decade)), 200); len(got) != 200 {
		c.t.Errorf("%d of 200 callers were admitted at a limit of 1,000; want all", len(got))
	}
}

func (c *limitCase) changedLimit() {
	kept, old, changed := c.limit(5, decade), c.limit(3, decade), c.limit(4, decade)
	if c.has.CarriesUsage { // so that another count alone is no other limit
		changed.Period -= 2 * time.Hour
	}
	c.allow(c.set(old), 2, 1)
	c.allow(c.set(changed), 1, 3)
	c.allow(c.set(old), 1, 0)
	c.allow(c.set(c.limit(3, decade-time.Hour)), 1, 2)

	c.key = "beside another"
	c.allow(c.set(kept, old), 3, 0)
	c.allow(c.set(changed, kept), 1, 1)
	c.refuse(c.set(kept, old), 1)
	c.allow(c.set(kept), 1, 0)
}

func (c *limitCase) allOrNothing() {
	wide, narrow := c.limit(10, decade), c.limit(2, decade)
	both := c.set(wide, narrow)
	c.allow(both, 2, 0)
	c.refuse(both, 1)
	c.allow(c.set(wide), 1, 7)
}

func (c *limitCase) tightest() {
	c.toEdge(time.Hour)
	set := c.set(c.limit(9, time.Hour), c.limit(2, time.Second), c.limit(2, time.Minute))
	if res := c.allow(set, 2, 0); res.Limit != 2 || res.ResetAfter < time.Minute {
		c.t.Errorf("got %+v; want limit 2, which has the least remaining and the later reset", res)
	}
	if got, want := c.refuse(set, 1).RetryAfter, c.refuse(c.set(c.limit(2, time.Minute)), 1).RetryAfter; got != want {
		c.t.Errorf("RetryAfter = %v; want the longest wait, %v", got, want)
	}
}

func (c *limitCase) perRequest() {
	requests := c.limit(2, decade)
	requests.PerRequest = true
	c.allow(c.set(requests), 50, 1)
	c.allow(c.set(requests), 0, 0)
	c.refuse(c.set(requests), 0)

	c.key = "beside tokens"
	both := c.set(requests, c.limit(100, decade))
	first := c.allow(both, 99, 1)
	c.refuse(both, 2)
	c.settle(both, first, -90)
	c.allow(both, 50, 0)
	c.refuse(both, 1)
}

func (c *limitCase) peek() {
	c.need(c.has.Peek, "Peek")
	set := c.set(c.limit(2, decade))
	if res := c.take(set, 1, true); !res.Allowed || res.Remaining != 2 || res.ResetAfter != 0 {
		c.t.Errorf("a peek at a new key = %+v; want it allowed and whole", res)
	}
	c.allow(set, 2, 0)
	if res := c.take(set, 1, true); res.Allowed {
		c.t.Errorf("a peek at a spent key = %+v; want it refused", res)
	}
}

func (c *limitCase) reset() {
	c.need(c.has.Reset, "Reset")
	one, two := c.set(c.limit(1, decade)), c.set(c.limit(2, decade-time.Hour))
	for _, c.key = range []string{"other", "key"} {
		c.allow(one, 1, 0)
		c.allow(two, 2, 0)
	}
	for range 2 {
		if err := c.Store.Reset(c.t.Context(), store.ResetRequest{Name: c.name, Key: c.key}); err != nil {
			c.t.Fatal(err)
		}
	}
	c.allow(one, 1, 0)
	c.allow(two, 2, 0)
	c.key = "other"
	c.refuse(one, 1)
}

func (c *limitCase) refund() {
	set := c.set(c.limit(10, decade))
	charge := c.allow(set, 8, 2)
	c.settle(set, charge, -5)
	c.allow(set, 0, 7)
	c.settle(set, charge, -100)
	c.allow(set, 10, 0)
	c.refuse(set, 1)
}

func (c *limitCase) debt() {
	c.toEdge(time.Minute)
	set := c.set(c.limit(10, time.Minute))
	c.settle(set, c.allow(set, 5, 5), 10)
	c.refuse(set, 0)
	want := map[store.Algorithm]time.Duration{
		store.TokenBucket: 36 * time.Second, store.FixedWindow: time.Minute, store.SlidingWindow: 84 * time.Second, store.SlidingLog: time.Minute,
	}[c.algorithm]
	if got := c.refuse(set, 1).RetryAfter; got != want {
		c.t.Errorf("after 15 of 10 a minute, RetryAfter = %v; want %v", got, want)
	}
}

func (c *limitCase) lateRefund() {
	c.toEdge(time.Minute)
	set := c.set(c.limit(10, time.Minute))
	old := c.allow(set, 5, 5)
	c.Advance(old.ResetAfter + time.Second)
	c.allow(set, 10, 0)
	c.settle(set, old, -5)
	c.refuse(set, 1)
}

func (c *limitCase) waits() {
	c.toEdge(time.Minute)
	c.Advance(7 * time.Second)
	set := c.set(c.limit(7, time.Minute))
	if res := c.allow(set, 7, 0); c.algorithm == store.FixedWindow && res.ResetAfter != 53*time.Second {
		c.t.Errorf("ResetAfter = %v; want 53s, to the next minute since the epoch", res.ResetAfter)
	}
	c.Advance(c.refuse(set, 2).RetryAfter - time.Millisecond)
	c.refuse(set, 2)
	c.Advance(time.Millisecond)
	res := c.take(set, 2, false)
	if !res.Allowed {
		c.t.Fatalf("at its RetryAfter the request got %+v; want it allowed", res)
	}
	c.Advance(res.ResetAfter - time.Millisecond)
	c.refuse(set, 7)
	c.Advance(time.Millisecond)
	c.allow(set, 7, 0)
}

func (c *limitCase) stepBack() {
	c.toEdge(time.Minute)
	set := c.set(c.limit(5, time.Minute))
	c.allow(set, 5, 0)
	before := c.refuse(set, 1).RetryAfter
	c.Advance(-time.Hour)
	if got := c.refuse(set, 1).RetryAfter; got > before+time.Hour {
		c.t.Errorf("after a step back of 1h, RetryAfter went from %v to %v; want it to grow by at most the step", before, got)
	}
	c.Advance(time.Hour)
	c.refuse(set, 1)
	c.Advance(before)
	if res := c.take(set, 1, false); !res.Allowed {
		c.t.Errorf("got %+v; want it allowed at the time that was first named", res)
	}
}

func (c *limitCase) extremes() {
	for _, limit := range []store.Limit{
		c.limit(1, 365*day), c.limit(1_000_000_000, time.Second), c.limit(1_000_000_000, 30*day), c.limit(999_999_937, 30*day+time.Microsecond),
	} {
		if c.algorithm == store.SlidingLog {
			limit.Count = min(limit.Count, 10_000)
		}
		c.toEdge(limit.Period)
		set := c.set(limit)
		c.allow(set, limit.Count-1, 1)
		c.allow(set, 1, 0)
		want := limit.Period
		if c.algorithm == store.SlidingWindow {
			want *= 2
		}
		if got := c.refuse(set, limit.Count).RetryAfter; got != want {
			c.t.Errorf("at %+v, the whole count must wait %v; want %v", limit, got, want)
		}
		c.Advance(want - time.Microsecond)
		c.refuse(set, limit.Count)
		c.Advance(time.Microsecond)
		c.allow(set, limit.Count, 0)
	}
}
