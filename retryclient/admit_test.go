package retryclient_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/retryclient/breaker"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
	"github.com/weir/weir/store/redisstore"
)

func newLimiter(t *testing.T, st store.Limiter, limit ratelimit.Limit) *ratelimit.Limiter {
	t.Helper()
	limiter, err := ratelimit.New(ratelimit.Config{Name: "out", Store: st, Limits: []ratelimit.Limit{limit}, Timeout: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	return limiter
}

func newCap(t *testing.T, st store.Slots, slots int) *ratelimit.Cap {
	t.Helper()
	c, err := ratelimit.NewCap(ratelimit.CapConfig{Name: "out", Store: st, Max: slots, Timeout: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestTheLimiterComesBeforeEachAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(reply(503), reply(200))
		client := newClient(t, s, retryclient.Config{Backoff: exact, Limiter: newLimiter(t, nil, ratelimit.PerMinute(1))})
		get(t.Context(), client)
		wantAll(t, "attempts", s.times(), 0, time.Minute)

		err := get(within(t, time.Second), client).err
		if e, _ := errors.AsType[*retryclient.Error](err); !errors.Is(err, retryclient.ErrNoQuota) || e.RetryAfter != time.Minute {
			t.Errorf("with a short deadline: got %v", err)
		}
		want(t, "it failed at once", time.Since(s.start), time.Minute)
	})
}

func TestAFleetSharesOneOutboundQuotaThroughRedis(t *testing.T) {
	for name, connect := range map[string]func(*testing.T) string{
		"miniredis": func(t *testing.T) string { return miniredis.RunT(t).Addr() },
		"redis":     func(t *testing.T) string { return redistest.Start(t).Addr },
	} {
		t.Run(name, func(t *testing.T) {
			addr, s := connect(t), play(reply(200))
			var replicas []*http.Client
			for range 3 {
				st, err := redisstore.New(redistest.Client(t, addr), redisstore.Config{})
				if err != nil {
					t.Fatal(err)
				}
				defer st.Close()
				replicas = append(replicas, newClient(t, s, retryclient.Config{Limiter: newLimiter(t, st, ratelimit.PerDay(10))}))
			}
			together(30, func(i int) {
				if err := get(t.Context(), replicas[i%3]).err; err != nil && !errors.Is(err, retryclient.ErrNoQuota) {
					t.Error(err)
				}
			})
			want(t, "requests sent", s.count(), 10)
		})
	}
}

func TestTheContextSetsTheLimitersKeyAndCost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := newLimiter(t, nil, ratelimit.PerHour(100))
		remaining := func(key string) int64 {
			d, _ := limiter.Peek(t.Context(), key)
			return d.Remaining
		}
		client := newClient(t, reply(200), retryclient.Config{Limiter: limiter})
		get(t.Context(), client)
		resp, err := client.Do(request(retryclient.WithOptions(t.Context(), retryclient.Options{LimiterKey: "tenant", Cost: 30}), "GET", api, nil))
		if err != nil {
			t.Fatal(err)
		}
		resp.Body.Close()
		want(t, "the host's", remaining("api.test"), 99)
		want(t, "the tenant's", remaining("tenant"), 70)
		want(t, "Settle", retryclient.Settle(t.Context(), resp, 10), nil)
		want(t, "the tenant's, settled", remaining("tenant"), 90)

		err = get(retryclient.WithOptions(t.Context(), retryclient.Options{Cost: 101}), client).err
		want(t, "a cost that can never pass", errors.Is(err, ratelimit.ErrCostTooHigh), true)
	})
}

func TestAnAttemptThatIsNotSentIsRefunded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := newLimiter(t, nil, ratelimit.Limit{Count: 1, Period: 10 * time.Second})
		client := newClient(t, after(time.Second, reply(500)), retryclient.Config{Limiter: limiter, Breakers: newBreakers(t, breaker.Config{Failures: 1})})
		together(2, func(int) { get(t.Context(), client) }) // the breaker opens while the second waits
		d, _ := limiter.Peek(t.Context(), "api.test")
		want(t, "remaining", d.Remaining, 1)
	})
}

func TestABulkheadQueuesWithinABoundAndFreesASlotOnClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(reply(200))
		client := newClient(t, s, retryclient.Config{MaxConcurrent: 1, MaxWaiters: 1, MaxWait: time.Minute})
		first, err := client.Get(api)
		if err != nil {
			t.Fatal(err)
		}
		want(t, "a waiter obeys its context", errors.Is(get(within(t, time.Second), client).err, context.DeadlineExceeded), true)
		want(t, "and MaxWait", errors.Is(get(t.Context(), client).err, retryclient.ErrNoSlot), true)
		go get(t.Context(), client)
		synctest.Wait()
		want(t, "a full queue refuses", errors.Is(get(t.Context(), client).err, retryclient.ErrNoSlot), true)
		do(client, request(t.Context(), "GET", "https://other.test/", nil))
		time.Sleep(time.Second)
		first.Body.Close()
		first.Body.Close()
		synctest.Wait()
		wantAll(t, "attempts", s.times(), 0, 61*time.Second, 62*time.Second)
	})
}

