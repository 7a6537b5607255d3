package ratelimit_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
)

// A team is an organisation's limiter, and its users'.
type team struct{ orgs, users *ratelimit.Limiter }

func (tm team) charges(user string, cost int64) []ratelimit.Charge {
	return []ratelimit.Charge{{Limiter: tm.orgs, Key: "acme", Cost: cost}, {Limiter: tm.users, Key: user, Cost: cost}}
}

// together makes charges that must have this outcome, and be the stores' own decisions.
func together(t *testing.T, allowed bool, charges ...ratelimit.Charge) []ratelimit.Decision {
	t.Helper()
	ds, err := ratelimit.AllowAll(t.Context(), charges...)
	if err != nil || len(ds) != len(charges) || slices.ContainsFunc(ds, func(d ratelimit.Decision) bool { return d.Allowed != allowed || d.Degraded }) {
		t.Fatalf("AllowAll = %v, %v; want Allowed %t for each", ds, err, allowed)
	}
	return ds
}

// inEveryPlacing is onEveryStore with stores that cannot take one step too. Each
// call of connect gives one more replica's stores, of organisations and of users.
func inEveryPlacing(t *testing.T, test func(t *testing.T, atomic bool, connect func() (orgs, users store.Limiter))) {
	onEveryStore(t, func(t *testing.T, connect func() backEnd) {
		test(t, true, func() (_, _ store.Limiter) { st := connect(); return st, st })
	})
	t.Run("two servers", func(t *testing.T) {
		orgs, users := newLink(1), newLink(1)
		test(t, false, func() (_, _ store.Limiter) { return orgs, users })
	})
	t.Run("cluster", func(t *testing.T) {
		addrs := redistest.StartCluster(t).Addrs()
		test(t, false, func() (_, _ store.Limiter) {
			client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs})
			t.Cleanup(func() { _ = client.Close() })
			st := overRedis(t, client)
			return st, st
		})
	})
}

func TestAllowAllChargesAllOrNoneWhereverTheKeysAre(t *testing.T) {
	inEveryPlacing(t, func(t *testing.T, atomic bool, connect func() (_, _ store.Limiter)) {
		replicas := func(name, orgLimits, userLimits string) (teams []team) {
			for range 3 {
				orgs, users := connect()
				teams = append(teams, team{named(t, name+"-orgs", orgs, orgLimits), named(t, name+"-users", users, userLimits)})
			}
			return teams
		}
		chargesAllOrNone(t, replicas("plain", "10/day", "6/day")[0])
		neverAdmitsTooMuch(t, replicas("race", "40/day", "15/day"), atomic)
		greedyUserTakesNothing(t, replicas("greedy", "45/day", "5/day"))
		onlyTheKeyThatRefusedIsLockedOut(t, replicas("lock", "9/day lockout=1h", "1/day lockout=48h")[0])
	})
}

func chargesAllOrNone(t *testing.T, tm team) {
	ds := together(t, true, tm.charges("ann", 5)...)
	if ds[0].Remaining != 5 || ds[1].Remaining != 1 || ratelimit.Tightest(ds) != 1 {
		t.Errorf("got %v, want 5 and 1 remaining, the second tightest", ds)
	}
	ds = together(t, false, tm.charges("ann", 2)...)
	if !ds[0].HadRoom() || ds[0].Remaining != 5 || ds[0].RetryAfter != ds[1].RetryAfter || ds[1].HadRoom() || ds[1].RetryAfter < 3*time.Hour || ratelimit.Tightest(ds) != 1 {
		t.Errorf("got %v, want a refusal by the user alone", ds)
	}
	together(t, true, tm.charges("bob", 0)...) // which means 1
	if ds = together(t, false, tm.charges("bob", 5)...); ratelimit.Tightest(ds) != 0 || !ds[1].HadRoom() {
		t.Errorf("got %v, want a refusal by the organisation alone", ds)
	}
	wantUsed(t, tm.orgs, "acme", 6)
	wantUsed(t, tm.users, "ann", 5)
	wantUsed(t, tm.users, "bob", 1)

	ds = together(t, true, tm.charges("bob", 3)...)
	if err := errors.Join(tm.orgs.Settle(t.Context(), &ds[0], 1), tm.users.Refund(t.Context(), &ds[1])); err != nil {
		t.Fatal(err)
	}
	wantUsed(t, tm.orgs, "acme", 7)
	wantUsed(t, tm.users, "bob", 1)
}

