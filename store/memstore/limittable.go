package memstore

import (
	"fmt"
	"hash/maphash"
	"log/slog"
	"math/bits"
	"sync/atomic"

	"github.com/weir/weir/store"
)

const (
	// keysPerShard, in a full store, is enough for a shard to have a fair choice
	// of keys to drop, and few enough to sweep in well under a millisecond.
	keysPerShard = 2048
	maxShards    = 1 << 14

	sweepLap = 4_000_000  // microseconds in which calls sweep every shard
	logEvery = 60_000_000 // microseconds between warnings that keys are being dropped
)

var errNoRoom = fmt.Errorf("memstore: no room for another key; raise Config.MaxKeys: %w", store.ErrNotApplied)

// A limitTable holds the state of rate limits. A key is known by a 64-bit hash
// under a random seed, so its length costs nothing. Two keys that collide share
// an allowance, which admits less, never more.
type limitTable struct {
	seed    maphash.Seed
	clock   limitClock
	shards  []limitShard
	shift   uint // a hash's top bits choose its shard
	maxKeys int64
	log     *slog.Logger

	sweepDue atomic.Int64 // when the next shard is to be swept
	_        [64]byte     // every call reads the fields above; new keys write those below

	sweeps   atomic.Uint64
	keys     atomic.Int64
	dropped  atomic.Int64
	reported atomic.Int64 // dropped, at the last warning
	warnedAt atomic.Int64
}

func newLimitTable(cfg Config) *limitTable {
	shardBits := bits.Len(uint(min(max(cfg.MaxKeys/keysPerShard, 1), maxShards))) - 1
	t := &limitTable{
		seed: maphash.MakeSeed(), shards: make([]limitShard, 1<<shardBits), shift: uint(64 - shardBits),
		maxKeys: int64(cfg.MaxKeys), log: cfg.Logger,
	}
	t.clock.init(cfg.Now)
	return t
}

// lock locks the shard of hash, and returns it and the time.
func (t *limitTable) lock(hash uint64) (*limitShard, int64) {
	shard, tick := &t.shards[hash>>t.shift], t.clock.tick()
	shard.mu.Lock()
	return shard, t.clock.at(tick, &shard.lastTick)
}

func (t *limitTable) unlock(shard *limitShard, now int64) {
	shard.mu.Unlock()
	// The second test is for a clock that has stepped back.
	if due := t.sweepDue.Load(); now >= due || now < due-2*sweepLap {
		t.sweep(due, now)
	}
}

// sweep sweeps the next shard. After a quiet spell, each call sweeps one until a
// lap has been made up.
func (t *limitTable) sweep(due, now int64) {
	if !t.sweepDue.CompareAndSwap(due, min(max(due, now-sweepLap), now)+sweepLap/int64(len(t.shards))) {
		return
	}
	t.clock.follow()
	shard, now := t.lock(t.sweeps.Add(1) << t.shift)
	removed := shard.sweep(now)
	shard.mu.Unlock()
	t.keys.Add(int64(-removed))
	t.warn(now)
}

// add stores a new key in its locked shard, unless its allowance is whole.
func (t *limitTable) add(shard *limitShard, e entry, now int64) error {
	if e.keepUntil() <= now {
		return nil
	}
	if !t.reserve() {
		if len(shard.entries) == 0 {
			return errNoRoom
		}
		if shard.evict(now) > 0 && t.dropped.Add(1) == 1 {
			t.sweepDue.Store(now) // warn as this call ends, outside the lock
		}
	}
	shard.insert(e)
	shard.noteAdded(e.spent(now))
	return nil
}

func (t *limitTable) reserve() bool {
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

func (t *limitTable) warn(now int64) {
	dropped, last := t.dropped.Load(), t.warnedAt.Load()
	if dropped == t.reported.Load() || last != 0 && now-last < logEvery || !t.warnedAt.CompareAndSwap(last, now) {
		return
	}
	t.log.Warn("memstore is full and drops rate-limit keys before their allowance is whole; raise Config.MaxKeys",
		"max_keys", t.maxKeys, "dropped", dropped-t.reported.Swap(dropped))
}
