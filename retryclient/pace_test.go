package retryclient_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/retryclient"
)

func left(remaining, reset int) step {
	return reply(200, fmt.Sprintf("RateLimit: limit=10, remaining=%d, reset=%d", remaining, reset))
}

func TestPacingCountsRequestsInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(left(2, 30), after(time.Second, left(1, 29)), after(2*time.Second, left(0, 28)), after(100*ms, left(9, 30)), left(8, 30))
		client := newClient(t, s, retryclient.Config{Pace: true})
		get(t.Context(), client)
		together(5, func(int) { want(t, "status", get(t.Context(), client).status, 200) })
		wantAll(t, "attempts", s.times(), 0, 0, 0, 30*time.Second, 30100*ms, 30100*ms)
	})
}

func TestPacingIsOffByDefault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(left(0, 30))
		client := newClient(t, s, retryclient.Config{})
		get(t.Context(), client)
		get(t.Context(), client)
		wantAll(t, "attempts", s.times(), 0, 0)
	})
}

func TestALateAnswerDoesNotBringBackSpentQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(left(2, 30), after(2*time.Second, left(1, 28)), after(time.Second, left(0, 29)), left(9, 30))
		client := newClient(t, s, retryclient.Config{Pace: true})
		get(t.Context(), client)
		together(3, func(int) { get(t.Context(), client) })
		wantAll(t, "attempts", s.times(), 0, 0, 0, 30*time.Second)
	})
}

func TestAServerWithNoQuotaIsHeldOnlyUntilItsFirstAnswer(t *testing.T) {
	for answerIn, latest := range map[time.Duration]time.Duration{100 * ms: 100 * ms, 30 * time.Second: 2 * time.Second} {
		virtual(t, answerIn.String(), func(t *testing.T) {
			s := play(after(answerIn, reply(200)))
			client := newClient(t, s, retryclient.Config{Pace: true})
			together(50, func(int) { get(t.Context(), client) })
			if times := s.times(); times[1] == 0 || times[49] > latest {
				t.Errorf("attempts at %v, want one first and all by %v", times, latest)
			}
			before := time.Since(s.start)
			together(50, func(int) { get(t.Context(), client) })
			want(t, "the last of the next burst", s.times()[99], before)
		})
	}
}

func TestNoRequestIsRefusedJustToWaitForAFirstAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := newClient(t, after(time.Second, reply(200)), retryclient.Config{Pace: true, MaxWaiters: 1})
		together(5, func(int) { want(t, "status", get(t.Context(), client).status, 200) })
	})
}

func TestPacingIsByHostAndCredentialUnlessToldOtherwise(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		held := func(client *http.Client, url string, fields ...string) bool {
			return errors.Is(do(client, request(within(t, time.Second), "GET", url, nil, fields...)).err, retryclient.ErrNoQuota)
		}
		client := newClient(t, left(0, 30), retryclient.Config{Pace: true})
		held(client, api, "Authorization: a")
		want(t, "the same credential", held(client, api+"/other?page=2", "Authorization: a", "Idempotency-Key: k", "Cookie: c"), true)
		want(t, "another credential", held(client, api, "Authorization: b"), false)
		want(t, "one in the query", held(client, api+"?api_key=c", "Authorization: a"), false)
		want(t, "another host", held(client, "https://other.test/", "Authorization: a"), false)

		client = newClient(t, left(0, 30), retryclient.Config{Pace: true, PaceKey: func(r *http.Request) string { return r.URL.Path }})
		held(client, api, "Authorization: a")
		want(t, "the same key", held(client, api, "Authorization: b"), true)
		want(t, "another key", held(client, api+"/search", "Authorization: a"), false)
	})
}

func TestOne429HoldsTheOthersAndTheyResumeSpreadOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(reply(200), reply(429, "Retry-After: 4"), reply(200))
		client := newClient(t, s, retryclient.Config{Pace: true, MaxAttempts: 1})
		get(t.Context(), client)
		get(t.Context(), client)
		together(4, func(int) { get(t.Context(), client) })
		wantAll(t, "attempts", s.times()[2:], 4000*ms, 4250*ms, 4500*ms, 4750*ms)
	})
}

func TestA429HoldsARequestThatWasWaitingForASlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(reply(200), after(time.Second, reply(429, "Retry-After: 4")), reply(200))
		client := newClient(t, s, retryclient.Config{Pace: true, MaxAttempts: 1, MaxConcurrent: 1})
		get(t.Context(), client)
		together(2, func(int) { get(t.Context(), client) })
		wantAll(t, "attempts", s.times(), 0, 0, 5*time.Second)
	})
}

func TestAHeldRequestObeysItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(left(0, 30))
		var holds []time.Duration
		client := newClient(t, s, retryclient.Config{Pace: true, MaxWaiters: 1, Hooks: []retryclient.Hook{func(_ context.Context, e retryclient.Event) {
			if e.Kind == retryclient.KindHold {
				holds = append(holds, e.Duration)
			}
		}}})
		get(t.Context(), client)
		err := get(within(t, 29*time.Second), client).err
		if e, _ := errors.AsType[*retryclient.Error](err); !errors.Is(err, retryclient.ErrNoQuota) || e.RetryAfter != 30*time.Second {
			t.Errorf("with a short deadline: got %v", err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, func() {
			want(t, "a full queue refuses", errors.Is(get(t.Context(), client).err, retryclient.ErrNoSlot), true)
			cancel()
		})
		want(t, "cancelled", errors.Is(get(ctx, client).err, context.Canceled), true)
		want(t, "took", time.Since(s.start), time.Second)
		wantAll(t, "holds", holds, time.Second)
	})
}

func TestHeldRequestsFailAsSoonAsTheirDeadlineCannotBeMet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(after(100*ms, reply(429, "Retry-After: 20")), reply(200))
		client := newClient(t, s, retryclient.Config{Pace: true, MaxAttempts: 1})
		for range 2 {
			go get(t.Context(), client)
			synctest.Wait()
		}
		want(t, "out of quota", errors.Is(get(within(t, 10*time.Second), client).err, retryclient.ErrNoQuota), true)
		want(t, "after", time.Since(s.start), 100*ms)
		time.Sleep(time.Minute)
		wantAll(t, "attempts", s.times(), 0, 20100*ms)
	})
}

func TestAQuotaOfTokensIsPacedByCost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(reply(200, "X-RateLimit-Remaining-Tokens: 500", "X-RateLimit-Reset-Tokens: 6s",
			"X-RateLimit-Remaining-Requests: 50", "X-RateLimit-Reset-Requests: 1m"))
		client := newClient(t, s, retryclient.Config{Pace: true})
		for _, cost := range []int64{1, 500, 501} {
			get(retryclient.WithOptions(t.Context(), retryclient.Options{Cost: cost}), client)
		}
		wantAll(t, "attempts", s.times(), 0, 0, 6*time.Second)
	})
}

func TestStatePerCredentialIsBoundedAndExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := newClient(t, left(0, 9_000_000), retryclient.Config{Pace: true, MaxHosts: 2})
		sent := func(credentials ...string) (got []bool) {
			for _, c := range credentials {
				got = append(got, get(t.Context(), client, "Authorization: "+c).err == nil)
			}
			return got
		}
		wantAll(t, "sent", sent("a", "a", "b", "c", "a", "a"), true, false, true, true, true, false)
		time.Sleep(time.Hour)
		wantAll(t, "sent after an hour", sent("a"), true)
	})
}
