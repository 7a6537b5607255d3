package redisstore

import (
	"hash/maphash"
	"sync"
	"time"

	"github.com/weir/weir/internal/credit"
	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/store"
)

// busyKeys is what this replica knows about the keys that it sees most. It has a
// fixed size: a key has one slot, and may lose it to another.
type busyKeys struct {
	seed  maphash.Seed
	start time.Time
	slots [4096]busySlot
}

// A busySlot's lock guards all that it holds or points to.
type busySlot struct {
	mu       sync.Mutex
	accounts []*account
	refusal  refusal

	// key is the Redis key of the key that was last sent from here, which spares a busy one its digest.
	key    string
	keyFor uint64

	// demand counts requests for the key that was last seen here, if it has no account.
	demand    credit.Demand
	demandFor uint64
}

func newBusyKeys() *busyKeys { return &busyKeys{seed: maphash.MakeSeed(), start: time.Now()} }

// slot returns a key's slot, and the hash by which it is known there.
func (b *busyKeys) slot(space uint64, key string) (*busySlot, uint64) {
	hash := maphash.String(b.seed, key) ^ space
	return &b.slots[hash%uint64(len(b.slots))], hash
}

// forget drops the refusal that is remembered for a key.
func (b *busyKeys) forget(space uint64, key string) {
	slot, hash := b.slot(space, key)
	slot.mu.Lock()
	defer slot.mu.Unlock()
	slot.refusal.forget(hash)
}

// now is this replica's monotonic clock, in microseconds.
func (b *busyKeys) now() int64 { return time.Since(b.start).Microseconds() }

const (
	// A refusal is remembered only in a flood, and briefly, so that a test that
	// moves miniredis's clock meets no stale one.
	refusalsInARow = 100
	refusalMemory  = 100_000 // microseconds
)

// A refusal is the last of a run of refusals for one key, limits and cost.
type refusal struct {
	hash, limits uint64
	cost, run    int64
	result       store.TakeResult
	seen, until  int64
}

func (r *refusal) isFor(hash uint64, set *quota.Set, cost int64) bool {
	return r.hash == hash && r.limits == set.Hash() && r.cost == cost
}

// note records Redis's answer, seen at now, to a request sent at sent.
func (r *refusal) note(res *store.TakeResult, hash uint64, set *quota.Set, cost, sent, now int64) {
	switch {
	case res.Allowed:
		r.forget(hash)
		return
	case !r.isFor(hash, set, cost):
		*r = refusal{hash: hash, limits: set.Hash(), cost: cost}
	}
	if r.run++; r.run >= refusalsInARow {
		// Redis decided between the two times. The memory ends counting from the
		// first, and the wait counts down from the second, so that neither errs.
		r.result, r.seen, r.until = *res, now, sent+min(res.RetryAfter.Microseconds(), refusalMemory)
	}
}

func (r *refusal) recall(res *store.TakeResult, hash uint64, set *quota.Set, cost, now int64) bool {
	if now >= r.until || !r.isFor(hash, set, cost) {
		return false
	}
	age := max(now-r.seen, 0)
	*res = r.result
	res.RetryAfter -= quota.Duration(age)
	res.ResetAfter = max(res.ResetAfter-quota.Duration(age), 0)
	res.UnixMicro, res.Passed = res.UnixMicro+age, 0
	return true
}

func (r *refusal) forget(hash uint64) {
	if r.hash == hash {
		*r = refusal{}
	}
}
