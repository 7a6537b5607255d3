package redisstore_test

import (
	"context"
	"crypto/rand"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store/redisstore"
)

func TestCluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, smallestUser(clusterACL)...)
	o := topology{Addrs: cluster.Addrs()}
	t.Run("conforms", o.conforms)
	t.Run("conforms with the smallest ACL", o.asSmallestUser().conforms)
	t.Run("moving a slot loses no decision", func(t *testing.T) { movingSlots(t, cluster, o.asSmallestUser(), false) })
	t.Run("moving a slot loses no local-first decision", func(t *testing.T) { movingSlots(t, cluster, o, true) })
	t.Run("a stopped shard degrades only its own keys", func(t *testing.T) { stoppedShard(t, cluster, o) })
}

func capOn(t *testing.T, s *redisstore.Store, name string) *ratelimit.Cap {
	t.Helper()
	c, err := ratelimit.NewCap(ratelimit.CapConfig{Name: name, Store: s, Max: 100, Timeout: time.Minute, Logger: topologyLog})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// movingSlots moves every key around the cluster while callers decide, take slots and replay.
func movingSlots(t *testing.T, cluster *redistest.Cluster, o topology, localFirst bool) {
	const count = 1_000_000
	admin := topology{Addrs: cluster.Addrs()}.client(t).(*redis.ClusterClient)
	if err := admin.ForEachMaster(t.Context(), func(ctx context.Context, c *redis.Client) error {
		c.ScriptFlush(ctx) // so that a redirected call also finds no script
		return c.FlushAll(ctx).Err()
	}); err != nil {
		t.Fatal(err)
	}
	name, s := rand.Text(), o.replica(t, localFirst)
	limiter, slots, runner := quotaOn(t, s, name, count), capOn(t, s, name), runnerOn(t, s)

	var done steps
	var admitted [2]atomic.Int64
	var runs atomic.Int64
	var stop atomic.Bool
	var wg sync.WaitGroup
	for caller := range 8 {
		key := strconv.Itoa(caller % 2)
		wg.Go(func() {
			for ; !stop.Load() && !t.Failed(); done.Add(1) {
				if d, err := limiter.Allow(t.Context(), key); err != nil || !d.Allowed || d.Degraded {
					t.Errorf("Allow = %v, %v", d, err)
				}
				admitted[caller%2].Add(1)
				if caller < 2 {
					slotAndReplay(t, slots, runner, key, &runs)
				}
				time.Sleep(200 * time.Microsecond)
			}
		})
	}
	for runs.Load() < 2 && !t.Failed() {
		done.awaitMore(t, 50)
	}
	for range 2 {
		for _, key := range keysOf(t, cluster) {
			if err := cluster.MoveKey(t.Context(), key, func() { done.awaitMore(t, 40) }); err != nil {
				t.Error(err)
			}
		}
	}
	stop.Store(true)
	wg.Wait()
	if err := s.Close(); err != nil || runs.Load() != 2 {
		t.Errorf("Close = %v after %d runs of two idempotency keys", err, runs.Load())
	}
	for i := range admitted {
		wantLeft(t, quotaOn(t, o.replica(t, false), name, count), strconv.Itoa(i), count-admitted[i].Load())
	}
}

func slotAndReplay(t *testing.T, slots *ratelimit.Cap, runner *idempotency.Runner, key string, runs *atomic.Int64) {
	slot, err := slots.Acquire(t.Context(), key)
	defer slot.Release()
	if err != nil || !slot.Allowed || slot.Degraded {
		t.Errorf("Acquire = %+v, %v", slot, err)
	}
	if _, err := runner.Do(t.Context(), idempotency.Request{Scope: "alice", Key: key}, func(context.Context) (string, error) {
		runs.Add(1)
		return "paid", nil
	}); err != nil {
		t.Errorf("Do: %v", err)
	}
}

// keysOf lists the limits and records. A key's slots share the hash tag of its limits.
func keysOf(t *testing.T, cluster *redistest.Cluster) (keys []string) {
	for _, master := range cluster.Masters {
		keys = append(keys, master.Client(t).Keys(t.Context(), "weir:v1:[lr]:*").Val()...)
	}
	if len(keys) < 2 {
		t.Errorf("the cluster has only the keys %q", keys)
	}
	return keys
}

// keysByShard returns 30 keys, each decided once, split into those at addr and the rest.
func keysByShard(t *testing.T, s *redisstore.Store, l *ratelimit.Limiter, addr string) (there, elsewhere []string) {
	t.Helper()
	for i := range 30 {
		key := strconv.Itoa(i)
		if d, err := l.Allow(t.Context(), key); err != nil || d.Degraded {
			t.Fatalf("Allow = %v, %v", d, err)
		}
		if s.Shard(l.Name(), key) == addr {
			there = append(there, key)
		} else {
			elsewhere = append(elsewhere, key)
		}
	}
	if len(there) == 0 || len(elsewhere) == 0 {
		t.Fatalf("%d keys are at %s and %d elsewhere", len(there), addr, len(elsewhere))
	}
	return there, elsewhere
}

func wantDegraded(t *testing.T, l *ratelimit.Limiter, c *ratelimit.Cap, keys []string, want bool) {
	var wg sync.WaitGroup
	for _, key := range keys {
		wg.Go(func() {
			if d, err := l.Allow(t.Context(), key); err != nil || !d.Allowed || d.Degraded != want {
				t.Errorf("Allow(%s) = %v, %v; want Degraded %v", key, d, err, want)
			}
		})
		wg.Go(func() {
			slot, err := c.Acquire(t.Context(), key)
			if slot.Release(); err != nil || !slot.Allowed || slot.Degraded != want {
				t.Errorf("Acquire(%s) = %+v, %v; want Degraded %v", key, slot, err, want)
			}
		})
	}
	wg.Wait()
}

func stoppedShard(t *testing.T, cluster *redistest.Cluster, o topology) {
	o.DialerRetries, o.MaxRedirects = 1, 1 // only so that the calls fail sooner
	s := o.replica(t, false)
	limiter, slots := quotaOn(t, s, "shards", 100), capOn(t, s, "shards")
	lost, healthy := keysByShard(t, s, limiter, cluster.Masters[0].Addr)
	cluster.Masters[0].Stop()
	for range 3 {
		var wg sync.WaitGroup
		wg.Go(func() { wantDegraded(t, limiter, slots, lost, true) })
		wantDegraded(t, limiter, slots, healthy, false)
		wg.Wait()
	}
	wantLeft(t, limiter, healthy[0], 96)
}
