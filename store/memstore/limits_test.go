package memstore_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/rig/limittest"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
	"github.com/weir/weir/store/storetest"
)

func limiterHarness(*testing.T) storetest.LimiterHarness {
	now := time.Unix(1.8e9, 0)
	return storetest.LimiterHarness{
		Store:   memstore.New(memstore.Config{Now: func() time.Time { return now }}),
		Advance: func(d time.Duration) { now = now.Add(d) },
	}
}

func TestLimiterConforms(t *testing.T) { storetest.Limiter(t, limiterHarness) }

func TestCalendarCases(t *testing.T) {
	limittest.Calendar(t, "../../testdata/calendar.json", limiterHarness)
}

func TestLimiterConformsOnTheSystemClock(t *testing.T) {
	storetest.Limiter(t, func(*testing.T) storetest.LimiterHarness {
		return storetest.LimiterHarness{Store: memstore.New(memstore.Config{})}
	})
}

// taker returns a function that spends from a key under one limit.
func taker(t *testing.T, s *memstore.Store, limit store.Limit) func(key string, cost int64) bool {
	t.Helper()
	set, err := store.NewLimitSet("test", limit)
	if err != nil {
		t.Fatal(err)
	}
	return func(key string, cost int64) bool {
		res, err := s.Take(t.Context(), store.TakeRequest{Limits: set, Key: key, Cost: cost})
		if err != nil {
			t.Errorf("Take(%q): %v", key, err)
		}
		return res.Allowed
	}
}

func TestFloodOfKeysStaysWithinMaxKeysAndFreesNoRefusedKey(t *testing.T) {
	for _, maxKeys := range []int{20, 17_000} {
		for algorithm := range store.SlidingLog + 1 {
			if maxKeys > 20 && algorithm != store.TokenBucket {
				continue // the large store is there for its second shard
			}
			synctest.Test(t, func(t *testing.T) {
				var log bytes.Buffer
				s := memstore.New(memstore.Config{MaxKeys: maxKeys, Logger: slog.New(slog.NewTextHandler(&log, nil))})
				take := taker(t, s, store.Limit{Algorithm: algorithm, Count: 10, Period: time.Hour})
				for i := range maxKeys / 2 {
					take("spent"+strconv.Itoa(i), 10)
				}
				for i := range 3 * maxKeys {
					take("flood"+strconv.Itoa(i), 1)
				}
				for i := range maxKeys / 2 {
					if take("spent"+strconv.Itoa(i), 1) {
						t.Fatalf("%v, MaxKeys %d: the flood freed spent key %d", algorithm, maxKeys, i)
					}
				}
				if got, dropped := s.LimitStats(), int64(5*maxKeys/2); got.Keys != maxKeys || got.Dropped != dropped {
					t.Errorf("%v: got %+v, want %d keys and %d dropped", algorithm, got, maxKeys, dropped)
				}
				if n := strings.Count(log.String(), "MaxKeys"); n != 1 {
					t.Errorf("%v: got %d warnings, want 1:\n%s", algorithm, n, &log)
				}
			})
		}
	}
}

func TestFullStoreDropsAWholeKeyFirstAndSilently(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New(memstore.Config{MaxKeys: 2})
		brief, long := taker(t, s, store.Limit{Count: 1, Period: time.Millisecond}), taker(t, s, store.Limit{Count: 9, Period: time.Hour})
		long("barely used", 1)
		brief("whole soon", 1)
		long("barely used", 0)
		time.Sleep(time.Millisecond)
		long("new", 1)
		if got := s.LimitStats(); got.Keys != 2 || got.Dropped != 0 || long("barely used", 9) {
			t.Errorf("got %+v, want 2 keys, none dropped, and the barely used one remembered", got)
		}
	})
}

func TestCallsOnOneKeySweepAllTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New(memstore.Config{})
		take, keep := taker(t, s, store.Limit{Count: 5, Period: time.Minute}), taker(t, s, store.Limit{Count: 1, Period: time.Hour})
		for i := range 5000 {
			take(strconv.Itoa(i), 1)
			if i%50 == 0 {
				keep("kept"+strconv.Itoa(i), 1)
			}
		}
		time.Sleep(time.Minute)
		for range 300 {
			keep("kept0", 1)
		}
		if got := s.LimitStats(); got.Keys != 100 {
			t.Errorf("got %d keys, want the 100 that are not whole", got.Keys)
		}
		for i := 0; i < 5000; i += 50 {
			if keep("kept"+strconv.Itoa(i), 1) {
				t.Fatalf("the sweep lost key %d", i)
			}
		}
	})
}

// A caller that read the clock first but locked second must not look like a step back.
func TestRacingCallersGetTheWholeBurst(t *testing.T) {
	take := taker(t, memstore.New(memstore.Config{}), store.Limit{Count: 4, Period: time.Hour})
	for key := range 500 {
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				if !take(strconv.Itoa(key), 1) {
					t.Error("one of 4 callers was refused at a limit of 4")
				}
			})
		}
		wg.Wait()
	}
}