func neverAdmitsTooMuch(t *testing.T, teams []team, oneStep bool) {
	var wg sync.WaitGroup
	var admitted [4]atomic.Int64
	for i := range 12 {
		wg.Go(func() {
			for range 10 {
				charges := teams[i%3].charges(fmt.Sprint("user", i%4), 1)
				if i >= 6 { // a store that locks in the order given would deadlock
					slices.Reverse(charges)
				}
				if ds, err := ratelimit.AllowAll(t.Context(), charges...); err != nil || ds[0].Degraded || ds[1].Degraded || ds[0].Allowed != ds[1].Allowed {
					t.Errorf("AllowAll = %v, %v", ds, err)
				} else if ds[0].Allowed {
					admitted[i%4].Add(1)
				}
			}
		})
	}
	wg.Wait()
	var total int64
	for i := range admitted {
		n := admitted[i].Load()
		if total += n; n > 15 {
			t.Errorf("user %d got %d of 15", i, n)
		}
		wantUsed(t, teams[0].users, fmt.Sprint("user", i), n)
	}
	if wantUsed(t, teams[0].orgs, "acme", total); total > 40 || oneStep && total != 40 {
		t.Errorf("the organisation got %d of 40", total)
	}
}

// The colleagues need every last unit, so one that is held for a moment would refuse them.
func greedyUserTakesNothing(t *testing.T, teams []team) {
	together(t, true, teams[0].charges("greedy", 5)...)
	var wg sync.WaitGroup
	defer wg.Wait()
	for i := range 6 {
		wg.Go(func() {
			for range 30 {
				if ds, err := ratelimit.AllowAll(t.Context(), teams[i%3].charges("greedy", 5)...); err != nil || ds[0].Allowed {
					t.Errorf("the greedy user got %v, %v", ds, err)
				}
			}
		})
	}
	for i := range 40 {
		if ds := together(t, true, teams[i%3].charges(fmt.Sprint("colleague", i), 1)...); ds[0].Remaining != int64(39-i) {
			t.Fatalf("colleague %d saw %v, want %d remaining", i, ds[0], 39-i)
		}
	}
}

func onlyTheKeyThatRefusedIsLockedOut(t *testing.T, tm team) {
	together(t, true, tm.charges("ann", 1)...)
	if ds := together(t, false, tm.charges("ann", 1)...); ds[0].Locked || !ds[1].Locked || ds[1].RetryAfter < 47*time.Hour {
		t.Errorf("got %v, want the user locked out for 48h", ds)
	}
	together(t, true, tm.charges("bob", 1)...)
}

func TestAllowAllOnOneServerIsOneCall(t *testing.T) {
	st := newLink(1)
	tm := team{named(t, "orgs", st, "10/day"), named(t, "users", st, "1/day;5/week")}
	together(t, true, tm.charges("ann", 1)...)
	together(t, false, tm.charges("ann", 1)...)
	if st.calls != 2 {
		t.Errorf("two requests made %d calls", st.calls)
	}
}

func TestAllowAllRefundsARequestThatLosesARace(t *testing.T) {
	orgs, users := newLink(1), newLink(1)
	tm := team{named(t, "orgs", orgs, "10/day"), named(t, "users", users, "2/day per_request")}
	rival := named(t, "orgs", orgs.Store, "10/day")
	users.fail(func(ctx context.Context, _ string, writes bool) (err error) {
		if writes { // between the look and the organisation's charge
			_, err = rival.AllowN(ctx, "acme", 10)
		}
		return err
	})
	if ds := together(t, false, tm.charges("ann", 1)...); !ds[1].HadRoom() || ds[0].RetryAfter == 0 {
		t.Errorf("got %v, want a refusal by the organisation", ds)
	}
	wantUsed(t, tm.users, "ann", 0)
}

func TestAllowAllAddsUpChargesToOneKey(t *testing.T) {
	l := named(t, "api", nil, "10/day;2/day per_request")
	twice := func(a, b int64) []ratelimit.Charge {
		return []ratelimit.Charge{{Limiter: l, Key: "k", Cost: a}, {Limiter: l, Key: "k", Cost: b}}
	}
	ds := together(t, true, twice(3, 4)...)
	together(t, false, twice(2, 2)...)
	wantUsed(t, l, "k", 7)
	if err := l.Refund(t.Context(), &ds[1]); err != nil {
		t.Fatal(err)
	}
	if ds, err := ratelimit.AllowAll(t.Context(), twice(6, 6)...); !errors.Is(err, ratelimit.ErrCostTooHigh) || ds[0].Allowed || ds[1].Allowed {
		t.Errorf("got %v, %v; want ErrCostTooHigh for the sum", ds, err)
	}
	if usage, _ := l.Usage(t.Context(), "k"); usage[0].Used != 3 || usage[1].Used != 1 {
		t.Errorf("got %+v, want a cost of 3 in one request", usage)
	}
}

