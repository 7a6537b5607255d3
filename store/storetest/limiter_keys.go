package storetest

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/store"
)

// together returns a function that charges requests in one step, on the given handle.
// It skips the case if the back end cannot do that for these keys.
func (c *limitCase) together(probe ...store.TakeRequest) func(store.Limiter, ...store.TakeRequest) []store.TakeResult {
	c.t.Helper()
	extra[store.MultiLimiter](c)
	takeAll := func(s store.Limiter, requests []store.TakeRequest) ([]store.TakeResult, error) {
		charges := make([]store.Charge, len(requests))
		for i, req := range requests {
			charges[i] = store.Charge{Store: s, TakeRequest: req}
		}
		return s.(store.MultiLimiter).TakeAll(c.t.Context(), charges)
	}
	for i := range probe {
		probe[i].Cost = 0
	}
	_, err := takeAll(c.Store, probe)
	c.need(!errors.Is(err, store.ErrApart), "one place for these keys")
	return func(s store.Limiter, requests ...store.TakeRequest) []store.TakeResult {
		results, err := takeAll(s, requests)
		if err != nil || len(results) != len(requests) {
			c.t.Errorf("TakeAll = %+v, %v; want a result for each of %d charges", results, err, len(requests))
			return make([]store.TakeResult, len(requests))
		}
		return results
	}
}

// orgAndUser returns requests of cost 1 for two keys in two namespaces.
func (c *limitCase) orgAndUser(org, user store.Limit) (_, _ store.TakeRequest) {
	users := *c
	users.name += " users"
	return store.TakeRequest{Limits: c.set(org), Key: c.key, Cost: 1}, store.TakeRequest{Limits: users.set(user), Key: c.key, Cost: 1}
}

func (c *limitCase) severalKeys() {
	org, user := c.orgAndUser(c.limit(10, decade), c.limit(3, decade))
	takeAll := c.together(org, user)
	user.Cost = 2
	if res := takeAll(c.Store, org, user); !res[0].Allowed || !res[1].Allowed || res[0].Remaining != 9 || res[1].Remaining != 1 {
		c.t.Fatalf("got %+v; want both allowed, with 9 and 1 remaining", res)
	}
	res := takeAll(c.Replica, org, user)
	if res[0].Allowed || res[1].Allowed || res[0].Remaining != 9 || res[0].RetryAfter != 0 || res[1].RetryAfter == 0 {
		c.t.Fatalf("got %+v; want both refused, with 9 remaining for the first, and a RetryAfter for the second alone", res)
	}
	takeAll(c.Store, user, org)
	c.allow(org.Limits, 9, 0)
	user.Cost = 1
	takeAll(c.Store, user, org)
	c.allow(user.Limits, 1, 0)
}

// The organisation has room for exactly what the colleagues and the greedy user may have.
func (c *limitCase) greedyKey() {
	org, greedy := c.orgAndUser(c.limit(23, decade), c.limit(3, decade))
	takeAll := c.together(org, greedy)
	var wg sync.WaitGroup
	var admitted atomic.Int64
	for i := range 100 {
		handle := []store.Limiter{c.Store, c.Replica}[i%2]
		wg.Go(func() {
			if takeAll(handle, [][]store.TakeRequest{{org, greedy}, {greedy, org}}[i/2%2]...)[0].Allowed {
				admitted.Add(1)
			}
		})
		if i%5 == 0 {
			wg.Go(func() {
				if res, err := handle.Take(c.t.Context(), org); err != nil || !res.Allowed {
					c.t.Errorf("a colleague got %+v, %v; want it allowed", res, err)
				}
			})
		}
	}
	wg.Wait()
	if n := admitted.Load(); n != 3 {
		c.t.Errorf("the greedy user got %d; want 3", n)
	}
	c.refuse(org.Limits, 1)
}

func (c *limitCase) lockoutAmongKeys() {
	org, user := c.orgAndUser(c.locking(10, decade), c.locking(1, decade))
	takeAll := c.together(org, user)
	takeAll(c.Store, org, user)
	if res := takeAll(c.Replica, org, user); res[0].Lock != store.Unlocked || res[1].Lock != store.LockedOut {
		c.t.Errorf("got %+v; want only the second key locked out", res)
	}
	c.allow(org.Limits, 1, 8)
	c.wantLock(c.refuse(user.Limits, 0), store.LockedOut, 15*time.Minute)
}
