package redisstore_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store/redisstore"
	"github.com/weir/weir/store/storetest"
)

// localFirst returns a new LocalFirst replica of a miniredis in the test's bubble.
func localFirst(t *testing.T, m *miniredis.Miniredis) *redisstore.Store {
	return openLimitStore(t, redistest.VirtualClient(t, m), redisstore.Config{LocalFirst: true})
}

// holdCredit makes n requests that pass, and checks that they leave l's replica with credit.
func holdCredit(t *testing.T, m *miniredis.Miniredis, l *ratelimit.Limiter, key string, n int) {
	t.Helper()
	for range n {
		exactly(t, l, key, 1)
		synctest.Wait()
	}
	before := m.CommandCount()
	if d, err := l.Peek(t.Context(), key); err != nil || !d.Allowed || m.CommandCount() != before {
		t.Fatalf("after %d requests, got %v, %v with %d commands; want an answer from credit", n, d, err, m.CommandCount()-before)
	}
}

func TestOneLocalFirstReplicaConforms(t *testing.T) {
	t.Parallel()
	client := redistest.Start(t).Client(t)
	storetest.Limiter(t, func(t *testing.T) storetest.LimiterHarness {
		return storetest.LimiterHarness{Store: openLimitStore(t, client, redisstore.Config{LocalFirst: true})}
	})
}

func TestLocalFirstCarriesUsageOverAChangeOfCount(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		m, _ := redistest.Virtual(t)
		s := localFirst(t, m)
		holdCredit(t, m, patientLimiter(t, s, "api", limitsOf(t, "900/month")...), "key", 30)
		var got []int
		for _, text := range []string{"100/month", "110/month", "105/month", "50/month", "120/month"} {
			got = append(got, passes(t, patientLimiter(t, s, "api", limitsOf(t, text)...), "key", 200))
		}
		if want := []int{70, 10, 0, 0, 10}; !slices.Equal(got, want) {
			t.Errorf("after 30 requests, the plans admitted %v; want %v", got, want)
		}
	})
}

func TestLocalFirstCreditEndsWithItsMonth(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		m, _ := redistest.Virtual(t)
		l := patientLimiter(t, localFirst(t, m), "api", limitsOf(t, "500/month day=2 zone=Asia/Dubai")...)
		time.Sleep(time.Until(time.Date(2000, time.January, 1, 20, 0, 0, 0, time.UTC)) - 20*time.Millisecond)
		holdCredit(t, m, l, "key", 100)
		time.Sleep(20 * time.Millisecond)
		if got := passes(t, l, "key", 600); got != 500 {
			t.Errorf("the new month admitted %d; want 500", got)
		}
	})
}

func TestUsageLeavesOutThisReplicasCreditAtOnceAndAnothersOnceItIsBack(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		m, _ := redistest.Virtual(t)
		limits := limitsOf(t, "1000/month")
		a, b := patientLimiter(t, localFirst(t, m), "api", limits...), patientLimiter(t, localFirst(t, m), "api", limits...)
		holdCredit(t, m, a, "key", 100)
		if used := usedBy(t, a, "key"); used != 100 {
			t.Errorf("the replica with the credit says that %d are used; want 100", used)
		}
		holdCredit(t, m, a, "key", 100)
		time.Sleep(250 * time.Millisecond)
		synctest.Wait()
		if used := usedBy(t, b, "key"); used != 200 {
			t.Errorf("250 ms later, another replica says that %d are used; want 200", used)
		}
	})
}

func TestBlockReturnsOnceNoReplicaCanSpendCredit(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		m, _ := redistest.Virtual(t)
		limits := limitsOf(t, "100000/month")
		a, b := patientLimiter(t, localFirst(t, m), "api", limits...), patientLimiter(t, localFirst(t, m), "api", limits...)
		holdCredit(t, m, a, "key", 100)
		began := time.Now()
		if err := b.Block(t.Context(), "key", time.Hour); err != nil || time.Since(began) > 250*time.Millisecond {
			t.Fatalf("Block took %v, %v; want at most 250 ms", time.Since(began), err)
		}
		if got := passes(t, a, "key", 150) + passes(t, b, "key", 50); got != 0 || usedBy(t, a, "key") != 100 {
			t.Errorf("a blocked key got %d and has used %d; want none, and 100", got, usedBy(t, a, "key"))
		}
		if err := a.Unblock(t.Context(), "key"); err != nil || passes(t, a, "key", 1) != 1 {
			t.Errorf("after Unblock (%v), the replica that had refused the key 150 times still does", err)
		}
	})
}

