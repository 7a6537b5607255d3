//go:build unix

package redisstore_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/ratelimit"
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

func TestAClusterFailoverIsFollowedWithinFiveSeconds(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*redistest.Server) error{
		"crashed": func(s *redistest.Server) error { s.Stop(); return nil },
		"frozen":  (*redistest.Server).Freeze,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := redistest.StartCluster(t)
			promote, s := cluster.AddReplica(t), topology{Addrs: cluster.Addrs(), ReadTimeout: time.Minute}.replica(t, false)
			lost, _ := keysByShard(t, s, quotaOn(t, s, "api", 100), cluster.Masters[0].Addr)
			l := outageLimiter(t, s, "api", ratelimit.OutageAllow, 0, ratelimit.PerDay(1000))
			degraded := func() bool { d, err := l.Allow(t.Context(), lost[0]); return err != nil || d.Degraded }
			if err := fail(cluster.Masters[0]); err != nil {
				t.Fatal(err)
			}
			for range 30 { // long enough for the client to have asked every server for routes
				eventually(t, "the outage is noticed", degraded)
				time.Sleep(100 * time.Millisecond)
			}
			promote()

			var followed atomic.Bool
			var wg sync.WaitGroup
			defer wg.Wait()
			ticks, promoted := time.Tick(100*time.Millisecond), time.Now() // a stalled machine drops ticks, and so gets longer
			for n := 0; !followed.Load(); n++ {
				if <-ticks; n > 50 {
					t.Fatal("the key is still degraded 5 s after the promotion")
				}
				wg.Go(func() { followed.CompareAndSwap(false, !degraded()) })
			}
			t.Log("followed after", time.Since(promoted))
		})
	}
}
