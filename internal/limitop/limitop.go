// Package limitop applies the store contract's requests to a key's quota.Book,
// and puts the arithmetic's answers in the contract's terms. A back end that runs
// in Go adds only a lock, a clock and a place to keep each Book.
package limitop

import (
	"fmt"

	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/store"
)

// MaxCharges bounds the keys of one step.
const MaxCharges = 16

// Features returns those of a back end that is built on quota, and keeps its timeouts.
func Features() store.LimitFeatures {
	return store.LimitFeatures{
		Algorithms:    []store.Algorithm{store.TokenBucket, store.FixedWindow, store.SlidingWindow, store.SlidingLog},
		SeveralLimits: true, Peek: true, Settle: true, Reset: true, KeepsTimeout: true,
		NamesRefuser: true, CarriesUsage: true, Calendar: true, Lockout: true, Shares: true,
	}
}

// Take is store.Limiter's Take.
func Take(b *quota.Book, now int64, req store.TakeRequest) (res store.TakeResult) {
	TakeInto(&res, b, (*quota.Set)(req.Limits), now, req.Cost, req.Peek)
	return res
}

// TakeInto is Take with no copying. res starts as zero.
func TakeInto(res *store.TakeResult, b *quota.Book, set *quota.Set, now, cost int64, peek bool) {
	n := int64(1)
	if peek {
		n = 0
	}
	var buf [4]quota.Standing
	_, standings := b.Take(buf[:0], set, now, cost, n)
	fill(res, set, standings, now)
}

// Result returns the decision that one request's standings amount to.
func Result(set *quota.Set, standings []quota.Standing, now int64) (res store.TakeResult) {
	fill(&res, set, standings, now)
	return res
}

func fill(res *store.TakeResult, set *quota.Set, standings []quota.Standing, now int64) {
	index, st := quota.Tightest(standings)
	PlainResult(res, st, now)
	res.Limit = index
	if i := set.Quota(); i >= 0 && i != index {
		res.QuotaUsed = set.Rules()[i].Capacity - standings[i].Room
	}
	for i := range standings {
		res.Passed |= store.Passed(standings[i].Notes&quota.Passed) << (quota.MaxShares * i & 63)
	}
	if st.Notes&(quota.LockedOut|quota.Blocked) != 0 {
		res.Lock, res.Remaining, res.ResetAfter = store.LockedOut, 0, max(res.ResetAfter, res.RetryAfter)
		if st.Notes&quota.Blocked != 0 {
			res.Lock = store.Blocked
		}
	}
}

// CheckCharges reports charges that break the terms of store.MultiLimiter. It
// returns store.ErrApart if together is false of any one's Store.
func CheckCharges(charges []store.Charge, together func(store.Limiter) bool) error {
	if len(charges) == 0 || len(charges) > MaxCharges {
		return fmt.Errorf("a step takes from 1 to %d charges, not %d: %w", MaxCharges, len(charges), store.ErrNotApplied)
	}
	for i, c := range charges {
		if !together(c.Store) {
			return store.ErrApart
		}
		for j, earlier := range charges[:i] {
			if earlier.Store == c.Store && earlier.Key == c.Key && earlier.Limits.Name() == c.Limits.Name() {
				return fmt.Errorf("charges %d and %d are for the same key: %w", j, i, store.ErrNotApplied)
			}
		}
	}
	return nil
}

// TakeAll is store.MultiLimiter's TakeAll. open returns the i-th charge's Book
// and the time where it is kept, the same at each call.
func TakeAll(charges []store.Charge, open func(i int) (b *quota.Book, now int64)) []store.TakeResult {
	results, allowed := make([]store.TakeResult, len(charges)), true
	for i, c := range charges {
		b, now := open(i)
		c.Peek = true
		results[i] = Take(b, now, c.TakeRequest)
		allowed = allowed && results[i].Allowed
	}
	for i, c := range charges {
		if results[i].Allowed == allowed { // a key with no room is refused in earnest, which may lock it out
			b, now := open(i)
			results[i] = Take(b, now, c.TakeRequest)
		}
		results[i].Allowed = allowed
	}
	return results
}

// Settle is store.Limiter's Settle.
func Settle(b *quota.Book, now int64, req store.SettleRequest) {
	b.Settle((*quota.Set)(req.Limits), now, req.UnixMicro, quota.Amount{Cost: req.Cost, Requests: req.Requests})
}

// Block is store.Blocker's Block.
func Block(b *quota.Book, now int64, req store.BlockRequest) { b.Block(now, quota.Micros(req.For)) }

// Usage is store.UsageReader's Usage. It can change b, if a limit has changed.
func Usage(b *quota.Book, now int64, req store.UsageRequest) store.UsageResult {
	set := (*quota.Set)(req.Limits)
	_, standings := b.Take(nil, set, now, 0, 0)
	lockedOut, blocked := b.Locks(now)
	return UsageResult(set, standings, now, lockedOut, blocked)
}

// UsageResult describes a key by its standings and the microseconds left of its locks.
func UsageResult(set *quota.Set, standings []quota.Standing, now, lockedOut, blocked int64) store.UsageResult {
	res := store.UsageResult{LockedOutFor: quota.Duration(lockedOut), BlockedFor: quota.Duration(blocked), UnixMicro: now}
	for i, st := range standings {
		r := &set.Rules()[i]
		if r.Algorithm == quota.FixedWindow && st.Reset == 0 {
			st.Reset = r.Window(now) + r.Period - now
		}
		res.Limits = append(res.Limits, store.Usage{Used: r.Capacity - st.Room, Remaining: max(st.Room, 0), ResetAfter: quota.Duration(st.Reset)})
	}
	return res
}

// PlainResult is Result for the one standing of a Set's Plain rule. res starts as zero.
func PlainResult(res *store.TakeResult, st quota.Standing, now int64) {
	res.Allowed, res.Remaining, res.UnixMicro = st.Wait == 0, max(st.Room, 0), now
	res.RetryAfter, res.ResetAfter = quota.Duration(st.Wait), quota.Duration(st.Reset)
}