func TestASlotIsFreedHoweverAnAttemptEnds(t *testing.T) {
	for name, first := range map[string]step{
		"error":   fail(errReset),
		"timeout": hang,
		"retry":   reply(503),
		"no body": func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusNoContent}, nil
		},
		"panic": func(*http.Request) (*http.Response, error) { panic("boom") },
		"EOF":   reply(200),
	} {
		virtual(t, name, func(t *testing.T) {
			fleet := newCap(t, nil, 1)
			client := newClient(t, play(first, reply(200)), retryclient.Config{MaxConcurrent: 1, Cap: fleet, MaxWaiters: -1, Pace: true})
			func() {
				defer func() { _ = recover() }()
				if resp, err := client.Get(api); err == nil && resp.StatusCode == http.StatusOK {
					_, _ = io.Copy(io.Discard, resp.Body)
				}
			}()
			want(t, "the fleet's slots", fleet.InFlight(), 0)
			want(t, "the next request", get(t.Context(), client).status, 200)
		})
	}
}

func TestACapIsSharedByAFleet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st, s := memstore.New(memstore.Config{}), play(after(time.Minute, reply(200)))
		together(4, func(int) {
			client := newClient(t, s, retryclient.Config{Cap: newCap(t, st, 2), AttemptTimeout: -1})
			want(t, "status", get(t.Context(), client).status, 200)
		})
		times := slices.Sorted(slices.Values(s.times()))
		if times[1] != 0 || times[2] < time.Minute {
			t.Errorf("attempts at %v, want two at once and two after those end", times)
		}
	})
}

func TestABreakerOpensAndOneProbeClosesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		breakers := newBreakers(t, breaker.Config{Failures: 3, CoolDown: 30 * time.Second})
		s := play(reply(500), fail(errReset), reply(503), reply(200))
		client := newClient(t, s, retryclient.Config{MaxAttempts: 1, Breakers: breakers})
		for range 3 {
			get(t.Context(), client)
		}
		err := get(t.Context(), client).err
		if open, _ := errors.AsType[*breaker.OpenError](err); open == nil || open.RetryAfter != 30*time.Second {
			t.Errorf("the fourth call: got %v", err)
		}
		want(t, "calls that reached the target", s.count(), 3)
		time.Sleep(31 * time.Second)
		want(t, "the probe", get(t.Context(), client).status, 200)
		want(t, "state", breakers.State("api.test"), breaker.Closed)
	})
}

func TestABreakerThatOpensEndsTheRetriesWithTheRealResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(reply(503))
		a := get(t.Context(), newClient(t, s, retryclient.Config{Backoff: exact, Breakers: newBreakers(t, breaker.Config{Failures: 2})}))
		want(t, "answer", a.body, "Service Unavailable")
		want(t, "took", time.Since(s.start), 100*ms)
	})
}

func TestWhatIsNoBreakerFailure(t *testing.T) {
	for name, s := range map[string]step{
		"429": reply(429), "404": reply(404), "a replayed 500": reply(500, "Idempotent-Replayed: true"), "the caller's deadline": hang,
	} {
		virtual(t, name, func(t *testing.T) {
			breakers := newBreakers(t, breaker.Config{Failures: 1})
			get(within(t, 10*time.Second), newClient(t, s, retryclient.Config{Breakers: breakers}))
			want(t, "state", breakers.State("api.test"), breaker.Closed)
		})
	}
}

func TestAProbeThatIsCancelledOrPanicsFreesItsPlace(t *testing.T) {
	for name, probe := range map[string]step{"cancelled": hang, "panics": func(*http.Request) (*http.Response, error) { panic("boom") }} {
		virtual(t, name, func(t *testing.T) {
			client := newClient(t, play(reply(500), probe, reply(200)), retryclient.Config{Breakers: newBreakers(t, breaker.Config{Failures: 1})})
			get(t.Context(), client)
			time.Sleep(30 * time.Second)
			func() {
				defer func() { _ = recover() }()
				get(within(t, ms), client)
			}()
			want(t, "the next probe", get(t.Context(), client).status, 200)
		})
	}
}

func TestTargetsOnOneHostHaveTheirOwnBreakersUntilTheProviderOpens(t *testing.T) {
	s := play(reply(500), reply(200), reply(500))
	client := newClient(t, s, retryclient.Config{Breakers: newBreakers(t, breaker.Config{Failures: 1}), Targets: []retryclient.Target{
		{Name: "a", Provider: "p"}, {Name: "b", Provider: "p"}, {Name: "c", Provider: "p"},
	}})
	at := func(name string) answer {
		return get(retryclient.WithOptions(t.Context(), retryclient.Options{Target: name}), client)
	}
	at("a")
	want(t, "c with one target open", at("c").status, 200)
	at("b")
	if open, _ := errors.AsType[*breaker.OpenError](at("c").err); open == nil || open.Provider != "p" {
		t.Errorf("c with two targets open: got %v", open)
	}
}

func TestWhenEveryTargetIsSkippedTheLastOneSaysWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := newClient(t, play(reply(200)), retryclient.Config{
			Limiter: newLimiter(t, nil, ratelimit.PerHour(1)),
			Targets: []retryclient.Target{{Name: "a", URL: "https://api.test", Fallbacks: []string{"b"}}, {Name: "b", URL: "https://b.test"}},
		})
		get(t.Context(), client)
		get(t.Context(), client)
		err := get(within(t, time.Second), client).err
		want(t, "out of quota, for lack of time", errors.Is(err, retryclient.ErrNoQuota) && errors.Is(err, ratelimit.ErrDeadline), true)
	})
}
