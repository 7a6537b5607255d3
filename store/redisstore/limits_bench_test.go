package redisstore_test

import (
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store/redisstore"
)

// BenchmarkAllow is for profiling, with 32 callers for each core. The comparisons with peers are in bench/.
func BenchmarkAllow(b *testing.B) {
	for name, c := range map[string]struct {
		keys  int
		limit ratelimit.Limit
	}{
		"one key":   {1, ratelimit.Limit{Count: 1e9, Period: 1000 * time.Hour}},
		"many keys": {10_000, ratelimit.Limit{Count: 1e5, Period: 1000 * time.Hour}},
		"monthly":   {10_000, ratelimit.PerMonth(1e9)},
	} {
		b.Run(name, func(b *testing.B) {
			s, err := redisstore.New(redistest.Start(b).Client(b), redisstore.Config{})
			if err != nil {
				b.Fatal(err)
			}
			defer s.Close()
			l, err := ratelimit.New(ratelimit.Config{Name: "api", Store: s, Limits: []ratelimit.Limit{c.limit}, Timeout: time.Minute})
			if err != nil {
				b.Fatal(err)
			}
			keys := make([]string, c.keys)
			for i := range keys {
				keys[i] = "10.0.0." + strconv.Itoa(i)
			}
			var next atomic.Int64
			b.ReportAllocs()
			b.SetParallelism(32)
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				for ctx := b.Context(); pb.Next(); {
					if d, err := l.Allow(ctx, keys[int(next.Add(1))%len(keys)]); err != nil || !d.Allowed || d.Degraded {
						b.Error(d, err)
					}
				}
			})
		})
	}
}
