package quota_test

import (
	"math/big"
	"math/rand/v2"
	"testing"

	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/internal/rig/quotatest"
)

const start = 1_800_000_000_000_000

type charge struct{ at, n int64 }

// exactRoom works a limit's room out from all that it was charged, in fractions, by the definitions.
func exactRoom(v quota.Values, charges []charge, now int64) int64 {
	times := func(a, b int64) *big.Rat { return new(big.Rat).Mul(big.NewRat(a, 1), big.NewRat(b, v.Period)) }
	used, last := new(big.Rat), int64(start)
	for _, c := range append(charges[:len(charges):len(charges)], charge{at: now}) {
		switch windows := now/v.Period - c.at/v.Period; {
		case v.Algorithm == quota.TokenBucket:
			if used.Sub(used, times(c.at-last, v.Count)); used.Sign() < 0 {
				used.SetInt64(0)
			}
			used.Add(used, big.NewRat(c.n, 1))
			last = c.at
		case v.Algorithm == quota.SlidingLog && c.at > now-v.Period, v.Algorithm != quota.SlidingLog && windows == 0:
			used.Add(used, big.NewRat(c.n, 1))
		case v.Algorithm == quota.SlidingWindow && windows == 1:
			used.Add(used, times(c.n, v.Period-now%v.Period))
		}
	}
	room := used.Sub(big.NewRat(v.Capacity, 1), used)
	return new(big.Int).Div(room.Num(), room.Denom()).Int64()
}

func TestRoomWaitAndResetMatchAnExactModel(t *testing.T) {
	for seed := range uint64(300) {
		rng := rand.New(rand.NewPCG(seed, 2))
		set := quotatest.Set(quotatest.Limits(rng, 1)...)
		var (
			r       = &set.Rules()[0]
			book    quota.Book
			state   quota.State
			charges []charge
			now     = int64(start)
		)
		// first reports whether there is room for n at now+wait, and none a microsecond before.
		first := func(wait, n int64) bool {
			return exactRoom(r.Values, charges, now+wait) >= n && (wait == 0 || exactRoom(r.Values, charges, now+wait-1) < n)
		}
		for i := range 15 {
			now += quotatest.Step(rng, set)
			cost := quotatest.Cost(rng, set)
			n := r.Of(quota.Request(cost))
			admitted, standings := book.Take(nil, set, now, cost, 1)
			st := standings[0]
			if !first(st.Wait, n) || (admitted == 1) != (st.Wait == 0) {
				t.Fatalf("seed %d, step %d, %s, cost %d: got %d, %+v; the wait is not the first time with room", seed, i, r.ID, cost, admitted, st)
			}
			charges = append(charges, charge{now, admitted * n})
			if want := exactRoom(r.Values, charges, now); st.Room != want || !first(st.Reset, r.Capacity) {
				t.Fatalf("seed %d, step %d, %s: got %+v; want room %d, and the first time with a whole allowance", seed, i, r.ID, st, want)
			}
			if r.Algorithm != quota.SlidingLog {
				if short := r.Take(&state, now, cost, false); short != st {
					t.Fatalf("seed %d, step %d, %s: Rule.Take gave %+v and Book.Take %+v", seed, i, r.ID, short, st)
				}
			}
		}
	}
}

func TestTakingManyEqualsTakingOneByOne(t *testing.T) {
	for seed := range uint64(300) {
		rng := rand.New(rand.NewPCG(seed, 3))
		set := quotatest.Set(quotatest.Limits(rng, 2)...)
		var many, single quota.Book
		cost := quotatest.Cost(rng, set) / 3
		admitted, after := many.Take(nil, set, start, cost, 5)
		for rank := range int64(5) {
			got, want := single.Take(nil, set, start, cost, 1)
			if (got == 1) != (rank < admitted) {
				t.Fatalf("seed %d: %d were admitted at once, but request %d alone gave %d", seed, admitted, rank, got)
			}
			for i, st := range after {
				if later := admitted - 1 - rank; later >= 0 {
					st = set.Rules()[i].Before(st, quota.Amount{Cost: later * cost, Requests: later})
				}
				if late := st.Reset - want[i].Reset; st.Room != want[i].Room || st.Wait != want[i].Wait || late < 0 || late > 1 {
					t.Fatalf("seed %d, %v, request %d: got %+v, want %+v", seed, quotatest.IDs(set), rank, st, want[i])
				}
			}
		}
	}
}

func TestSoonestIsNeverLaterThanAQueueCanPass(t *testing.T) {
	for seed := range uint64(2000) {
		rng := rand.New(rand.NewPCG(seed, 4))
		set := quotatest.Set(quotatest.Limits(rng, 1)...)
		var book quota.Book
		r, from := &set.Rules()[0], start+quotatest.Step(rng, set)
		_, first := book.Take(nil, set, from, quotatest.Cost(rng, set), 1)
		if first[0].Wait = 0; seed%2 == 0 && !r.PerRequest && first[0].Room < r.Capacity {
			_, first = book.Take(nil, set, from, first[0].Room+1, 0)
		}
		now, total := from, int64(0)
		for range 6 {
			cost := quotatest.Cost(rng, set)
			_, st := book.Take(nil, set, now, cost, 0)
			now, total = now+st[0].Wait, total+r.Of(quota.Request(cost))
			book.Take(nil, set, now, cost, 1)
			if got := r.Soonest(first[0], total); got > now-from && total <= quota.MaxCount && now-from < quota.MaxPeriod {
				t.Fatalf("seed %d, %s: %d passed after %d µs, but Soonest says %d", seed, r.ID, total, now-from, got)
			}
		}
	}
}

func TestBucketTakesNoRefundOnceItHasBeenFull(t *testing.T) {
	set := quotatest.Set(quota.Values{Count: 10, Capacity: 10, Period: 10e6})
	var book quota.Book
	book.Take(nil, set, start, 2, 1)
	book.Take(nil, set, start+3e6, 10, 1)
	book.Settle(set, start+3e6, start, quota.Amount{Cost: -2})
	if admitted, _ := book.Take(nil, set, start+3e6, 1, 1); admitted != 0 {
		t.Error("a refund let 11 through a bucket of 10 at one instant")
	}
}

func TestBookForgetsTheLimitLongestUnusedPastItsBound(t *testing.T) {
	var book quota.Book
	for count := range int64(100) {
		book.Take(nil, quotatest.Set(quota.Values{Count: count + 1, Capacity: count + 1, Period: 1e9 + count}), start, 1, 1)
	}
	if n, oldest := len(book.Meters), book.Meters[0].Rule.Count; n != 64 || oldest != 37 {
		t.Errorf("got %d limits from the count %d on, want 64 from 37", n, oldest)
	}
}
