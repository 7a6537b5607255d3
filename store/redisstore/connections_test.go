package redisstore_test

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/redisstore"
)

const largePool = 80

// storeWithFullPools returns a Store whose client has every connection open and idle, as after a busy spell.
func storeWithFullPools(t *testing.T, options *redis.Options) *redisstore.Store {
	t.Helper()
	options.PoolSize = largePool
	client := redis.NewClient(options)
	t.Cleanup(func() { _ = client.Close() })
	eventually(t, "both pools are full", func() bool {
		var wg sync.WaitGroup
		for range largePool + redis.DefaultPipelinePoolSize {
			wg.Go(func() {
				_, _ = client.Pipelined(t.Context(), func(p redis.Pipeliner) error { return p.Do(t.Context(), "blpop", "nothing", "0.3").Err() })
			})
		}
		wg.Wait()
		stats := client.PoolStats()
		return stats.IdleConns == largePool && stats.PipelineStats.IdleConns == redis.DefaultPipelinePoolSize
	})
	s := newRecordStore(t, client, topologyLog)
	mustClaimRecord(t, s, namedClaim("first", 1), true)
	return s
}

// failedClaims makes as many claims as there are connections, one after another.
func failedClaims(t *testing.T, s *redisstore.Store) (errs []error) {
	for i := range largePool + redis.DefaultPipelinePoolSize {
		if _, err := s.ClaimRecord(t.Context(), namedClaim(strconv.Itoa(i), 1)); err != nil {
			errs = append(errs, err)
		}
	}
	return errs
}

func TestClosedTLSConnectionsCostOneCallBetweenThem(t *testing.T) {
	t.Parallel()
	server, options := redistest.StartTLS(t)
	s := storeWithFullPools(t, options)
	if err := server.Client(t).ClientKillByFilter(t.Context(), "type", "normal").Err(); err != nil {
		t.Fatal(err)
	}
	if errs := failedClaims(t, s); len(errs) > 1 {
		t.Errorf("%d calls failed, want at most 1: %v", len(errs), errs)
	}
}

func TestConnectionsToAMasterThatHasBecomeAReplicaCostOneCallBetweenThem(t *testing.T) {
	t.Parallel()
	old, promoted := redistest.Start(t), redistest.Start(t)
	proxy := redistest.NewProxy(t, old.Addr)
	s := storeWithFullPools(t, &redis.Options{Addr: proxy.Addr})
	host, port, _ := net.SplitHostPort(promoted.Addr)
	if err := old.Client(t).ReplicaOf(t.Context(), host, port).Err(); err != nil {
		t.Fatal(err)
	}
	proxy.Retarget(promoted.Addr)
	if errs := failedClaims(t, s); len(errs) > 1 {
		t.Errorf("%d calls failed, want at most 1: %v", len(errs), errs)
	}
}

func TestDroppedConnectionsInAFullPoolCostOneCallBetweenThem(t *testing.T) {
	t.Parallel()
	proxy := redistest.NewProxy(t, redistest.Start(t).Addr)
	s := storeWithFullPools(t, &redis.Options{Addr: proxy.Addr})
	proxy.DropOpen()
	if errs := failedClaims(t, s); len(errs) > 1 {
		t.Errorf("%d calls failed, want at most 1: %v", len(errs), errs)
	}
}

// A droppable connection discards what is written to it once its era has passed.
type droppable struct {
	net.Conn
	era int64
	now *atomic.Int64
}

