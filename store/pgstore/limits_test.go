package pgstore_test

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/internal/rig/limittest"
	"github.com/weir/weir/internal/rig/pgtest"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/pgstore"
	"github.com/weir/weir/store/storetest"
)

func perHour(t *testing.T, count int64) *store.LimitSet {
	t.Helper()
	set, err := store.NewLimitSet("api", store.Limit{Count: count, Period: time.Hour})
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func (s shop) limiter(st *pgstore.Store, cfg ratelimit.Config, limits ...ratelimit.Limit) *ratelimit.Limiter {
	s.Helper()
	cfg.Name, cfg.Timeout = cmp.Or(cfg.Name, "api"), cmp.Or(cfg.Timeout, time.Minute)
	cfg.Store, cfg.Limits, cfg.Logger = st, limits, quiet
	l, err := ratelimit.New(cfg)
	s.must(err)
	return l
}

// allowed makes a decision that must be the store's own.
func (s shop) allowed(l *ratelimit.Limiter, key string) bool {
	s.Helper()
	d, err := l.Allow(s.Context(), key)
	if err != nil || d.Degraded || d.Unavailable() {
		s.Errorf("got %v, %v; want the store's decision", d, err)
	}
	return d.Allowed
}

// used returns -1 while the store cannot say.
func (s shop) used(l *ratelimit.Limiter, key string) int64 {
	usage, err := l.Usage(s.Context(), key)
	if err != nil {
		return -1
	}
	return usage[0].Used
}

// stoppedShop is newShop with a clock at which no allowance comes back.
func stoppedShop(t *testing.T) shop {
	t.Parallel()
	db := pgtest.New(t)
	stoppedClock(t, db)
	return shopOn(t, db)
}

func atOnce(n int, f func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { f(i) })
	}
	wg.Wait()
}

func TestReplicasTogetherAdmitExactlyTheLimitUnderEveryAlgorithm(t *testing.T) {
	s := stoppedShop(t)
	stores := []*pgstore.Store{s.store(), s.store(), s.store()}
	for _, algorithm := range []ratelimit.Algorithm{ratelimit.TokenBucket, ratelimit.FixedWindow, ratelimit.SlidingWindow, ratelimit.SlidingLog} {
		var replicas []*ratelimit.Limiter
		for _, st := range stores {
			replicas = append(replicas, s.limiter(st, ratelimit.Config{}, ratelimit.PerDay(1000), ratelimit.Limit{Count: 100, Period: time.Hour, Algorithm: algorithm}))
		}
		var admitted atomic.Int64
		atOnce(30, func(i int) {
			for range 10 {
				if s.allowed(replicas[i%3], algorithm.String()) {
					admitted.Add(1)
				}
			}
		})
		if used := s.used(replicas[0], algorithm.String()); admitted.Load() != 100 || used != 100 {
			t.Errorf("%v admitted %d and charged the other limit %d, want 100 each", algorithm, admitted.Load(), used)
		}
	}
}

func TestCalendarWindowsFollowTheDatabasesClock(t *testing.T) {
	t.Parallel()
	db, epoch := pgtest.New(t), time.Unix(1e9, 0)
	set := db.StopClock(t, epoch)
	st := db.Store(t)
	limittest.Calendar(t, "../../testdata/calendar.json", func(*testing.T) storetest.LimiterHarness {
		now := epoch
		set(now)
		return storetest.LimiterHarness{Store: st, Advance: func(d time.Duration) { now = now.Add(d); set(now) }}
	})
}

func TestDecisionsThatArriveTogetherShareATransaction(t *testing.T) {
	s := newShop(t)
	st, limits := s.store(), perHour(t, 10)
	const decisions = 500
	var arrived sync.WaitGroup
	arrived.Add(decisions)
	release := s.lockRows(`LOCK weir_counters IN EXCLUSIVE MODE`)
	go func() { arrived.Wait(); release() }()
	atOnce(decisions, func(i int) {
		arrived.Done()
		if res, err := st.Take(t.Context(), store.TakeRequest{Limits: limits, Key: fmt.Sprint(i), Cost: 1}); err != nil || !res.Allowed {
			t.Errorf("Take = %+v, %v", res, err)
		}
	})
	if n := s.number(`SELECT count(DISTINCT xmin::text) FROM weir_counters`); n > decisions/10 {
		t.Errorf("%d decisions took %d transactions", decisions, n)
	}
}

// lockRows runs sql in a transaction that stays open until release.
func (s shop) lockRows(sql string) (release func()) {
	s.Helper()
	tx, err := s.look.Begin(s.Context())
	s.must(err)
	release = sync.OnceFunc(func() { _ = tx.Rollback(context.Background()) })
	s.Cleanup(release)
	_, err = tx.Exec(s.Context(), sql)
	s.must(err)
	return release
}

func TestBatchesOfSeveralReplicasNeverDeadlock(t *testing.T) {
	s := stoppedShop(t)
	const callers, calls, keys, each = 32, 20, 12, 3
	var stores []*pgstore.Store
	var replicas []*ratelimit.Limiter
	for i := range 4 {
		stores = append(stores, s.store())
		replicas = append(replicas, s.limiter(stores[i], ratelimit.Config{}, ratelimit.PerDay(1e6)))
	}
	var granted atomic.Int64
	atOnce(callers, func(i int) {
		random := rand.New(rand.NewPCG(1, uint64(i)))
		for call := range calls {
			var charges []ratelimit.Charge
			for _, key := range random.Perm(keys)[:each] {
				charges = append(charges, ratelimit.Charge{Limiter: replicas[i%4], Key: fmt.Sprint(key)})
			}
			if ds, err := ratelimit.AllowAll(t.Context(), charges...); err != nil || !ds[0].Allowed || ds[0].Degraded {
				t.Errorf("AllowAll = %v, %v", ds, err)
			}
			claim := newClaim()
			claim.Key = store.RecordKey{byte(i / 4), byte(call)} // which each replica wants
			record, err := stores[i%4].ClaimRecord(t.Context(), claim)
			if err != nil {
				t.Error(err)
			} else if record.Granted {
				granted.Add(1)
			}
		}
	})
	var used int64
	for key := range keys {
		used += s.used(replicas[0], fmt.Sprint(key))
	}
	if used != callers*calls*each || granted.Load() != callers*calls/4 {
		t.Errorf("%d were charged and %d claims granted, want %d and %d", used, granted.Load(), callers*calls*each, callers*calls/4)
	}
}

func TestLimitsAndCapsWorkWhileHandlersHoldTheWholePool(t *testing.T) {
	s := newShop(t)
	st := s.storeAt(s.db.With("pool_max_conns=1"))
	s.attempt(st, newClaim()).charge()
	l := s.limiter(st, ratelimit.Config{}, ratelimit.PerDay(1))
	if !s.allowed(l, "key") || s.allowed(l, "key") {
		t.Error("want one request allowed, and the next refused")
	}
	c, err := ratelimit.NewCap(ratelimit.CapConfig{Name: "exports", Store: st, Max: 1, Timeout: time.Minute})
	s.must(err)
	for _, want := range []bool{true, false} {
		slot, err := c.Acquire(t.Context(), "key")
		if t.Cleanup(slot.Release); err != nil || slot.Allowed != want || slot.Degraded {
			t.Errorf("Acquire = %+v, %v; want allowed %v", slot, err, want)
		}
	}
}
