package limittable

import (
	"github.com/weir/weir/internal/limitop"
	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/store"
)

// Take decides one request into res, which starts as zero.
func (t *Table) Take(res *store.TakeResult, set *quota.Set, key string, cost int64, peek bool) (err error) {
	hash := t.hash(set.Space(), key)
	s, now := t.lock(hash)
	e, r := s.find(hash), set.Plain()
	switch {
	case r != nil && e != nil && e.rule != nil && e.rule.Is(r):
		limitop.PlainResult(res, r.Take(&e.state, now, cost, peek), now)
	case r != nil && e == nil:
		added := entry{hash: hash, rule: r}
		limitop.PlainResult(res, r.Take(&added.state, now, cost, peek), now)
		err = t.add(s, added, now)
	default:
		added := entry{hash: hash}
		limitop.TakeInto(res, bookOf(e, &added), set, now, cost, peek)
		if e == nil {
			err = t.add(s, added, now)
		} else if r != nil {
			e.narrow()
		}
	}
	t.unlock(s, now)
	if err != nil {
		*res = store.TakeResult{}
	}
	return err
}

// bookOf returns e's book, or gives added one if e is nil.
func bookOf(e, added *entry) *quota.Book {
	if e != nil {
		return e.widen()
	}
	return added.widen()
}

// Update runs op on a key's book, under its lock.
func (t *Table) Update(space uint64, key string, op func(b *quota.Book, now int64)) error {
	hash := t.hash(space, key)
	s, now := t.lock(hash)
	defer t.unlock(s, now)

	e, added := s.find(hash), entry{hash: hash}
	op(bookOf(e, &added), now)
	if e == nil {
		added.narrow()
		return t.add(s, added, now)
	}
	e.narrow()
	return nil
}

// Note replaces what key has used of set's one fixed window, which holds the time at.
// The key must have no other state. change is given its use so far.
func (t *Table) Note(set *quota.Set, key string, at int64, change func(used int64) int64) {
	hash, r := t.hash(set.Space(), key), &set.Rules()[0]
	s, now := t.lock(hash)
	defer t.unlock(s, now)
	e := s.find(hash)
	if e != nil && e.rule != nil && e.rule.Is(r) && at < e.state.A+r.Period {
		e.state.B = change(e.state.B)
	} else if used := change(0); e != nil {
		e.rule, e.state, e.book = r, quota.State{A: r.Window(at), B: used}, nil
	} else if used > 0 {
		_ = t.add(s, entry{hash: hash, rule: r, state: quota.State{A: r.Window(at), B: used}}, now) // with no room it is only forgotten
	}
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