func (c droppable) Write(p []byte) (int, error) {
	if c.now.Load() != c.era {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func TestSilentlyDroppedConnectionsCostOneCallBetweenThem(t *testing.T) {
	for _, pause := range []time.Duration{0, 10 * time.Millisecond, 700 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			m, _ := redistest.Virtual(t)
			var era atomic.Int64
			client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:6379", PoolSize: 1024, Dialer: func(context.Context, string, string) (net.Conn, error) {
				conn, err := m.Dial()
				return droppable{conn, era.Load(), &era}, err
			}})
			t.Cleanup(func() { _ = client.Close(); time.Sleep(time.Minute) })
			var wg sync.WaitGroup
			for range largePool {
				wg.Go(func() {
					_, _ = client.Pipelined(t.Context(), func(p redis.Pipeliner) error { return p.BLPop(t.Context(), time.Second, "nothing").Err() })
				})
			}
			wg.Wait()
			l := outageLimiter(t, openLimitStore(t, client, redisstore.Config{}), "api", ratelimit.OutageAllow, 0, ratelimit.PerDay(1000))
			exactly(t, l, "key", 1)
			synctest.Wait()

			era.Add(1)
			degraded := 0
			for range 200 {
				if d, err := l.Allow(t.Context(), "key"); err != nil || d.Degraded || !d.Allowed {
					degraded++
				}
				time.Sleep(pause)
			}
			if degraded > 1 {
				t.Errorf("with %v between calls, %d were not Redis's decision, want at most 1", pause, degraded)
			}
		})
	}
}

func TestAWrongPasswordIsTriedAtMostOnceInAWhile(t *testing.T) {
	for _, cluster := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			m, _ := redistest.Virtual(t)
			m.RequireAuth("right")
			client := topology{
				Addrs: []string{"127.0.0.1:6379"}, IsClusterMode: cluster, PoolSize: 100,
				Dialer: func(context.Context, string, string) (net.Conn, error) { return m.Dial() },
			}.client(t)
			t.Cleanup(func() { time.Sleep(time.Minute) })
			s := newRecordStore(t, client, topologyLog)
			for i := range 1000 {
				if _, err := s.ClaimRecord(t.Context(), namedClaim(strconv.Itoa(i), 1)); !errors.Is(err, store.ErrNotApplied) || !strings.Contains(err.Error(), "NOAUTH") {
					t.Fatalf("got %v, want NOAUTH and ErrNotApplied", err)
				}
				time.Sleep(time.Millisecond)
			}
			if n := m.TotalConnectionCount(); n > 30 {
				t.Errorf("cluster: %t; 1,000 calls in a second made %d connections, want at most 30", cluster, n)
			}
			if m.RequireAuth(""); !cluster { // a miniredis in a bubble has no address to put in its routes
				time.Sleep(100 * time.Millisecond)
				mustClaimRecord(t, s, namedClaim("after", 1), true)
			}
		})
	}
}

func TestWhatPassedWhileRedisRefusedWritesIsPaidBack(t *testing.T) {
	t.Parallel()
	for code, c := range map[string]struct{ setting, failing, sound string }{
		"OOM":        {"maxmemory", "1", "0"},
		"NOREPLICAS": {"min-replicas-to-write", "1", "0"},
		"MISCONF":    {"save", "3600 1", ""},
		"NOAUTH":     {"requirepass", "rotated", ""},
	} {
		t.Run(code, func(t *testing.T) {
			t.Parallel()
			ctx, server := t.Context(), redistest.Start(t)
			admin := server.Client(t).Conn()
			// A directory in the snapshot's place makes it fail, which matters once "save" is set.
			if err := errors.Join(os.Mkdir(filepath.Join(admin.ConfigGet(ctx, "dir").Val()["dir"], "dump.rdb"), 0o700), admin.BgSave(ctx).Err(),
				admin.ConfigSet(ctx, c.setting, c.failing).Err()); err != nil {
				t.Fatal(err)
			}
			outsider := server.Client(t)
			eventually(t, "Redis says "+code, func() bool { return redis.HasErrorPrefix(outsider.Set(ctx, "x", 1, 0).Err(), code) })

			l := quotaOn(t, openLimitStore(t, server.Client(t), redisstore.Config{}), "api", 100)
			for range 30 {
				if d, err := l.Allow(ctx, "key"); err != nil || !d.Allowed || !d.Degraded {
					t.Fatalf("got %v, %v; want the outage policy to admit it", d, err)
				}
			}
			if err := admin.ConfigSet(ctx, c.setting, c.sound).Err(); err != nil {
				t.Fatal(err)
			}
			other := quotaOn(t, openLimitStore(t, server.Client(t), redisstore.Config{}), "api", 100)
			eventually(t, "another replica sees the 30 charged", func() bool { d, _ := other.Peek(ctx, "key"); return !d.Degraded && d.Remaining == 70 })
		})
	}
}
