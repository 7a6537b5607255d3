package memstore

import (
	"context"
	"hash/maphash"

	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/store"
)

var _ store.Limiter = (*Store)(nil)

// LimitFeatures implements [store.Limiter]. A Store has every feature.
func (s *Store) LimitFeatures() store.LimitFeatures {
	return store.LimitFeatures{
		Algorithms:    []store.Algorithm{store.TokenBucket, store.FixedWindow, store.SlidingWindow, store.SlidingLog},
		SeveralLimits: true, Peek: true, Settle: true, Reset: true, KeepsTimeout: true,
	}
}

// Take implements [store.Limiter].
func (s *Store) Take(_ context.Context, req store.TakeRequest) (store.TakeResult, error) {
	t, set := s.limits, (*quota.Set)(req.Limits)
	hash := maphash.String(t.seed, req.Key) ^ set.Space()
	shard, now := t.lock(hash)

	var (
		index int
		st    quota.Standing
		err   error
	)
	e, rules := shard.find(hash), set.Rules()
	if e != nil && len(rules) == 1 && e.holds(&rules[0]) {
		st = rules[0].Take(&e.state, now, req.Cost, req.Peek)
	} else {
		index, st, err = t.take(shard, e, hash, set, now, req.Cost, req.Peek)
	}
	t.unlock(shard, now)

	return store.TakeResult{
		Allowed: st.Wait == 0 && err == nil, Limit: index, Remaining: max(st.Room, 0),
		RetryAfter: quota.Duration(st.Wait), ResetAfter: quota.Duration(st.Reset), UnixMicro: now,
	}, err
}

// take decides for a key that is new, has several limits, or has a sliding log.
func (t *limitTable) take(shard *limitShard, e *entry, hash uint64, set *quota.Set, now, cost int64, peek bool) (int, quota.Standing, error) {
	added := entry{hash: hash}
	if r := &set.Rules()[0]; e == nil && len(set.Rules()) == 1 && r.Algorithm != quota.SlidingLog {
		added.rule = r
		st := r.Take(&added.state, now, cost, peek)
		return 0, st, t.add(shard, added, now)
	}

	n := int64(1)
	if peek {
		n = 0
	}
	var buf [4]quota.Standing
	_, standings := bookOf(e, &added).Take(buf[:0], set, now, cost, n)
	index, st := quota.Tightest(standings)
	if e == nil {
		return index, st, t.add(shard, added, now)
	}
	return index, st, nil
}

// bookOf returns e's book, or gives added one if e is nil.
func bookOf(e, added *entry) *quota.Book {
	if e != nil {
		return e.widen()
	}
	added.book = new(quota.Book)
	return added.book
}

// Settle implements [store.Limiter].
func (s *Store) Settle(_ context.Context, req store.Settlement) error {
	t, set := s.limits, (*quota.Set)(req.Limits)
	hash := maphash.String(t.seed, req.Key) ^ set.Space()
	shard, now := t.lock(hash)
	defer t.unlock(shard, now)

	e, added := shard.find(hash), entry{hash: hash}
	bookOf(e, &added).Settle(set, now, req.UnixMicro, quota.Amount{Cost: req.Cost, Requests: req.Requests})
	if e == nil {
		added.narrow()
		return t.add(shard, added, now)
	}
	e.narrow()
	return nil
}

// Reset implements [store.Limiter].
func (s *Store) Reset(_ context.Context, req store.ResetRequest) error {
	t := s.limits
	hash := maphash.String(t.seed, req.Key) ^ quota.Space(req.Name)
	shard, now := t.lock(hash)
	defer t.unlock(shard, now)
	if shard.delete(hash) {
		t.keys.Add(-1)
	}
	return nil
}

// LimitStats describes the rate-limit keys of a Store.
type LimitStats struct {
	// Keys is how many are held, those not yet swept included.
	Keys int
	// Dropped counts the keys that a full store forgot before their allowance was whole.
	Dropped int64

	_ [0]func()
}

// LimitStats returns the current figures.
func (s *Store) LimitStats() LimitStats {
	return LimitStats{Keys: int(s.limits.keys.Load()), Dropped: s.limits.dropped.Load()}
}
