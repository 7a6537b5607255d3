package limittable

import (
	"hash/maphash"

	"github.com/weir/weir/internal/quota"
)

// Take decides one request, and returns the tightest limit's index and Standing,
// and the time. The request is admitted if there is no Wait and no error.
func (t *Table) Take(set *quota.Set, key string, cost int64, peek bool) (index int, st quota.Standing, now int64, err error) {
	// This is lock and unlock written out, as they are too large for the compiler to inline.
	tick := t.clock.tick()
	hash := t.hash(set.Space(), key)
	s := &t.shards[hash>>t.shift]
	s.mu.Lock()
	if now = t.clock.at(tick, &s.lastTick); t.clock.now != nil {
		now = t.clock.now().UnixMicro()
	}
	if e, rules := s.find(hash), set.Rules(); e != nil && len(rules) == 1 && e.holds(&rules[0]) {
		st = rules[0].Take(&e.state, now, cost, peek)
	} else {
		index, st, err = t.takeSlowly(s, e, hash, set, now, cost, peek)
	}
	s.mu.Unlock()
	if t.sweepIsDue(now) {
		t.sweep(now)
	}
	return index, st, now, err
}

func (t *Table) hash(space uint64, key string) uint64 { return maphash.String(t.seed, key) ^ space }

// takeSlowly decides for a key that is new, has several limits, or has a sliding log.
func (t *Table) takeSlowly(s *shard, e *entry, hash uint64, set *quota.Set, now, cost int64, peek bool) (int, quota.Standing, error) {
	added := entry{hash: hash}
	if r := &set.Rules()[0]; e == nil && len(set.Rules()) == 1 && r.Algorithm != quota.SlidingLog {
		added.rule = r
		st := r.Take(&added.state, now, cost, peek)
		return 0, st, t.add(s, added, now)
	}

	n := int64(1)
	if peek {
		n = 0
	}
	var buf [4]quota.Standing
	_, standings := bookOf(e, &added).Take(buf[:0], set, now, cost, n)
	index, st := quota.Tightest(standings)
	if e == nil {
		return index, st, t.add(s, added, now)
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

// Settle corrects a charge made at the time at.
func (t *Table) Settle(set *quota.Set, key string, at int64, change quota.Amount) error {
	hash := t.hash(set.Space(), key)
	s, now := t.lock(hash)
	defer t.unlock(s, now)

	e, added := s.find(hash), entry{hash: hash}
	bookOf(e, &added).Settle(set, now, at, change)
	if e == nil {
		added.narrow()
		return t.add(s, added, now)
	}
	e.narrow()
	return nil
}

// Reset forgets a key.
func (t *Table) Reset(name, key string) {
	hash := t.hash(quota.Space(name), key)
	s, now := t.lock(hash)
	defer t.unlock(s, now)
	if s.delete(hash) {
		t.keys.Add(-1)
	}
}
