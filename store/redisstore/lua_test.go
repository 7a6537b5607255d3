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
	"github.com/weir/weir/internal/limitop"
	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/internal/rig/quotatest"
	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/redisstore"
)

// A twin runs the same operations on a key in Go and in Redis's Lua, and holds
// both the answers and the stored text equal.
type twin struct {
	t       *testing.T
	rng     *rand.Rand
	client  *redis.Client
	redis   *redisstore.Store
	advance func(time.Duration)
	seen    map[string]int // how often each kind of case came up

	key          string
	book, stored quota.Book // an operation's book is kept only if it says that it has changed
	neighbour    []byte     // stored under a key that is charged along with key
	now          int64
	times        []int64
	leases       []quota.Report
	history      []string
}

func TestGoAndLuaAgreeOnRandomOperations(t *testing.T) {
	t.Parallel()
	t.Run("redis", func(t *testing.T) { compareTwins(t, redistest.Start(t).Client(t), 200) })
	t.Run("miniredis", func(t *testing.T) { compareTwins(t, redistest.Client(t, miniredis.RunT(t).Addr()), 24) })
}

func compareTwins(t *testing.T, client *redis.Client, seeds int) {
	seen := map[string]int{}
	for seed := range uint64(seeds) {
		h := storedClockHarness(t, client)
		w := &twin{
			t: t, rng: rand.New(rand.NewPCG(seed, 1)), client: client, redis: h.Store.(*redisstore.Store), advance: h.Advance,
			seen: seen, key: fmt.Sprint("seed ", seed), now: utcMidnight.UnixMicro(),
		}
		w.run(seed)
		_, _ = h.Store.(*redisstore.Store).Close(), h.Replica.(*redisstore.Store).Close()
	}
	for _, kind := range []string{"refusal", "grant", "change of limit", "calendar", "lockout", "block", "share", "joint charge", "joint refusal"} {
		if seen[kind] < seeds/8 {
			t.Errorf("a %s was compared only %d times", kind, seen[kind])
		}
	}
}

func (w *twin) run(seed uint64) {
	limits := quotatest.Limits(w.rng, 3)
	if seed%3 == 0 { // one bucket takes the script's short way
		limits = limits[:1]
		limits[0].Algorithm = quota.TokenBucket
	} else {
		limits[0], limits[1] = quotatest.Dress(w.rng, limits[0]), quotatest.Dress(w.rng, limits[1])
	}
	if seed%6 == 1 { // two limits of one set that could take each other's usage
		limits[2] = quotatest.Change(w.rng, limits[1])
	}
	for range 50 {
		if i := w.rng.IntN(8 * len(limits)); i < len(limits) {
			limits[i] = quotatest.Change(w.rng, limits[i])
			w.seen["change of limit"]++
		}
		from := w.rng.IntN(len(limits))
		set, err := quota.NewSet("test", limits[from:from+1+w.rng.IntN(len(limits)-from)]...)
		if err != nil {
			continue // a change has made two of them equal
		}
		if seed%2 == 0 {
			set, _ = set.WithShares([]int{1, 50, 51, 100})
		}
		if w.rng.IntN(10) == 0 {
			set = set.Single(0)
		}
		w.note("calendar", set.Rules()[0].OnCalendar())
		step := quotatest.Step(w.rng, set)
		if w.rng.IntN(15) == 0 {
			step = -step
		}
		w.pass(step)
		w.times = append(w.times, w.now)
		switch op := w.rng.IntN(24); {
		case op < 3:
			w.settle(set)
		case op < 9 && seed%6 > 0:
			w.lease(set)
		case op == 9:
			w.usage(set)
		case op == 10 && seed%6 > 0:
			w.block(set)
		case op == 11, op == 12:
			w.takeAll(set)
		default:
			w.take(set)
		}
	}
}

func (w *twin) pass(micros int64) {
	w.now += micros
	w.advance(quota.Duration(micros))
}

func (w *twin) note(kind string, happened bool) {
	if happened {
		w.seen[kind]++
	}
}

func (w *twin) compare(op string, set *quota.Set, lua, goSide string, err error) {
	w.t.Helper()
	w.history = append(w.history, fmt.Sprintf("\n%d %s %v", w.now, op, quotatest.IDs(set)))
	lua += " storing " + w.client.Get(w.t.Context(), w.redis.LimitKey(set.Name(), w.key)).Val()
	if !w.book.Changed {
		w.book = w.stored
	}
	goSide += " storing " + string(w.book.Append(nil))
	w.book.Changed = false
	w.stored, w.stored.Meters = w.book, slices.Clone(w.book.Meters)
	if err != nil || lua != goSide {
		w.t.Fatalf("%s: Lua gave\n%.2000s, %v and Go\n%.2000s, after%v", w.key, lua, err, goSide, w.history)
	}
}

