package ratelimit_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/weir/weir/ratelimit"
)

// BenchmarkAllow is for profiling. The comparisons with peers are in bench/.
func BenchmarkAllow(b *testing.B) {
	for _, n := range []int{1, 10_000} {
		b.Run(strconv.Itoa(n)+"keys", func(b *testing.B) {
			l, err := ratelimit.New(ratelimit.Config{Limits: []ratelimit.Limit{{Count: 1e9, Period: 30 * 24 * time.Hour}}})
			if err != nil {
				b.Fatal(err)
			}
			keys := make([]string, n)
			for i := range keys {
				keys[i] = "10.0.0." + strconv.Itoa(i)
			}
			ctx := context.Background()
			for i := 0; b.Loop(); {
				if d, _ := l.Allow(ctx, keys[i]); !d.Allowed {
					b.Fatal("refused")
				}
				if i++; i == n {
					i = 0
				}
			}
		})
	}
}