// Growing, shrinking and removing all move keys within their shard.
func TestKnownKeysKeepTheirCountWhileTheTableGrowsAndShrinks(t *testing.T) {
	s := memstore.New(memstore.Config{MaxKeys: 8000})
	take := taker(t, s, store.Limit{Count: 300, Period: 24 * 3650 * time.Hour})
	var (
		wg       sync.WaitGroup
		admitted atomic.Int64
	)
	for round := range 4 {
		for i := range 500 {
			take("passing"+strconv.Itoa(i), 1)
		}
		for range 4 {
			wg.Go(func() {
				for i := range 2000 {
					if take(fmt.Sprint("kept", round, i%20), 1) {
						admitted.Add(1)
					}
				}
			})
		}
		for i := range 1000 {
			take(fmt.Sprint("added", round, i), 1)
			_ = s.Reset(t.Context(), store.ResetRequest{Name: "test", Key: "passing" + strconv.Itoa(i)})
		}
		wg.Wait()
	}
	if got, keys := admitted.Load(), s.LimitStats().Keys; got != 4*20*300 || keys != 4*1020 {
		t.Errorf("admitted %d with %d keys held, want %d and %d", got, keys, 4*20*300, 4*1020)
	}
}

// Every other key has spent more than the guesser has at first.
func TestFullStoreKeepsAGuessersCount(t *testing.T) {
	for algorithm := range store.SlidingLog + 1 {
		for _, each := range []int64{1, 2, 5} {
			synctest.Test(t, func(t *testing.T) {
				const maxKeys = 400
				take := taker(t, memstore.New(memstore.Config{MaxKeys: maxKeys, Logger: slog.New(slog.DiscardHandler)}), store.Limit{Algorithm: algorithm, Count: 5, Period: time.Hour})
				for i := range maxKeys {
					take("old"+strconv.Itoa(i), each)
				}
				guesses := 0
				for i := range 100 {
					if take("guesser", 1) {
						guesses++
					}
					for j := range maxKeys / 10 {
						take(fmt.Sprint("new ", i, j), each)
					}
				}
				if guesses != 5 {
					t.Errorf("%v, among keys that used %d: the guesser got %d tries, want 5", algorithm, each, guesses)
				}
			})
		}
	}
}

func TestFloodOfLockedOutKeysLiftsNoBlock(t *testing.T) {
	s := memstore.New(memstore.Config{MaxKeys: 50, Logger: slog.New(slog.DiscardHandler)})
	take := taker(t, s, store.Limit{Count: 1, Period: time.Hour, Lockout: time.Hour})
	if err := s.Block(t.Context(), store.BlockRequest{Name: "test", Key: "blocked", For: time.Hour}); err != nil {
		t.Fatal(err)
	}
	for i := range 2000 {
		take(strconv.Itoa(i/2), 1)
	}
	if take("blocked", 1) {
		t.Error("the flood lifted the block")
	}
}

func TestFloodBetweenTwoLockoutsDoesNotShortenTheSecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New(memstore.Config{MaxKeys: 50, Logger: slog.New(slog.DiscardHandler)})
		take := taker(t, s, store.Limit{Count: 2, Period: time.Minute, Lockout: 15 * time.Minute, MaxLockout: time.Hour})
		for range 2 {
			for i := range 1000 {
				take(strconv.Itoa(i), 1)
			}
			take("guesser", 2)
			take("guesser", 1)
			time.Sleep(15 * time.Minute)
		}
		if take("guesser", 1) {
			t.Error("the second lockout was over after 15 minutes; want 30")
		}
	})
}

func TestKeysInDifferentStoresAreChargedInOneStep(t *testing.T) {
	set, err := store.NewLimitSet("test", store.Limit{Count: 100, Period: 3650 * 24 * time.Hour})
	if err != nil {
		t.Fatal(err)
	}
	a, b := memstore.New(memstore.Config{}), memstore.New(memstore.Config{})
	charge := func(s store.Limiter, cost int64) store.Charge {
		return store.Charge{Store: s, TakeRequest: store.TakeRequest{Limits: set, Key: "key", Cost: cost}}
	}
	var wg sync.WaitGroup
	for _, charges := range [][]store.Charge{{charge(a, 1), charge(b, 2)}, {charge(b, 2), charge(a, 1)}} {
		wg.Go(func() {
			for range 500 {
				if _, err := a.TakeAll(t.Context(), charges); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	if res, _ := a.Take(t.Context(), charge(a, 0).TakeRequest); res.Remaining != 50 {
		t.Errorf("got %+v, want 50 remaining beside a key that let 50 pass", res)
	}

	wrapped := struct{ *memstore.Store }{b}
	if _, err := a.TakeAll(t.Context(), []store.Charge{charge(a, 1), charge(wrapped, 1)}); !errors.Is(err, store.ErrApart) {
		t.Errorf("with a store of another type, got %v; want ErrApart", err)
	}
	if _, err := a.TakeAll(t.Context(), []store.Charge{charge(a, 1), charge(a, 1)}); err == nil || !strings.Contains(err.Error(), "the same key") {
		t.Errorf("with one key twice, got %v; want an error that says so", err)
	}
}

func TestDecisionAllocatesNothing(t *testing.T) {
	second, day := store.Limit{Count: 1e9, Period: time.Second}, store.Limit{Count: 1e6, Period: 24 * time.Hour}
	for _, limits := range [][]store.Limit{{day}, {second, day}} {
		set, err := store.NewLimitSet("test", limits...)
		if err != nil {
			t.Fatal(err)
		}
		var s store.Limiter = memstore.New(memstore.Config{})
		if n := testing.AllocsPerRun(100, func() { _, _ = s.Take(t.Context(), store.TakeRequest{Limits: set, Key: "key", Cost: 1}) }); n != 0 {
			t.Errorf("%d limits: got %v allocations, want 0", len(limits), n)
		}
	}
}
