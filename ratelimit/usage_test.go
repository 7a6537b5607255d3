package ratelimit_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

func TestUsageListsEachLimitInOrderAndSpendsNothing(t *testing.T) {
	onEveryStore(t, func(t *testing.T, connect func() backEnd) {
		const text = "1000/month; unlimited; 20/day; 3/day sliding_log per_request; 50/week sliding_window"
		l, other := named(t, "api", connect(), text), named(t, "api", connect(), text)
		spend(t, l, "key", 7, true, 2)
		for key, want := range map[string][][2]int64{
			"key":    {{7, 993}, {0, math.MaxInt64}, {7, 13}, {1, 2}, {7, 43}},
			"unseen": {{0, 1000}, {0, math.MaxInt64}, {0, 20}, {0, 3}, {0, 50}},
		} {
			for range 3 {
				usage, err := other.Usage(t.Context(), key)
				if err != nil || len(usage) != len(want) {
					t.Fatalf("Usage(%q) = %+v, %v", key, usage, err)
				}
				for i, u := range usage {
					if u.Limit != parse(t, text)[i] || [2]int64{u.Used, u.Remaining} != want[i] {
						t.Errorf("Usage(%q)[%d] = %+v, want used and remaining of %v", key, i, u, want[i])
					}
				}
				now := usage[0].ResetAt.Add(-usage[0].ResetAfter)
				if next := time.Date(now.Year(), now.Month()+1, 1, 0, 0, 0, 0, time.UTC); !usage[0].ResetAt.Equal(next) {
					t.Errorf("the month of %q resets at %v, want %v", key, usage[0].ResetAt, next)
				}
			}
		}
		spend(t, l, "key", 13, true, 0)
	})
}

func TestUsageCarriesOverWhenThePlanChanges(t *testing.T) {
	onEveryStore(t, func(t *testing.T, connect func() backEnd) {
		var count, used int64
		l := build(t, ratelimit.Config{Name: "api", Store: connect(), Timeout: time.Minute, LimitsFor: func(context.Context, string) ([]ratelimit.Limit, error) {
			return []ratelimit.Limit{ratelimit.PerMonth(count)}, nil
		}})
		for _, step := range [][2]int64{{100, 100}, {110, 10}, {105, 0}, {50, 0}, {120, 10}} {
			count, used = step[0], used+step[1]
			var got int64
			for got < 200 && admits(t, l, "key") {
				got++
			}
			if usage, err := l.Usage(t.Context(), "key"); got != step[1] || err != nil || usage[0].Used != used || usage[0].Remaining != 0 {
				t.Errorf("%d a month admitted %d, with %+v, %v; want %d, and %d used", count, got, usage, err, step[1], used)
			}
		}
	})
}

func admits(t *testing.T, l *ratelimit.Limiter, key string) bool {
	t.Helper()
	d, err := l.Allow(t.Context(), key)
	if err != nil || d.Degraded {
		t.Errorf("Allow(%q) = %v, %v", key, d, err)
	}
	return d.Allowed
}

func TestUsageOfASuspendedKeyKeepsItsOtherLimits(t *testing.T) {
	st := memstore.New(memstore.Config{})
	spend(t, named(t, "api", st, "10/day"), "key", 4, true, 6)
	usage, err := named(t, "api", st, "0/min;10/day").Usage(t.Context(), "key")
	if err != nil || usage[0].Remaining != 0 || usage[1].Used != 4 {
		t.Errorf("got %+v, %v; want none left of the first, and 4 used of the second", usage, err)
	}
}

func TestUsageIsAnErrorAndNoGuessInAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st := newLink(1)
		l := build(t, ratelimit.Config{Name: "api", Store: st, Limits: parse(t, "10/month")})
		st.fail(frozen)
		for range 5 { // the last ones skip the store
			if usage, err := l.Usage(t.Context(), "key"); usage != nil || err == nil {
				t.Errorf("got %+v, %v; want an error", usage, err)
			}
		}
	})
	l := newLimiter(t, ratelimit.Config{Store: fixedOnly{memstore.New(memstore.Config{})}}, fixedWindow(5, time.Hour))
	if _, err := l.Usage(t.Context(), "key"); !errors.Is(err, errors.ErrUnsupported) || !errors.Is(l.Block(t.Context(), "key", time.Hour), errors.ErrUnsupported) {
		t.Errorf("got %v, want ErrUnsupported from Usage and Block", err)
	}
}

