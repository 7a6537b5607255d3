package redisstore

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/batch"
)

const (
	maxShards = 4096 // addresses; keys at any more share the common lanes

	// These bound how long one script holds Redis, and so what bulk costs a decision.
	maxBatch      = 256
	maxDebtBatch  = 32
	maxBatchBytes = 1 << 20
)

// A shard is one server, and the lanes that lead to it. Only decisions may take
// many connections, so the others together never fill a default pool.
type shard struct {
	store *Store
	addr  string       // "" for the common shard
	watch *batch.Shard // of its lanes
	conns *connections // to it

	limits, debts           *batch.Lane[*job]
	slots                   *batch.Lane[*op]
	renewals, records, bulk *batch.Lane[*recordOp]
	chores                  *batch.Lane[*chore]

	witness     atomic.Pointer[witness]
	nextCheckup atomic.Int64 // on the store's clock
	skew        atomic.Int64 // microseconds that the server's clock is ahead, to within a calendar window
}

func newShard(s *Store, addr string, node redis.UniversalClient) *shard {
	sh := &shard{store: s, addr: addr}
	sh.watch = batch.NewShard(func(answered func()) { sh.conns.sweep(time.Now(), answered) })
	sh.conns = &connections{store: s, node: node, watch: sh.watch, sweeping: make(turn, 1)}
	sh.limits = newLane(sh, sh.sendSteps, 8, maxBatch)
	sh.debts = newLane(sh, sh.sendSteps, 1, maxDebtBatch)
	sh.slots = newLane(sh, sh.sendSlotOps, 4, maxBatch)
	sh.renewals = newLane(sh, sh.sendRecordOps, 1, maxBatch)
	sh.records = newLane(sh, sh.sendRecordOps, 3, maxBatch)
	sh.bulk = newLane(sh, sh.sendRecordOps, 2, maxBatch)
	sh.chores = newLane(sh, runChore, 1, 1)
	return sh
}

func newLane[J batch.Job](sh *shard, send func([]J) batch.Trip, senders, maxJobs int) *batch.Lane[J] {
	return batch.NewLane(sh.watch, batch.Config[J]{Send: send, Senders: senders, MaxJobs: maxJobs, MaxWeight: maxBatchBytes})
}

// do sends j by lane, and waits for its answer.
func do[J batch.Job](ctx context.Context, s *Store, lane *batch.Lane[J], j J, timeout time.Duration) error {
	if s.closed.Load() {
		return errClosed
	}
	if err := lane.Do(ctx, j, timeout); err != nil {
		return fmt.Errorf("redisstore: %w", err)
	}
	return nil
}

// A chore is work that asks Redis about itself. It reports whether Redis answered.
type chore struct {
	batch.Call
	run func() bool
}

func runChore(chores []*chore) batch.Trip { return batch.Trip{Answered: chores[0].run()} }

// shards finds a key's shard, so that one that hangs holds up no other.
type shards struct {
	store  *Store
	common *shard // of all keys, unless the client has several servers and knows its routes

	// nodeOf finds a key's server, and is nil if there is only one. It may block
	// until it has once succeeded, which routed records.
	nodeOf func(key string) (*redis.Client, error)
	routed atomic.Bool

	byAddr sync.Map
	count  atomic.Int32
}

func newShards(s *Store) *shards {
	all := &shards{store: s}
	var node redis.UniversalClient
	switch c := s.client.(type) {
	case *redis.ClusterClient:
		all.nodeOf = func(key string) (*redis.Client, error) { return c.MasterForKey(context.Background(), key) }
	case *redis.Ring:
		all.nodeOf = c.GetShardClientForKey
	default:
		node = c
	}
	all.common = newShard(s, "", node)
	return all
}

// of never blocks.
func (all *shards) of(key string) *shard {
	if !all.routed.Load() {
		return all.common
	}
	node, err := all.nodeOf(key)
	if err != nil {
		return all.common
	}
	addr := node.Options().Addr
	known, ok := all.byAddr.Load(addr)
	switch {
	case ok && known.(*shard).conns.node == node:
		return known.(*shard)
	case ok: // the client has dropped this server, and met it again
		all.byAddr.CompareAndSwap(addr, known, newShard(all.store, addr, node))
	case all.count.Load() >= maxShards:
		return all.common
	default:
		if _, raced := all.byAddr.LoadOrStore(addr, newShard(all.store, addr, node)); !raced {
			all.count.Add(1)
		}
	}
	known, _ = all.byAddr.Load(addr)
	return known.(*shard)
}

// learnRoutes lets of tell shards apart from now on. It may block.
func (all *shards) learnRoutes() {
	if all.nodeOf != nil && !all.routed.Load() && all.common.conns.barred() == nil {
		_, err := all.nodeOf(all.store.prefix)
		all.common.conns.barAfter(err)
		all.routed.CompareAndSwap(false, err == nil)
	}
}
