package ratelimit

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

// localLimits is the policy OutageLocal. It keeps the whole limits in memory,
// and charges each request once for every replica, as if all had the same
// traffic. That admits ⌈limit / replicas⌉, and leaves the state valid when the
// number of replicas changes.
type localLimits struct {
	fleet   store.Fleet // nil: one replica, and no payback
	log     *slog.Logger
	mirrors bool // whether to remember which keys the store says are spent

	mu     sync.Mutex      // makes a look and the charge that follows it one step
	now    time.Time       // the memory's clock, which stands still during a step
	memory *memstore.Store // made at first need
}

// begin starts a step, which the caller ends by unlocking mu.
func (s *localLimits) begin() {
	s.mu.Lock()
	s.now = time.Now()
	if s.memory == nil {
		s.memory = memstore.New(memstore.Config{Logger: s.log, Now: func() time.Time { return s.now }})
	}
}

func (s *localLimits) replicas(set *store.LimitSet) int64 {
	if s.fleet == nil {
		return 1
	}
	return max(int64(s.fleet.Replicas(set.Name())), 1)
}

func (s *localLimits) look(set *store.LimitSet, key string, cost int64) store.TakeResult {
	res, _ := s.memory.Take(context.Background(), store.TakeRequest{Limits: set, Key: key, Cost: cost, Peek: true}) // a look needs no room
	return res
}

// charge applies change once for each of n replicas.
func (s *localLimits) charge(change store.SettleRequest, n int64) error {
	change.Cost, change.Requests = quota.Times(change.Cost, n), quota.Times(change.Requests, n)
	return s.memory.Settle(context.Background(), change)
}

// take fills in d after the store's failure, and reports false if the memory had no room for the key.
func (s *localLimits) take(d *Decision, p *plan, key string, cost int64, peek bool, failure error) bool {
	n, need := s.replicas(p.set), cost
	if cost > 0 {
		// The last unit of a share may overdraw, which rounds the share up. A cost
		// above the share passes when the allowance is whole.
		need = min(quota.Times(cost-1, n)+1, p.maxCost)
	}
	s.begin()
	res := s.look(p.set, key, need)
	change := store.SettleRequest{Limits: p.set, Key: key, Cost: min(cost, quota.MaxCount), Requests: 1, UnixMicro: res.UnixMicro}
	charged := res.Allowed && !peek
	if charged {
		if s.charge(change, n) != nil {
			s.mu.Unlock()
			return false
		}
		res = s.look(p.set, key, 0)
		res.Allowed, res.RetryAfter = true, 0
	}
	s.mu.Unlock()

	from := fromReplica
	if charged && s.fleet != nil {
		if errors.Is(failure, store.ErrNotApplied) {
			from = fromReplicaUnsent
			s.fleet.Owe(change)
		} else if doubt, ok := errors.AsType[store.DoubtfulError](failure); ok {
			doubt.IfNotApplied(func() { s.fleet.Owe(change) })
		}
	}
	res.Remaining = (res.Remaining + n - 1) / n
	d.fill(&res, from, p, key, cost)
	return true
}

// mirror lowers the memory to what the store says is left of d's limit, so that
// an outage does not hand a spent key a fresh share.
func (s *localLimits) mirror(d *Decision) {
	set := d.plan.singles[d.index]
	s.begin()
	defer s.mu.Unlock()
	if over := s.look(set, d.key, 0).Remaining - d.Remaining; over > 0 {
		_ = s.charge(store.SettleRequest{Limits: set, Key: d.key, Cost: over, Requests: over}, 1) // with no room, the key is only forgotten
	}
}

// settle corrects a decision that take made.
func (s *localLimits) settle(change store.SettleRequest, unsent bool) {
	n := s.replicas(change.Limits)
	s.begin()
	if change.Cost > 0 {
		change.UnixMicro = s.now.UnixMicro()
	}
	_ = s.charge(change, n) // with no room, the key is only forgotten
	s.mu.Unlock()
	if unsent || s.fleet != nil && change.Cost > 0 {
		s.fleet.Owe(change)
	}
}

// followSettlement is told how settling one of the store's decisions ended. It
// reports whether it has taken over a charge that the store could not be sent.
func (s *localLimits) followSettlement(change store.SettleRequest, err error) bool {
	switch {
	case err == nil && change.Cost < 0 && s.mirrors: // the key may no longer be spent
		s.begin()
		defer s.mu.Unlock()
		change.UnixMicro = s.now.UnixMicro()
		_ = s.charge(change, 1) // a refund needs no room
	case errors.Is(err, store.ErrNotApplied) && change.Cost > 0 && s.fleet != nil:
		s.settle(change, true)
		return true
	}
	return false
}

func (s *localLimits) reset(req store.ResetRequest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.memory != nil {
		_ = s.memory.Reset(context.Background(), req) // cannot fail
	}
}
