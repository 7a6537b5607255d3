package ratelimit_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
)

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

// Two stores fail in every way, while random charges are made together, waited for and refunded.
func TestAQuotaHoldsExactlyWhatItsStoreAdmitted(t *testing.T) {
	const quota = "40/month"
	beside := []string{"unlimited", "3/s", "4/s sliding_log lockout=1s..4s", "5/s sliding_window;5/s fixed_window", "2/s per_request"}
	faults := []fault{nil, nil, nil, nil, frozen, failing(store.ErrNotApplied), failing(store.ErrBusy), failing(store.ErrUnreadable)}
	for seed := range uint64(60) {
		synctest.Test(t, func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 0))
			links := []*link{newLink(1 + r.IntN(4)), newLink(1)}
			var limiters []*ratelimit.Limiter
			for i := range 4 {
				limits := pick(r, quota+";"+pick(r, beside...), pick(r, beside...)+";"+quota)
				if i == 3 {
					limits = pick(r, "unlimited", "0/s", quota)
				}
				limiters = append(limiters, build(t, ratelimit.Config{Name: fmt.Sprint(i), Store: links[i/2], Limits: parse(t, limits), OnOutage: pick(r, outagePolicies...)}))
			}

			held := map[[2]string]int64{}
			for step := range 150 {
				if r.IntN(10) == 0 {
					pick(r, links...).fail(pick(r, faults...))
				}
				if r.IntN(30) == 0 {
					_ = pick(r, limiters...).Block(t.Context(), pick(r, "a", "b"), time.Second)
				}
				time.Sleep(pick(r, 0, 100*time.Millisecond, time.Second))
				charges, wait := make([]ratelimit.Charge, 1+r.IntN(3)), pick(r, 0, 0, 2*time.Second)
				for i := range charges {
					charges[i] = ratelimit.Charge{Limiter: pick(r, limiters...), Key: pick(r, "a", "b"), Cost: 1 + r.Int64N(2), MaxWait: wait}
				}
				ctx, cancel := context.WithTimeout(t.Context(), pick(r, time.Minute, time.Minute, 50*time.Millisecond))
				ds, err := ratelimit.AllowAll(ctx, charges...)
				cancel()
				for i, d := range ds {
					limit, counted := d.Limit()
					mayHelp := err == nil && !d.Allowed && !d.HadRoom() && (!counted || limit.Count > 0)
					if d.Allowed != ds[0].Allowed || d.Allowed && (err != nil || d.RetryAfter != 0) || mayHelp && d.RetryAfter <= 0 ||
						err != nil && !errors.Is(err, ratelimit.ErrCostTooHigh) && !errors.Is(err, context.DeadlineExceeded) {
						t.Fatalf("seed %d, step %d: got %v, %v", seed, step, ds, err)
					}
					if d.Allowed && r.IntN(3) == 0 && charges[i].Limiter.Refund(t.Context(), &d) == nil {
						continue
					}
					if d.Allowed && counted && !d.Degraded {
						held[[2]string{charges[i].Limiter.Name(), charges[i].Key}] += charges[i].Cost
					}
				}
			}

			time.Sleep(time.Second) // for a last probe
			for i, l := range limiters {
				for _, key := range []string{"a", "b"} {
					usage, err := named(t, l.Name(), links[i/2].Store, quota).Usage(t.Context(), key)
					if want := held[[2]string{l.Name(), key}]; err != nil || usage[0].Used != want || want > 40 {
						t.Errorf("seed %d, limiter %d, key %s: got %+v, %v; want %d used", seed, i, key, usage, err, want)
					}
				}
			}
		})
	}
}
