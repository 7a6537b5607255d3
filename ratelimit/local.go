package ratelimit

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

// localLimits is the policy OutageLocal. It enforces this replica's share of each
// limit in memory, and owes the store what it admits. A key that the memory has
// no room for is refused by take, and only forgotten by the other methods.
type localLimits struct {
	*guard
	mu     sync.Mutex // makes a look and the charge that follows it one step
	memory func() *memstore.Store
	seen   seenQuotas

	locksUntil atomic.Int64 // the Unix microsecond after which the memory holds no lock
}

func newLocalLimits(g *guard) *localLimits {
	memory := sync.OnceValue(func() *memstore.Store { return memstore.New(memstore.Config{Logger: g.log}) })
	return &localLimits{guard: g, memory: memory, seen: newSeenQuotas()}
}

// A share is a plan with ⌈1 / replicas⌉ of each limit of another, which its given follows.
type share struct {
	*plan
	replicas int64
}

func (s *share) of(n int64) int64 { return (n + s.replicas - 1) / s.replicas }

func (s *localLimits) shareOf(whole *plan) *share {
	n := int64(s.replicas())
	if known := whole.share.Load(); known != nil && known.replicas == n {
		return known
	}
	sh, limits := &share{replicas: n}, slices.Clone(whole.limits)
	for i, l := range limits {
		limits[i].Count, limits[i].Burst = sh.of(l.Count), sh.of(l.Burst)
	}
	var err error
	features := s.memory().LimitFeatures()
	if sh.plan, err = newPlan(nil, s.name, features, limits); err != nil { // rounding has put a bucket's fill time past its bound
		sh.plan, _ = newPlan(nil, s.name, features, whole.limits)
	}
	whole.share.Store(sh)
	return sh
}

// take fills in d after the store's failure, and reports false if the memory had no room for the key.
func (s *localLimits) take(d *Decision, peek bool, failure error) bool {
	sh := s.shareOf(d.plan)
	cost := min(d.cost, sh.maxCost) // a cost above the share passes when the allowance is whole
	s.mu.Lock()
	if d.plan.quota >= 0 {
		s.lower(sh, d.plan.quota, d.key, s.seen.left(d.plan, d.key))
	}
	res, err := s.memory().Take(context.Background(), store.TakeRequest{Limits: sh.set, Key: d.key, Cost: cost, Peek: peek})
	charged := err == nil && res.Allowed && !peek
	if charged && cost < d.cost {
		s.correct(sh, d.key, res.UnixMicro, cost, d.cost, 0)
	}
	s.mu.Unlock()
	limit := sh.limits[res.Limit]
	res.Limit = slices.Index(sh.given, limit)
	if d.fill(res, err) != nil {
		return false
	}
	d.Degraded, d.source = true, fromReplica

	if d.Locked {
		s.noteLock(d.RetryAfter)
	}
	// A small share fades far more slowly than the whole would, and locks a key that the store would not.
	if exact := d.Blocked || d.Locked && sh.replicas == 1 || !d.Locked && limit.Algorithm == FixedWindow; !exact {
		d.RetryAfter = min(d.RetryAfter, limit.Period)
	}
	if charged && s.fleet != nil && !errors.Is(failure, store.ErrUnreadable) {
		debt := store.SettleRequest{Limits: d.plan.set, Key: d.key, Cost: min(d.cost, quota.MaxCount), Requests: 1, UnixMicro: d.at}
		if errors.Is(failure, store.ErrNotApplied) {
			d.source = fromReplicaUnsent
			s.fleet.Owe(debt)
		} else if doubt, ok := errors.AsType[store.DoubtfulError](failure); ok {
			doubt.IfNotApplied(func() { s.fleet.Owe(debt) })
		}
	}
	return true
}

