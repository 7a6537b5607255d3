package redisstore

import (
	"context"
	_ "embed"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/fleet"
	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/store"
)

var _ store.Fleet = (*Store)(nil)

//go:embed limits/census.lua
var censusLua string

var censusScript = newScript(censusLua)

// Join implements [store.Fleet]. A replica counts, for up to 4,096 names, until it
// is closed, 10 s after it dies, or about 40 s after it last used the Store.
func (s *Store) Join(name string) { s.fleet.Join(name) }

// Replicas implements [store.Fleet].
func (s *Store) Replicas(name string) int { return s.fleet.Replicas(name) }

// Owe implements [store.Fleet].
func (s *Store) Owe(req store.SettleRequest) {
	s.fleet.Owe(s.limitKey((*quota.Set)(req.Limits).Name(), req.Key), req)
}

// report is a heartbeat.
func (s *Store) report(names []string, life time.Duration) (counts []int, err error) {
	calls := make([]scriptCall, len(names))
	for i, name := range names {
		calls[i] = censusScript.on(s.key("n", name), s.replica, life.Milliseconds())
	}
	if s.shards.common.exchange(calls) {
		s.shards.learnRoutes()
	}
	for _, call := range calls {
		n, _ := call.cmd.Int()
		if counts = append(counts, n); errors.Is(call.cmd.Err(), redis.ErrClosed) {
			err = fleet.ErrGone
		}
	}
	return counts, err
}

// repay queues a job with no step for each key. Its sender collects the debt.
func (s *Store) repay(ctx context.Context, keys []string) {
	var left atomic.Int64
	left.Store(int64(len(keys)))
	done := make(chan struct{})
	count := func() {
		if left.Add(-1) == 0 {
			close(done)
		}
	}
	for _, key := range keys {
		j := &job{key: key}
		j.Then = count
		s.shards.of(key).debts.Post(j)
	}
	if len(keys) > 0 {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}
