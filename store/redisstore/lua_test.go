package redisstore_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/credit"
	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/internal/rig/quotatest"
	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/redisstore"
)

// A twin runs the same operations on a key in Go and in Redis's Lua.
type twin struct {
	t     *testing.T
	rng   *rand.Rand
	redis *redisstore.Store
	book  quota.Book

	key     string
	now     int64
	times   []int64
	leases  []quota.Report
	history []string
}

func TestGoAndLuaAgreeOnRandomOperations(t *testing.T) {
	t.Parallel()
	t.Run("redis", func(t *testing.T) { compareTwins(t, redistest.Start(t).Client(t), 100) })
	t.Run("miniredis", func(t *testing.T) { compareTwins(t, redistest.Client(t, miniredis.RunT(t).Addr()), 6) })
}

func compareTwins(t *testing.T, client *redis.Client, seeds int) {
	var waits, grants int
	for seed := range uint64(seeds) {
		h := storedClockHarness(t, client)
		w := &twin{t: t, rng: rand.New(rand.NewPCG(seed, 1)), redis: h.Store.(*redisstore.Store), key: fmt.Sprint("seed ", seed), now: utcMidnight.UnixMicro()}
		limits := quotatest.Limits(w.rng, 3)
		if seed%3 == 0 { // one bucket takes the script's short way
			limits = limits[:1]
			limits[0].Algorithm = quota.TokenBucket
		}
		for range 50 {
			from := w.rng.IntN(len(limits))
			set := quotatest.Set(limits[from : from+1+w.rng.IntN(len(limits)-from)]...)
			step := quotatest.Step(w.rng, set)
			if w.rng.IntN(15) == 0 {
				step = -step
			}
			w.now += step
			h.Advance(time.Duration(step) * time.Microsecond)
			w.times = append(w.times, w.now)
			switch w.rng.IntN(6) {
			case 0:
				w.settle(set)
			case 1, 2:
				if seed%6 > 0 {
					grants += w.lease(set)
				}
			default:
				waits += w.take(h.Advance, set)
			}
		}
	}
	if waits < 2*seeds || grants < seeds {
		t.Errorf("only %d refusals and %d grants were compared", waits, grants)
	}
}

func (w *twin) compare(op string, set *quota.Set, lua, goSide string, err error) {
	w.t.Helper()
	w.history = append(w.history, fmt.Sprintf("\n%d %s %v", w.now, op, quotatest.IDs(set)))
	if err != nil || lua != goSide {
		w.t.Fatalf("%s: Lua gave %s, %v and Go %s, after%v", w.key, lua, err, goSide, w.history)
	}
}

// take also holds Lua to its own wait, half of the time. It returns 1 for a refusal.
func (w *twin) take(advance func(time.Duration), set *quota.Set) int {
	cost, n := quotatest.Cost(w.rng, set), w.rng.Int64N(4)
	admitted, standings, err := w.redis.TakeMany(set, w.key, cost, n)
	w.compare(fmt.Sprint("take ", cost, n), set, fmt.Sprint(admitted, standings), fmt.Sprint(w.book.Take(nil, set, w.now, cost, n)), err)

	_, st := quota.Tightest(standings)
	if st.Wait > 0 && st.Wait < quota.MaxPeriod/10 && w.rng.IntN(2) == 0 {
		w.now += st.Wait
		advance(quota.Duration(st.Wait))
		admitted, _, err = w.redis.TakeMany(set, w.key, cost, 1)
		w.book.Take(nil, set, w.now, cost, 1)
		w.compare("the same request at its wait", set, fmt.Sprint(admitted), "1", err)
	}
	return int(min(st.Wait, 1))
}

func (w *twin) settle(set *quota.Set) {
	at := w.times[max(len(w.times)-1-w.rng.IntN(4), 0)]
	change := quota.Amount{Cost: quotatest.Cost(w.rng, set) * (w.rng.Int64N(3) - 1), Requests: w.rng.Int64N(3) - 1}
	w.book.Settle(set, w.now, at, change)
	err := w.redis.Settle(w.t.Context(), store.SettleRequest{Limits: (*store.LimitSet)(set), Key: w.key, Cost: change.Cost, Requests: change.Requests, UnixMicro: at})
	w.compare(fmt.Sprint("settle ", at, change), set, "", "", err)
}

// lease returns 1 for a grant.
func (w *twin) lease(set *quota.Set) int {
	if set.LeaseLength() == 0 {
		return 0
	}
	call := &credit.Call{ID: "r." + strconv.Itoa(len(w.times)), Want: quota.Amount{Cost: quotatest.Cost(w.rng, set) + 2, Requests: 2 + w.rng.Int64N(5)}}
	call.Reports = slices.DeleteFunc(slices.Clone(w.leases), func(quota.Report) bool { return w.rng.IntN(3) > 0 })
	grant, standings, err := w.redis.Lease(set, w.key, call)
	w.compare(fmt.Sprint("lease ", *call), set, fmt.Sprint(grant, standings), fmt.Sprint(w.book.Lease(nil, set, w.now, call.Reports, call.ID, call.Want)), err)
	if grant.Length > 0 {
		used := quota.Amount{Cost: w.rng.Int64N(grant.Amount.Cost + 1), Requests: w.rng.Int64N(grant.Amount.Requests + 1)}
		w.leases = append(w.leases, quota.Report{ID: call.ID, Used: used})
	}
	return int(min(grant.Length, 1))
}