// correct moves a charge from one cost to another. No limit is charged more than
// its whole share, since a debt would keep the key waiting for many periods.
func (s *localLimits) correct(sh *share, key string, at, from, to, requests int64) {
	for i, l := range sh.limits {
		_ = s.memory().Settle(context.Background(), store.SettleRequest{
			Limits: sh.singles[i], Key: key, Cost: min(to, l.Capacity()) - min(from, l.Capacity()), Requests: requests, UnixMicro: at,
		})
	}
}

// settle applies to the memory a change in d's cost. The store is owed it too,
// unless that would refund a charge that the store may never have had.
func (s *localLimits) settle(d *Decision, from int64, change store.SettleRequest) {
	s.correct(s.shareOf(d.plan), d.key, d.at, from, from+change.Cost, change.Requests)
	if change.Cost > 0 {
		change.UnixMicro = time.Now().UnixMicro()
	}
	if d.source == fromReplicaUnsent || s.fleet != nil && change.Cost > 0 {
		s.fleet.Owe(change)
	}
}

func (s *localLimits) look(set *store.LimitSet, key string) store.TakeResult {
	res, _ := s.memory().Take(context.Background(), store.TakeRequest{Limits: set, Key: key, Peek: true}) // a look needs no room
	return res
}

func (s *localLimits) block(key string, d time.Duration) {
	s.noteLock(d)
	_ = s.memory().Block(context.Background(), store.BlockRequest{Name: s.name, Key: key, For: d})
}

func (s *localLimits) noteLock(d time.Duration) {
	until := time.Now().Add(d).UnixMicro()
	for last := s.locksUntil.Load(); d > 0 && last < until && !s.locksUntil.CompareAndSwap(last, until); {
		last = s.locksUntil.Load()
	}
}

// mirrorLock copies the store's lock on d's key, or lifts one that another replica has lifted.
func (s *localLimits) mirrorLock(d *Decision) {
	if d.Locked {
		s.block(d.key, d.RetryAfter)
	} else if d.at < s.locksUntil.Load() {
		s.block(d.key, 0)
	}
}

// mirror learns from the store's answer in d, so that an outage does not hand a
// spent or locked key a fresh share.
func (s *localLimits) mirror(d *Decision) {
	if s.mirrorLock(d); d.Locked {
		d.quotaUsed = 0
		return
	}
	if d.plan.quota >= 0 {
		s.seen.note(d)
	}
	if (d.Remaining == 0 || d.RetryAfter > 0) && int(d.index) != d.plan.quota {
		sh := s.shareOf(d.plan)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.lower(sh, int(d.index), d.key, d.Remaining)
	}
}

// lower leaves key at most its share of what is left of the i-th limit. It needs mu held.
func (s *localLimits) lower(sh *share, i int, key string, left int64) {
	set := sh.singles[sh.indexOf(sh.given[i])]
	if over := s.look(set, key).Remaining - sh.of(left); over > 0 {
		_ = s.memory().Settle(context.Background(), store.SettleRequest{Limits: set, Key: key, Cost: over, Requests: over})
	}
}

// mirrorSettle follows a correction that the store has made. It takes a refund off
// what mirror charged, newest first.
func (s *localLimits) mirrorSettle(d *Decision, refund quota.Amount) {
	if s.seen.refund(d, refund); refund.Cost <= 0 && refund.Requests <= 0 {
		return
	}
	sh := s.shareOf(d.plan)
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, set := range sh.singles {
		n := sh.of(refund.Cost)
		if sh.limits[i].PerRequest {
			n = refund.Requests
		}
		for res, gained := s.look(set, d.key), n; n > 0 && gained > 0 && res.ResetAfter > 0; n -= gained {
			at, before := res.UnixMicro, res.Remaining
			if sh.limits[i].Algorithm == SlidingLog { // a log gives back only what was charged at that very time
				at += quota.Micros(res.ResetAfter) - quota.Micros(sh.limits[i].Period)
			}
			_ = s.memory().Settle(context.Background(), store.SettleRequest{Limits: set, Key: d.key, Cost: -n, Requests: -n, UnixMicro: at})
			res = s.look(set, d.key)
			gained = res.Remaining - before
		}
	}
}
