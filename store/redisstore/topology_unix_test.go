//go:build unix

package redisstore_test

import (
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/internal/rig/redistest"
)

func TestFrozenShardHoldsUpNoOtherShardsKeys(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	s := topology{Addrs: cluster.Addrs(), ReadTimeout: time.Hour}.replica(t, false)
	limiter, slots := quotaOn(t, s, "shards", 100), capOn(t, s, "shards")
	frozen, healthy := keysByShard(t, s, limiter, cluster.Masters[0].Addr)
	if err := cluster.Masters[0].Freeze(); err != nil {
		t.Fatal(err)
	}
	var wg sync.WaitGroup
	for range 20 { // more than a shard has senders
		wg.Go(func() { wantDegraded(t, limiter, slots, frozen[:1], false) })
		wantDegraded(t, limiter, slots, healthy, false)
	}
	if err := cluster.Masters[0].Thaw(); err != nil {
		t.Error(err)
	}
	wg.Wait()
	wantLeft(t, limiter, frozen[0], 79)
}
