package redisstore_test

import (
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store/redisstore"
)

type goldenLimits struct {
	Name, Key  string
	RedisKey   string `json:"redis_key"`
	ReplicaKey string `json:"replica_key"`
	Cases      []struct {
		About, Before, After string
		Limits               []ratelimit.Limit
		Cost, Remaining      int64
	}
}

// Each case is a value as version 1 stores it, and what one request at utcMidnight makes of it.
func TestLimitFormatMatchesItsGoldenFile(t *testing.T) {
	t.Parallel()
	golden := readTestdata[goldenLimits](t, "limits-v1.json")
	run := func(t *testing.T, addr string) {
		client := redistest.Client(t, addr)
		for _, c := range golden.Cases {
			s := storedClockHarness(t, client).Store
			client.Set(t.Context(), golden.RedisKey, c.Before, 0)
			d := exactly(t, patientLimiter(t, s, golden.Name, c.Limits...), golden.Key, c.Cost)
			if after := client.Get(t.Context(), golden.RedisKey).Val(); !d.Allowed || d.Remaining != c.Remaining || after != c.After {
				t.Errorf("%s: got %v and %q among the keys %q; want %d remaining and %q",
					c.About, d, after, client.Keys(t.Context(), "*").Val(), c.Remaining, c.After)
			}
		}

		client.Del(t.Context(), golden.ReplicaKey)
		client.ZAdd(t.Context(), golden.ReplicaKey, redis.Z{Member: "OLDERRELEASE1", Score: float64(time.Now().Add(time.Hour).UnixMilli())})
		s := openLimitStore(t, client, redisstore.Config{})
		s.Join(golden.Name)
		eventually(t, "the stored replica is counted", func() bool {
			return s.Replicas(golden.Name) > 1 && client.PTTL(t.Context(), golden.ReplicaKey).Val() > 0
		})
	}
	t.Run("miniredis", func(t *testing.T) { run(t, miniredis.RunT(t).Addr()) })
	t.Run("redis", func(t *testing.T) { run(t, redistest.Start(t).Addr) })
}
