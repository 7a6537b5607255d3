// Package limittable keeps the state of rate limits in memory. memstore offers it
// through the store contract.
package limittable

import (
	"fmt"
	"hash/maphash"
	"log/slog"
	"math/bits"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/weir/weir/store"
)

const (
	// keysPerShard, in a full store, is enough for a shard to have a fair choice
	// of keys to drop, and few enough to sweep in well under a millisecond.
	keysPerShard = 8192
	maxShards    = 1 << 14

	sweepLap = 4_000_000  // microseconds in which calls sweep every shard
	logEvery = 60_000_000 // microseconds between warnings that keys are being dropped
)

var errNoRoom = fmt.Errorf("memstore: no room for another key; raise Config.MaxKeys: %w", store.ErrNotApplied)

// A Table holds the state of rate limits. A key is known by a 64-bit hash
// under a random seed, so its length costs nothing. Two keys that collide share
// an allowance, which admits less, never more.
type Table struct {
	seed    maphash.Seed
	clock   clock
	shards  []shard
	shift   uint // a hash's top bits choose its shard
	maxKeys int64
	log     *slog.Logger
	rank    uint64 // orders the locks of different Tables

	sweepDue atomic.Int64 // when the next shard is to be swept
	_        [64]byte     // every call reads the fields above; new keys write those below

	sweeps   atomic.Uint64
	keys     atomic.Int64
	dropped  atomic.Int64
	reported atomic.Int64 // dropped, at the last warning
	warnedAt atomic.Int64
}

// New returns a Table for up to maxKeys keys. A nil now means the system's clock.
func New(maxKeys int, now func() time.Time, log *slog.Logger) *Table {
	shardBits := bits.Len(uint(min(max(maxKeys/keysPerShard, 1), maxShards))) - 1
	t := &Table{
		seed: maphash.MakeSeed(), shards: make([]shard, 1<<shardBits), shift: uint(64 - shardBits),
		maxKeys: int64(maxKeys), log: log, rank: rand.Uint64(),
	}
	t.clock.init(now)
	return t
}

// lock locks the shard of hash, and returns it and the time.
func (t *Table) lock(hash uint64) (*shard, int64) {
	s, tick := &t.shards[hash>>t.shift], t.clock.tick()
	s.mu.Lock()
	return s, t.clock.at(tick, &s.lastTick)
}

func (t *Table) hash(space uint64, key string) uint64 { return maphash.String(t.seed, key) ^ space }

func (t *Table) unlock(s *shard, now int64) {
	s.mu.Unlock()
	if t.sweepIsDue(now) {
		t.sweep(now)
	}
}

// sweepIsDue is also true when the clock has stepped back by more than two laps.
func (t *Table) sweepIsDue(now int64) bool { return uint64(t.sweepDue.Load()-now-1) > 2*sweepLap }

// sweep sweeps the next shard. After a quiet spell, each call sweeps one until a
// lap has been made up.
func (t *Table) sweep(now int64) {
	due := t.sweepDue.Load()
	if !t.sweepIsDue(now) || !t.sweepDue.CompareAndSwap(due, min(max(due, now-sweepLap), now)+sweepLap/int64(len(t.shards))) {
		return
	}
	t.clock.follow()
	s, now := t.lock(t.sweeps.Add(1) << t.shift)
	removed := s.sweep(now)
	s.mu.Unlock()
	t.keys.Add(int64(-removed))
	t.warn(now)
}

// add stores a new key in its locked shard, unless its allowance is whole.
func (t *Table) add(s *shard, e entry, now int64) error {
	if e.keepUntil() <= now {
		return nil
	}
	s.added++
	e.seen = s.added
	switch {
	case t.reserve():
		s.insert(e)
	case len(s.entries) == 0:
		return errNoRoom
	case s.displace(e, now) > 0 && t.dropped.Add(1) == 1:
		t.sweepDue.Store(now) // warn as this call ends, outside the lock
	}
	return nil
}

func (t *Table) reserve() bool {
	for {
		n := t.keys.Load()
		if n >= t.maxKeys {
			return false
		}
		if t.keys.CompareAndSwap(n, n+1) {
			return true
		}
	}
}

func (t *Table) warn(now int64) {
	dropped, last := t.dropped.Load(), t.warnedAt.Load()
	if dropped == t.reported.Load() || last != 0 && now-last < logEvery || !t.warnedAt.CompareAndSwap(last, now) {
		return
	}
	t.log.Warn("memstore: full, and dropping rate-limit keys before their allowance is whole; raise Config.MaxKeys",
		"max_keys", t.maxKeys, "dropped", dropped-t.reported.Swap(dropped))
}

// Stats returns the keys held, and how many were dropped before they were whole.
func (t *Table) Stats() (keys, dropped int64) { return t.keys.Load(), t.dropped.Load() }
