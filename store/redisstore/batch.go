package redisstore

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// maxLanes bounds the shard addresses that get a lane of their own.
const maxLanes = 4096

// A batcher sends the steps of rate limits to Redis, many at a time.
type batcher struct {
	calls  *caller
	script script

	// perKey says that the keys of a batch may live on different servers, so that
	// each needs a script call of its own.
	perKey atomic.Bool

	// nodeOf finds a key's server, and is nil if there is only one. It may block
	// until it has once succeeded, which routed records.
	nodeOf func(key string) (*redis.Client, error)
	routed atomic.Bool

	common    lane
	lanes     sync.Map // by server address
	laneCount atomic.Int32
}

func newBatcher(calls *caller, proxied bool) *batcher {
	b := &batcher{calls: calls, script: newLimitScript(clockLua)}
	b.common.send = b.send
	_, single := calls.client.(*redis.Client)
	b.perKey.Store(proxied || !single)
	switch c := calls.client.(type) {
	case *redis.ClusterClient:
		b.nodeOf = func(key string) (*redis.Client, error) { return c.MasterForKey(context.Background(), key) }
	case *redis.Ring:
		b.nodeOf = c.GetShardClientForKey
	}
	return b
}

// laneOf returns the lane of key's shard, so that one that hangs holds up no other.
func (b *batcher) laneOf(key string) *lane {
	if !b.routed.Load() {
		return &b.common
	}
	node, err := b.nodeOf(key)
	if err != nil {
		return &b.common
	}
	addr := node.Options().Addr
	l, ok := b.lanes.Load(addr)
	if !ok {
		if b.laneCount.Load() >= maxLanes {
			return &b.common
		}
		if l, ok = b.lanes.LoadOrStore(addr, &lane{name: addr, send: b.send}); !ok {
			b.laneCount.Add(1)
		}
	}
	return l.(*lane)
}

// learnRoutes lets laneOf tell shards apart from now on. It may block.
func (b *batcher) learnRoutes(key string) {
	if b.nodeOf != nil && !b.routed.Load() {
		_, err := b.nodeOf(key)
		b.routed.CompareAndSwap(false, err == nil)
	}
}

// post sends jobs for one key together, and returns at once. If they cannot be
// queued, their then functions hear of it on another goroutine.
func (b *batcher) post(jobs ...*job) {
	if _, err := b.laneOf(jobs[0].key).add(false, jobs...); err != nil {
		go func() {
			for _, j := range jobs {
				if j.then != nil {
					j.then(answer{err: err})
				}
			}
		}()
	}
}

// A group is the jobs that one step answers: equal requests for one key, or a job alone.
type group struct {
	key string
	step
	answer
}

// send answers jobs in one round trip, and returns how many steps they made.
func (b *batcher) send(jobs []*job) (steps int) {
	b.calls.onUse()
	groups, groupOf := groupJobs(jobs)
	b.sendGroups(groups)
	for i, j := range jobs {
		j.answer = &groups[groupOf[i]].answer
	}
	if jobs[0].err == nil {
		b.learnRoutes(jobs[0].key)
	}
	return len(groups)
}

// groupJobs merges equal requests into one step, and ranks them by arrival.
func groupJobs(jobs []*job) (groups []group, groupOf []int) {
	type request struct {
		key    string
		limits uint64
		cost   int64
	}
	size := len(jobs)
	if jobs[0].key == jobs[size-1].key {
		size = 1 // most likely all of them are for that key
	}
	groups, groupOf = make([]group, 0, size), make([]int, len(jobs))
	open := make(map[request]int, size)
	for i, j := range jobs {
		groupOf[i] = len(groups)
		if j.kind == kindTake && j.y == 1 {
			r := request{j.key, j.set.Hash(), j.x}
			if at, ok := open[r]; ok {
				groupOf[i], j.rank = at, groups[at].y
				groups[at].y++
				continue
			}
			open[r] = len(groups)
		}
		groups = append(groups, group{key: j.key, step: j.step})
	}
	return groups, groupOf
}

func (b *batcher) sendGroups(groups []group) {
	perKey := b.perKey.Load()
	calls := splitCalls(groups, perKey)
	args := make([][]any, len(calls))
	for i, call := range calls {
		args[i] = scriptArgs(call)
	}
	// The client's own timeouts end the call, and maxSenders bounds how many can hang.
	for i, cmd := range b.calls.sendAll(context.Background(), b.script, args) {
		reply, err := cmd.Int64Slice()
		if err != nil && !perKey && redis.HasErrorPrefix(err, "CROSSSLOT") {
			b.perKey.Store(true) // a hosted cluster behind one address; the script did not run
			b.sendGroups(groups)
			return
		}
		for _, g := range calls[i] {
			if g.err = err; err == nil {
				g.answer, reply = g.read(reply)
			}
		}
	}
}

// splitCalls returns the groups of each script call.
func splitCalls(groups []group, perKey bool) [][]*group {
	if !perKey {
		all := make([]*group, len(groups))
		for i := range groups {
			all[i] = &groups[i]
		}
		return [][]*group{all}
	}
	var calls [][]*group
	callOf := make(map[string]int, len(groups))
	for i := range groups {
		at, ok := callOf[groups[i].key]
		if !ok {
			at, calls = len(calls), append(calls, nil)
			callOf[groups[i].key] = at
		}
		calls[at] = append(calls[at], &groups[i])
	}
	return calls
}

func scriptArgs(call []*group) []any {
	args := make([]any, 3+2*len(call))
	args[2] = len(call)
	keys, steps := args[3:3+len(call)], args[3+len(call):]
	for i, g := range call {
		keys[i] = g.key
		if i > 0 && g.step == call[i-1].step {
			steps[i] = steps[i-1]
		} else {
			steps[i] = g.text()
		}
	}
	return args
}
