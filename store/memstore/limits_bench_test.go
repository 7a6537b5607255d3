package memstore_test

import (
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

func benchmarkSet(b *testing.B, limits ...store.Limit) *store.LimitSet {
	set, err := store.NewLimitSet("test", limits...)
	if err != nil {
		b.Fatal(err)
	}
	return set
}

// BenchmarkTake is for profiling. The comparisons with peers are in bench/.
func BenchmarkTake(b *testing.B) {
	bucket := store.Limit{Count: 1e9, Period: 30 * 24 * time.Hour}
	month := store.Limit{Algorithm: store.FixedWindow, Count: 1e12, Period: 30 * 24 * time.Hour, BillingDay: 1}
	for name, set := range map[string]*store.LimitSet{
		"bucket": benchmarkSet(b, bucket), "month": benchmarkSet(b, month), "both": benchmarkSet(b, bucket, month),
	} {
		b.Run(name, func(b *testing.B) {
			var s store.Limiter = memstore.New(memstore.Config{})
			for ctx := b.Context(); b.Loop(); {
				if res, err := s.Take(ctx, store.TakeRequest{Limits: set, Key: "10.0.0.1", Cost: 1}); err != nil || !res.Allowed {
					b.Fatal(res, err)
				}
			}
		})
	}
}

// BenchmarkNewKeyInAFullStore fills a default store with keys that are spent out,
// which makes the search for one to drop as long as it gets.
func BenchmarkNewKeyInAFullStore(b *testing.B) {
	for algorithm := range store.SlidingLog + 1 {
		b.Run(algorithm.String(), func(b *testing.B) {
			s := memstore.New(memstore.Config{Logger: slog.New(slog.DiscardHandler)})
			set, keys := benchmarkSet(b, store.Limit{Algorithm: algorithm, Count: 5, Period: 3650 * 24 * time.Hour}), 0
			add := func() {
				keys++
				if res, err := s.Take(b.Context(), store.TakeRequest{Limits: set, Key: strconv.Itoa(keys), Cost: 5}); err != nil || !res.Allowed {
					b.Fatal(res, err)
				}
			}
			for s.LimitStats().Dropped == 0 {
				add()
			}
			for b.Loop() {
				add()
			}
		})
	}
}
