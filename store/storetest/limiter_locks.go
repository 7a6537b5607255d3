package storetest

import (
	"time"

	"github.com/weir/weir/store"
)

// locking returns a limit with a lockout from 15 minutes to an hour.
func (c *limitCase) locking(count int64, period time.Duration) store.Limit {
	c.t.Helper()
	c.need(c.has.Lockout, "Lockout")
	limit := c.limit(count, period)
	limit.Lockout, limit.MaxLockout = 15*time.Minute, time.Hour
	return limit
}

// wantLock allows for the time that passes on a real clock.
func (c *limitCase) wantLock(res store.TakeResult, lock store.Lock, left time.Duration) {
	c.t.Helper()
	late := left - res.RetryAfter
	if res.Lock != lock || res.Remaining != 0 || res.ResetAfter < res.RetryAfter || late < 0 || late > time.Minute || late > 0 && c.Advance != nil {
		c.t.Fatalf("got %+v; want lock %d for %v, with none remaining", res, lock, left)
	}
}

func (c *limitCase) lockout() {
	set := c.set(c.limit(100, time.Second), c.locking(5, time.Minute))
	c.toEdge(time.Minute)
	offend := func(length time.Duration) {
		c.t.Helper()
		c.allow(set, 5, 0)
		c.wantLock(c.refuse(set, 1), store.LockedOut, length)
		c.Advance(length - time.Second)
		for range 3 {
			res := c.refuse(set, 1)
			if c.wantLock(res, store.LockedOut, time.Second); res.Limit != 1 {
				c.t.Fatalf("got %+v; want it to name the limit with the lockout", res)
			}
		}
		c.Advance(time.Second)
	}
	for _, length := range []time.Duration{15 * time.Minute, 30 * time.Minute, time.Hour, time.Hour} {
		offend(length)
	}
	c.Advance(time.Hour)
	offend(time.Hour)
	c.Advance(time.Hour + time.Minute)
	offend(15 * time.Minute)
}

func (c *limitCase) lockoutCause() {
	c.need(c.has.Peek, "Peek")
	locking := c.locking(3, decade)
	set := c.set(c.limit(2, decade-time.Hour), locking)
	c.allow(set, 2, 0)
	c.refuse(set, 1)
	c.take(set, 2, true)
	c.allow(c.set(locking), 0, 1)
	c.refuse(set, 2)
	c.wantLock(c.take(c.set(c.limit(1, time.Second)), 1, true), store.LockedOut, 15*time.Minute)
}

func (c *limitCase) blockFor(d time.Duration) {
	c.t.Helper()
	if err := extra[store.Blocker](c).Block(c.t.Context(), store.BlockRequest{Name: c.name, Key: c.key, For: d}); err != nil {
		c.t.Fatalf("Block for %v: %v", d, err)
	}
	c.Store, c.Replica = c.Replica, c.Store
}

func (c *limitCase) block() {
	set := c.set(c.limit(5, decade))
	c.blockFor(time.Hour)
	c.blockFor(time.Minute)
	for range 2 {
		c.wantLock(c.refuse(set, 1), store.Blocked, time.Hour)
	}
	if _, ok := c.Store.(store.UsageReader); ok {
		if u := c.read(set); u.BlockedFor < 59*time.Minute || u.LockedOutFor != 0 || u.Limits[0].Remaining != 5 {
			c.t.Errorf("Usage = %+v; want an hour's block, and nothing used", u)
		}
	}
	key := c.key
	c.key = "other"
	c.allow(set, 1, 4)
	c.blockFor(1<<63 - 1)
	c.refuse(set, 1)
	if c.key = key; c.Advance != nil {
		c.Advance(time.Hour - time.Millisecond)
		c.refuse(set, 1)
		c.Advance(time.Millisecond)
		c.allow(set, 1, 4)
	}
}

func (c *limitCase) lift() {
	c.need(c.has.Reset, "Reset")
	set := c.set(c.locking(5, decade))
	lock := func() {
		c.t.Helper()
		c.refuse(set, 5)
		c.wantLock(c.refuse(set, 0), store.LockedOut, 15*time.Minute)
		c.blockFor(time.Hour)
	}
	c.allow(set, 2, 3)
	lock()
	c.blockFor(0)
	c.allow(set, 1, 2)
	lock()
	if err := c.Store.Reset(c.t.Context(), store.ResetRequest{Name: c.name, Key: c.key}); err != nil {
		c.t.Fatal(err)
	}
	c.allow(set, 1, 4)
}
