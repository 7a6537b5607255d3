package redisstore

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/credit"
	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/store"
)

// maxAccountsPerSlot bounds the keys that hold credit at 4 for each busySlot.
const maxAccountsPerSlot = 4

// A lender runs LocalFirst: it gives busy keys a credit.Account, and does the
// calls and timers that each asks for. The methods that are given a slot need its
// lock held, apart from wake.
type lender struct {
	shards  *shards
	busy    *busyKeys
	replica string

	opened atomic.Uint64 // accounts so far, which makes their lease ids unique
	closed atomic.Bool
}

// An account ties one key's credit to Redis and to a timer.
type account struct {
	credit.Account
	hash   uint64
	key    string // in Redis
	set    *quota.Set
	timer  *time.Timer
	ended  chan struct{} // closed when it leaves its slot
	broken error         // why its last call failed
}

func (s *busySlot) account(hash uint64, set *quota.Set) *account {
	for _, a := range s.accounts {
		if a.hash == hash && a.set.Hash() == set.Hash() {
			return a
		}
	}
	return nil
}

// spend admits a request from credit, if there is some.
func (l *lender) spend(res *store.TakeResult, slot *busySlot, hash uint64, set *quota.Set, now, cost int64, peek bool) bool {
	a := slot.account(hash, set)
	if a == nil {
		return false
	}
	var e credit.Estimate
	ok := a.Spend(&e, now, cost, peek)
	if a.Due() {
		l.tend(slot, a, now)
	}
	if ok {
		res.Allowed, res.Limit, res.Remaining, res.ResetAfter, res.UnixMicro = true, e.Limit, e.Remaining, quota.Duration(e.Reset), e.At
	}
	return ok
}

// note learns from a decision that Redis made, and opens an account for a key that has become busy.
func (l *lender) note(res *store.TakeResult, slot *busySlot, hash uint64, j *job, now int64) {
	a := slot.account(hash, j.set)
	if a == nil {
		if !slot.becomesBusy(hash^j.set.Hash(), j.set, now, j.x) || !res.Allowed || len(slot.accounts) >= maxAccountsPerSlot || l.closed.Load() {
			return
		}
		a = &account{hash: hash, key: j.key, set: j.set, ended: make(chan struct{})}
		a.Open(j.set, l.replica+strconv.FormatUint(l.opened.Add(1), 36), slot.demand)
		a.timer = time.AfterFunc(time.Hour, func() { l.wake(slot, a, nil, nil) })
		slot.accounts = append(slot.accounts, a)
	}
	a.Decided(res.Allowed, res.Remaining, j.x)
	l.tend(slot, a, now)
}

func (s *busySlot) becomesBusy(id uint64, set *quota.Set, now, cost int64) bool {
	if set.LeaseLength() == 0 {
		return false
	}
	if s.demandFor != id {
		s.demandFor, s.demand = id, credit.Demand{}
	}
	s.demand.Add(now, set.LeaseLength(), cost)
	return s.demand.Busy()
}

// tend makes the call that a asks for, and sets its timer or retires it.
func (l *lender) tend(slot *busySlot, a *account, now int64) {
	if call := a.Next(now); call != nil {
		j := &job{key: a.key, step: leaseStep(a.set, call)}
		j.Then = func() { l.wake(slot, a, call, j) }
		l.shards.of(a.key).limits.Post(j)
	}
	if at, live := a.WakeAt(now); live {
		a.timer.Reset(quota.Duration(at - now))
		return
	}
	a.timer.Stop()
	slot.accounts = slices.DeleteFunc(slot.accounts, func(other *account) bool { return other == a })
	close(a.ended)
}

// wake takes the slot's lock itself, on a's timer or with the answer to a call.
func (l *lender) wake(slot *busySlot, a *account, call *credit.Call, j *job) {
	slot.mu.Lock()
	defer slot.mu.Unlock()
	if !slices.Contains(slot.accounts, a) {
		return
	}
	now := l.busy.now()
	if call != nil {
		if a.broken = j.Err; j.Err != nil {
			a.Failed(call, now)
		} else {
			a.Answered(call, j.now, j.grant(), j.standings)
		}
	}
	l.tend(slot, a, now)
}

// giveUp stops spending a key's credit, starts to return it, and says which
// accounts had some. A nil lender has none.
func (l *lender) giveUp(space uint64, key string) (holders []*account) {
	if l == nil {
		return nil
	}
	slot, hash := l.busy.slot(space, key)
	slot.mu.Lock()
	defer slot.mu.Unlock()
	for _, a := range slot.accounts {
		if a.hash == hash && a.Holds() {
			holders = append(holders, a)
		}
	}
	for _, a := range holders {
		a.Stop()
		l.tend(slot, a, l.busy.now())
	}
	return holders
}

// recall is giveUp, and a wait for Redis to hear of it. Redis counts credit as
// spent, so its answer may change if recall reports that some has come back.
func (l *lender) recall(ctx context.Context, space uint64, key string, timeout time.Duration) (returned bool) {
	holders := l.giveUp(space, key)
	if len(holders) > 0 && timeout > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	for _, a := range holders {
		if a.wait(ctx) != nil {
			return false
		}
	}
	return len(holders) > 0
}

// wait waits until a stopped account has returned its credit.
func (a *account) wait(ctx context.Context) error {
	select {
	case <-a.ended:
		if a.Unreported() {
			return cmp.Or(a.broken, context.DeadlineExceeded)
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// close returns all credit. What Redis does not hear of counts as spent.
func (l *lender) close(ctx context.Context) error {
	l.closed.Store(true)
	var open []*account
	for i := range l.busy.slots {
		slot := &l.busy.slots[i]
		slot.mu.Lock()
		for _, a := range slices.Clone(slot.accounts) {
			open = append(open, a)
			a.Stop()
			l.tend(slot, a, l.busy.now())
		}
		slot.mu.Unlock()
	}
	for _, a := range open {
		if err := a.wait(ctx); err != nil {
			return fmt.Errorf("redisstore: credit was not returned, and counts as spent: %w", err)
		}
	}
	return nil
}