func TestAllowAllChargesNothingBesideAChargeThatCannotPass(t *testing.T) {
	l := named(t, "api", nil, "10/day")
	broken := build(t, ratelimit.Config{LimitsFor: func(context.Context, string) ([]ratelimit.Limit, error) { return nil, nil }})
	good := ratelimit.Charge{Limiter: l, Key: "k"}
	for want, bad := range map[string][]ratelimit.Charge{
		"above the limit's capacity": {{Limiter: l, Key: "other", Cost: 11}},
		"is negative":                {{Limiter: l, Key: "other", Cost: -1}},
		"no usable limits":           {{Limiter: broken}},
		"has no Limiter":             {{Key: "other"}},
		"<nil>":                      {{Limiter: named(t, "banned", nil, "0/day")}},
	} {
		for _, charges := range [][]ratelimit.Charge{append([]ratelimit.Charge{good}, bad...), append(bad, good)} {
			ds, err := ratelimit.AllowAll(t.Context(), charges...)
			if !strings.Contains(fmt.Sprint(err), want) || len(ds) != len(charges) || slices.ContainsFunc(ds, func(d ratelimit.Decision) bool { return d.Allowed }) {
				t.Errorf("got %v, %v; want no admission and an error with %q", ds, err, want)
			}
		}
	}
	wantUsed(t, l, "k", 0)
	together(t, true)
	if ds := together(t, true, ratelimit.Charge{Limiter: named(t, "staff", nil, "unlimited")}, good); ratelimit.Tightest(ds) != 1 {
		t.Errorf("of %v, the unlimited key is the tightest", ds)
	}
}

func TestAllowAllInAnOutageIsStillAllOrNone(t *testing.T) {
	for name, c := range map[string]struct {
		policy ratelimit.Outage
		fault  fault
		want   int
		owed   int64
	}{
		"local, down":   {ratelimit.OutageLocal, failing(store.ErrNotApplied), 5, 10},
		"local, frozen": {ratelimit.OutageLocal, frozen, 5, 0},
		"allow":         {ratelimit.OutageAllow, frozen, 40, 0},
		"refuse":        {ratelimit.OutageRefuse, frozen, 0, 0},
		"busy":          {ratelimit.OutageAllow, failing(store.ErrBusy), 0, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			st, admitted := newLink(2), 0
			tm := team{
				build(t, ratelimit.Config{Name: "orgs", Store: st, OnOutage: c.policy, Limits: parse(t, "10/day")}),
				build(t, ratelimit.Config{Name: "users", Store: st, OnOutage: c.policy, Limits: parse(t, "6/day")}),
			}
			st.fail(c.fault)
			for i := range 40 { // the first user's refusals must leave the second the rest
				start := time.Now()
				ds, err := ratelimit.AllowAll(t.Context(), tm.charges(fmt.Sprint(i/20), 1)...)
				if err != nil || ds[0].Allowed != ds[1].Allowed || ds[0].Degraded == (name == "busy") || time.Since(start) > 200*time.Millisecond {
					t.Fatalf("%s: got %v, %v after %v; want one answer within one timeout", name, ds, err, time.Since(start))
				}
				if ds[0].Allowed {
					admitted++
				}
			}
			if admitted != c.want || st.owed < c.owed || st.owed > 2*int64(admitted) {
				t.Errorf("%s: admitted %d and owes %d, want %d and %d", name, admitted, st.owed, c.want, c.owed)
			}
		})
	}
}

func TestAllowAllWaitsForTheKeyThatRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tm := team{named(t, "orgs", nil, "10/day"), named(t, "users", nil, "1/s lockout=1h")}
		within := func(wait time.Duration) []ratelimit.Charge {
			charges := tm.charges("ann", 1)
			charges[0].MaxWait, charges[1].MaxWait = wait, wait
			return charges
		}
		start := time.Now()
		for range 3 {
			together(t, true, within(time.Minute)...)
		}
		if ds := together(t, false, within(time.Millisecond)...); time.Since(start) != 2*time.Second || !ds[1].Locked {
			t.Errorf("got %v after %v, want two waits of a second, and a lockout for the one that gave up", ds, time.Since(start))
		}
		wantUsed(t, tm.orgs, "acme", 3)
	})
}

func TestAllowAllTellsEachLimitersHooksOnce(t *testing.T) {
	var got []string
	hooks := []ratelimit.Hook{func(_ context.Context, e ratelimit.Event) { got = append(got, e.Name+" "+e.Outcome.String()) }}
	tm := team{
		build(t, ratelimit.Config{Name: "orgs", Hooks: hooks, Limits: parse(t, "10/day")}),
		build(t, ratelimit.Config{Name: "users", Hooks: hooks, Limits: parse(t, "1/day")}),
	}
	together(t, true, tm.charges("ann", 1)...)
	together(t, false, tm.charges("ann", 1)...)
	if want := []string{"orgs allowed", "users allowed", "orgs spared", "users refused"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAllowAllTakesMoreKeysThanOneStepHolds(t *testing.T) {
	onEveryStore(t, func(t *testing.T, connect func() backEnd) {
		l := named(t, "api", connect(), "3/day")
		var charges []ratelimit.Charge
		for i := range 20 {
			charges = append(charges, ratelimit.Charge{Limiter: l, Key: fmt.Sprint(i), Cost: int64(1 + i/19)})
		}
		together(t, true, charges...)
		together(t, false, charges...)
		wantUsed(t, l, "0", 1)
		wantUsed(t, l, "19", 2)
	})
}