func TestLocalFirstReportsEachShareOnceAndNeverEarly(t *testing.T) {
	t.Parallel()
	for replicas := 1; replicas <= 3; replicas++ {
		synctest.Test(t, func(t *testing.T) {
			m, _ := redistest.Virtual(t)
			var fleet []*ratelimit.Limiter
			used, heardAt := 0, map[int][]int{}
			for range replicas {
				l, err := ratelimit.New(ratelimit.Config{
					Name: "api", Store: localFirst(t, m), Limits: limitsOf(t, "500/month"), Shares: []int{80, 100},
					OnShare: func(_ context.Context, e ratelimit.ShareEvent) { heardAt[e.Percent] = append(heardAt[e.Percent], used) },
				})
				if err != nil {
					t.Fatal(err)
				}
				fleet = append(fleet, l)
			}
			for i := range 900 {
				if used++; !exactly(t, fleet[i%replicas], "key", 1).Allowed {
					used--
				}
				time.Sleep(time.Millisecond)
			}
			for percent, share := range map[int]int{80: 400, 100: 500} {
				if at := heardAt[percent]; len(at) != 1 || at[0] < share || at[0] > share+(replicas-1)*10 {
					t.Errorf("%d replicas heard of %d%% at %v; want it once, at %d", replicas, percent, at, share)
				}
			}
		})
	}
}

func TestACallerWaitsForCreditThatAnotherReplicaHolds(t *testing.T) {
	t.Parallel()
	for _, text := range []string{"400/month", "400/day fixed_window", "400/day sliding_window", "400/day"} {
		synctest.Test(t, func(t *testing.T) {
			m, _ := redistest.Virtual(t)
			limits := limitsOf(t, text)
			a, b := patientLimiter(t, localFirst(t, m), "api", limits...), patientLimiter(t, localFirst(t, m), "api", limits...)
			holdCredit(t, m, a, "key", 100)
			d := exactly(t, b, "key", 300)
			if d.Allowed || d.RetryAfter > 300*time.Millisecond {
				t.Fatalf("%s: got %v; want a wait of at most 300 ms", text, d)
			}
			time.Sleep(d.RetryAfter)
			if d := exactly(t, b, "key", 301); d.RetryAfter < time.Minute {
				t.Errorf("%s: for more than has come back, got %v; want the limit's own wait", text, d)
			}
			if d := exactly(t, b, "key", 300); !d.Allowed {
				t.Errorf("%s: after its wait, got %v; want it allowed", text, d)
			}
		})
	}
}

func TestAReplicasOwnCreditRefusesNoRequest(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		m, _ := redistest.Virtual(t)
		s := localFirst(t, m)
		orgs, users := patientLimiter(t, s, "orgs", limitsOf(t, "400/month")...), patientLimiter(t, s, "users", limitsOf(t, "5/min")...)
		holdCredit(t, m, orgs, "alone", 100)
		if d := exactly(t, orgs, "alone", 300); !d.Allowed {
			t.Errorf("for all that is left, got %v; want it allowed", d)
		}
		holdCredit(t, m, orgs, "joint", 100)
		ds, err := ratelimit.AllowAll(t.Context(), ratelimit.Charge{Limiter: users, Key: "user"}, ratelimit.Charge{Limiter: orgs, Key: "joint", Cost: 300})
		if err != nil || !ds[0].Allowed || ds[0].Remaining != 4 || ds[1].Remaining != 0 {
			t.Errorf("for all that is left and another key, got %v, %v; want each charged once", ds, err)
		}
	})
}
