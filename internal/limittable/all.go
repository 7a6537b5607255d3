package limittable

import (
	"cmp"
	"slices"

	"github.com/weir/weir/internal/limitop"
	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/store"
)

// A place is where one of several keys lives.
type place struct {
	table *Table
	hash  uint64
	shard *shard
	now   int64
	first bool // of the places in its shard, so that it holds the lock

	book  *quota.Book
	added entry // has a book only if the key is new
}

// TakeAll decides charges, which may be in several Tables, while it holds all their locks.
func TakeAll(charges []store.Charge, tableOf func(store.Limiter) *Table) ([]store.TakeResult, error) {
	places := make([]place, len(charges))
	for i, c := range charges {
		t := tableOf(c.Store)
		places[i] = place{table: t, hash: t.hash((*quota.Set)(c.Limits).Space(), c.Key)}
	}
	lockAll(places)
	defer unlockAll(places)

	for i := range places {
		p := &places[i]
		if len(p.shard.entries) == 0 && p.table.keys.Load() >= p.table.maxKeys {
			return nil, errNoRoom
		}
		p.added.hash = p.hash
		p.book = bookOf(p.shard.find(p.hash), &p.added)
	}
	results := limitop.TakeAll(charges, func(i int) (*quota.Book, int64) { return places[i].book, places[i].now })
	for i := range places {
		if p := &places[i]; p.added.book != nil {
			_ = p.table.add(p.shard, p.added, p.now) // if the last room has just gone, the key is only forgotten
		}
	}
	return results, nil
}

// lockAll locks in one order for all callers, so that none waits for another in a ring.
func lockAll(places []place) {
	order := make([]*place, 0, limitop.MaxCharges)
	for i := range places {
		order = append(order, &places[i])
	}
	slices.SortFunc(order, func(a, b *place) int {
		return cmp.Or(cmp.Compare(a.table.rank, b.table.rank), cmp.Compare(a.hash, b.hash))
	})
	for i, p := range order {
		if i > 0 && order[i-1].shard == &p.table.shards[p.hash>>p.table.shift] {
			p.shard, p.now = order[i-1].shard, order[i-1].now
		} else {
			p.first = true
			p.shard, p.now = p.table.lock(p.hash)
		}
	}
}

// unlockAll sweeps only once it holds no lock.
func unlockAll(places []place) {
	for i := range places {
		if places[i].first {
			places[i].shard.mu.Unlock()
		}
	}
	for i := range places {
		places[i].table.sweep(places[i].now)
	}
}