// take also holds Lua to its own wait, half of the time.
func (w *twin) take(set *quota.Set) {
	cost, n := quotatest.Cost(w.rng, set), w.rng.Int64N(4)
	admitted, standings, err := w.redis.TakeMany(set, w.key, cost, n)
	w.compare(fmt.Sprint("take ", cost, n), set, fmt.Sprint(admitted, standings), fmt.Sprint(w.book.Take(nil, set, w.now, cost, n)), err)

	res := limitop.Result(set, standings, w.now)
	w.note("refusal", !res.Allowed)
	w.note("lockout", res.Lock == store.LockedOut)
	w.note("block", res.Lock == store.Blocked)
	w.note("share", res.Passed != 0)
	if wait := res.RetryAfter.Microseconds(); wait > 0 && wait < quota.MaxPeriod/10 && w.rng.IntN(2) == 0 && !w.crowded() {
		if len(w.leases) > 0 { // the wait may be for credit to come back
			if set.LeaseLength() == 0 {
				return
			}
			unused := make([]quota.Report, len(w.leases))
			for i, l := range w.leases {
				unused[i].ID = l.ID
			}
			w.exchange(set, &credit.Call{ID: "none", Reports: unused})
		}
		w.pass(wait)
		admitted, _, err = w.redis.TakeMany(set, w.key, cost, 1)
		w.book.Take(nil, set, w.now, cost, 1)
		w.compare("the same request at its wait", set, fmt.Sprint(admitted), "1", err)
	}
}

// crowded reports whether a changed limit could take over one state now and another later.
func (w *twin) crowded() bool {
	kinds := map[[2]int64]bool{}
	for _, m := range w.book.Meters {
		kinds[[2]int64{int64(m.Rule.Algorithm), m.Rule.Period}] = true
	}
	return len(kinds) < len(w.book.Meters)
}

func (w *twin) takeAll(set *quota.Set) {
	var charges []store.Charge
	for _, key := range []string{w.key, w.key + "'s neighbour"} {
		charges = append(charges, store.Charge{Store: w.redis, TakeRequest: store.TakeRequest{Limits: (*store.LimitSet)(set), Key: key, Cost: quotatest.Cost(w.rng, set)}})
	}
	neighbour, _ := quota.ParseBook(w.neighbour)
	want := limitop.TakeAll(charges, func(i int) (*quota.Book, int64) { return []*quota.Book{&w.book, &neighbour}[i], w.now })
	if neighbour.Changed {
		w.neighbour = neighbour.Append(nil)
	}
	got, err := w.redis.TakeAll(w.t.Context(), charges)
	w.compare(fmt.Sprint("take all ", charges[0].Cost, charges[1].Cost), set, fmt.Sprint(got), fmt.Sprint(want), err)
	w.note("joint charge", want[0].Allowed)
	w.note("joint refusal", !want[0].Allowed)
}

func (w *twin) usage(set *quota.Set) {
	req := store.UsageRequest{Limits: (*store.LimitSet)(set), Key: w.key}
	got, err := w.redis.Usage(w.t.Context(), req)
	w.compare("usage", set, fmt.Sprint(got), fmt.Sprint(limitop.Usage(&w.book, w.now, req)), err)
}

func (w *twin) block(set *quota.Set) {
	length := quotatest.Step(w.rng, set)
	w.book.Block(w.now, length)
	w.compare(fmt.Sprint("block ", length), set, "", "", w.redis.BlockAtOnce(set, w.key, length))
}

func (w *twin) settle(set *quota.Set) {
	at := w.times[max(len(w.times)-1-w.rng.IntN(4), 0)]
	change := quota.Amount{Cost: quotatest.Cost(w.rng, set) * (w.rng.Int64N(3) - 1), Requests: w.rng.Int64N(3) - 1}
	w.book.Settle(set, w.now, at, change)
	err := w.redis.Settle(w.t.Context(), store.SettleRequest{Limits: (*store.LimitSet)(set), Key: w.key, Cost: change.Cost, Requests: change.Requests, UnixMicro: at})
	w.compare(fmt.Sprint("settle ", at, change), set, "", "", err)
}

func (w *twin) lease(set *quota.Set) {
	if set.LeaseLength() == 0 {
		return
	}
	call := &credit.Call{ID: "r." + strconv.Itoa(len(w.times)), Want: quota.Amount{Cost: quotatest.Cost(w.rng, set) + 2, Requests: 2 + w.rng.Int64N(5)}}
	call.Reports = slices.DeleteFunc(slices.Clone(w.leases), func(quota.Report) bool { return w.rng.IntN(3) > 0 })
	if grant := w.exchange(set, call); grant.Length > 0 {
		used := quota.Amount{Cost: w.rng.Int64N(grant.Amount.Cost + 1), Requests: w.rng.Int64N(grant.Amount.Requests + 1)}
		w.leases = append(w.leases, quota.Report{ID: call.ID, Used: used})
		w.seen["grant"]++
	}
}

func (w *twin) exchange(set *quota.Set, call *credit.Call) quota.Grant {
	grant, standings, err := w.redis.Lease(set, w.key, call)
	w.compare(fmt.Sprint("lease ", *call), set, fmt.Sprint(grant, standings), fmt.Sprint(w.book.Lease(nil, set, w.now, call.Reports, call.ID, call.Want)), err)
	return grant
}