func TestEachCustomerHasItsOwnBillingDayAndZone(t *testing.T) {
	plans := map[string]string{"utc": "2/month", "mid": "2/month day=15", "last": "2/month day=31 zone=Asia/Tokyo", "daily": "2/day zone=America/New_York"}
	limitsFor := func(_ context.Context, key string) ([]ratelimit.Limit, error) {
		return ratelimit.ParseLimits(plans[key])
	}
	for key, edges := range map[string][]string{ // from the start of 2000
		"utc":   {"2000-02-01T00:00:00Z", "2000-03-01T00:00:00Z"},
		"mid":   {"2000-01-15T00:00:00Z", "2000-02-15T00:00:00Z"},
		"last":  {"2000-01-30T15:00:00Z", "2000-02-28T15:00:00Z"},
		"daily": {"2000-01-01T05:00:00Z", "2000-01-02T05:00:00Z"},
	} {
		onMovableClocks(t, func(t *testing.T, st store.Limiter, set func(time.Time)) {
			l := build(t, ratelimit.Config{Name: "api", Store: st, LimitsFor: limitsFor, Timeout: time.Minute})
			for _, text := range edges {
				edge, _ := time.Parse(time.RFC3339, text)
				if d := spend(t, l, key, 2, true, 0); !d.ResetAt().Equal(edge) {
					t.Errorf("%s resets at %v, want %v", plans[key], d.ResetAt().UTC(), edge)
				}
				set(edge.Add(-time.Second))
				if d := spend(t, l, key, 1, false, 0); d.RetryAfter != time.Second {
					t.Errorf("%s: a second before %v, got %v", plans[key], edge, d)
				}
				set(edge)
			}
		})
	}
}

// shareLog is an OnShare that keeps what it hears.
type shareLog struct {
	mu    sync.Mutex
	heard []string
}

func (s *shareLog) hear(_ context.Context, e ratelimit.ShareEvent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heard = append(s.heard, fmt.Sprintf("%s %s %d%% of %v", e.Name, e.Key, e.Percent, e.Limit))
}

func (s *shareLog) want(t *testing.T, want ...string) {
	t.Helper()
	if slices.Sort(s.heard); !slices.Equal(s.heard, want) {
		t.Errorf("OnShare heard %q, want %q", s.heard, want)
	}
	s.heard = nil
}

func (s *shareLog) limiter(t *testing.T, st store.Limiter, limits string) *ratelimit.Limiter {
	return build(t, ratelimit.Config{Name: "api", Store: st, Limits: parse(t, limits), Timeout: time.Minute, Shares: []int{100, 80}, OnShare: s.hear})
}

func TestAShareIsHeardOnceAcrossReplicas(t *testing.T) {
	onEveryStore(t, func(t *testing.T, connect func() backEnd) {
		var log shareLog
		var wg sync.WaitGroup
		for range 3 {
			st := connect()
			l, users := log.limiter(t, st, "1000/day;50/month"), named(t, "users", st, "1000/day")
			for range 2 {
				wg.Go(func() {
					for range 12 {
						admits(t, l, "alone")
						if _, err := ratelimit.AllowAll(t.Context(), team{l, users}.charges("ann", 1)...); err != nil {
							t.Error(err)
						}
					}
				})
			}
		}
		wg.Wait()
		log.want(t, "api acme 100% of 50/month", "api acme 80% of 50/month", "api alone 100% of 50/month", "api alone 80% of 50/month")
	})
}

func TestAShareIsHeardOnceInEachWindowDespiteRefunds(t *testing.T) {
	onMovableClocks(t, func(t *testing.T, st store.Limiter, set func(time.Time)) {
		var log shareLog
		l := log.limiter(t, st, "10/month")
		for month := range time.Month(2) {
			spend(t, l, "key", 7, true, 3)
			if _, err := l.Peek(t.Context(), "key"); err != nil {
				t.Fatal(err)
			}
			log.want(t)
			for range 3 {
				d := spend(t, l, "key", 1, true, 2)
				if err := l.Refund(t.Context(), &d); err != nil {
					t.Fatal(err)
				}
			}
			log.want(t, "api key 80% of 10/month")
			set(time.Date(2000, month+2, 1, 0, 0, 0, 0, time.UTC))
		}
	})
}

func TestAShareThatASettlementPassedIsHeardAtTheNextRequest(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, st store.Limiter) {
		var log shareLog
		l := log.limiter(t, st, "10/month")
		d := spend(t, l, "key", 1, true, 9)
		if err := l.Settle(t.Context(), &d, 12); err != nil {
			t.Fatal(err)
		}
		spend(t, l, "key", 1, false, 0)
		spend(t, l, "key", 1, false, 0)
		log.want(t, "api key 100% of 10/month", "api key 80% of 10/month")
	})
}

func TestAnOutageGuessesNoShare(t *testing.T) {
	var log shareLog
	st := newLink(5)
	l := log.limiter(t, st, "10/month")
	st.fail(failing(store.ErrNotApplied))
	if d, err := l.AllowN(t.Context(), "key", 2); err != nil || !d.Allowed || d.Remaining != 0 {
		t.Errorf("got %v, %v; want the replica's whole share spent", d, err)
	}
	log.want(t)
}

func TestSharesThatCouldNeverBeHeardAreRefused(t *testing.T) {
	hear, monthly := new(shareLog).hear, parse(t, "10/month")
	for want, cfg := range map[string]ratelimit.Config{
		"go together":          {Limits: monthly, Shares: []int{80}},
		"from 1 to 100":        {Limits: monthly, Shares: []int{0}, OnShare: hear},
		"up to 4":              {Limits: monthly, Shares: []int{1, 2, 3, 4, 5}, OnShare: hear},
		"no limit has windows": {Limits: parse(t, "10/day"), Shares: []int{80}, OnShare: hear},
		"cannot report them":   {Limits: monthly, Shares: []int{80}, OnShare: hear, Name: "a", Store: fixedOnly{memstore.New(memstore.Config{})}},
	} {
		if _, err := ratelimit.New(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
