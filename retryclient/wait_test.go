package retryclient_test

import (
	"context"
	"errors"
	"net/http"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/retryclient/retry"
)

func always(r float64) func() float64 { return func() float64 { return r } }

func TestWhenAttemptsAreMade(t *testing.T) {
	const sec = time.Second
	hinted := func(seconds string) []step { return []step{reply(429, "Retry-After: "+seconds), reply(200)} }
	for name, c := range map[string]struct {
		cfg      retryclient.Config
		deadline time.Duration
		steps    []step
		want     []time.Duration
	}{
		"doubling to the cap": {cfg: retryclient.Config{Backoff: exact, MaxAttempts: 6}, steps: []step{reply(503)},
			want: []time.Duration{0, 100 * ms, 300 * ms, 700 * ms, 1500 * ms, 2500 * ms}},
		"standard, with jitter": {cfg: retryclient.Config{Backoff: retry.Backoff{Rand: always(0.5)}}, steps: []step{reply(503)},
			want: []time.Duration{0, 100 * ms, 300 * ms, 700 * ms}},
		"interactive": {cfg: retryclient.Config{Profile: retry.Interactive, Backoff: retry.Backoff{NoJitter: true}}, steps: []step{reply(503)},
			want: []time.Duration{0, 50 * ms, 150 * ms}},
		"interactive will not wait long": {cfg: retryclient.Config{Profile: retry.Interactive}, steps: hinted("3"), want: []time.Duration{0}},
		"a hint over the backoff":        {cfg: retryclient.Config{Backoff: exact}, steps: hinted("2"), want: []time.Duration{0, 2 * sec}},
		"a backoff over the hint":        {cfg: retryclient.Config{Backoff: exact}, steps: hinted("0.01"), want: []time.Duration{0, 100 * ms}},
		"least jitter on a hint": {cfg: retryclient.Config{Backoff: retry.Backoff{Rand: always(0)}}, steps: hinted("2"),
			want: []time.Duration{0, 2 * sec}},
		"jitter may pass MaxRetryAfter": {cfg: retryclient.Config{Backoff: retry.Backoff{Rand: always(0.5)}}, steps: hinted("60"),
			want: []time.Duration{0, 60500 * ms}},
		"a hint over MaxRetryAfter":   {steps: hinted("61"), want: []time.Duration{0}},
		"a hint that overflows":       {steps: hinted("9223372037000000000"), want: []time.Duration{0}},
		"a hint past the deadline":    {deadline: 5 * sec, steps: hinted("6"), want: []time.Duration{0}},
		"a backoff past the deadline": {cfg: retryclient.Config{Backoff: exact}, deadline: 250 * ms, steps: []step{reply(503)}, want: []time.Duration{0, 100 * ms}},
		"jitter trimmed to the deadline": {cfg: retryclient.Config{Backoff: retry.Backoff{Rand: always(0.99)}}, deadline: 10200 * ms, steps: hinted("10"),
			want: []time.Duration{0, 10100 * ms}},
		"MaxElapsed": {cfg: retryclient.Config{Backoff: exact, MaxAttempts: 99, MaxElapsed: sec}, steps: []step{reply(503)},
			want: []time.Duration{0, 100 * ms, 300 * ms, 700 * ms}},
		"a concurrency limit": {cfg: retryclient.Config{Backoff: exact}, steps: []step{reply(429, "Stripe-Rate-Limited-Reason: global-concurrency")},
			want: []time.Duration{0, 100 * ms, 200 * ms, 300 * ms}},
	} {
		virtual(t, name, func(t *testing.T) {
			s, ctx := play(c.steps...), t.Context()
			if c.deadline > 0 {
				ctx = within(t, c.deadline)
			}
			a := get(ctx, newClient(t, s, c.cfg))
			wantAll(t, "attempts", s.times(), c.want...)
			want(t, "returned at", time.Since(s.start), c.want[len(c.want)-1])
			want(t, "error", a.err, nil)
			want(t, "body", a.body, http.StatusText(a.status))
		})
	}
}

func TestTheDefaultClientDoesNotHangForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(hang)
		err := get(t.Context(), newClient(t, s, retryclient.Config{Backoff: exact})).err
		if !errors.Is(err, retryclient.ErrAttemptTimeout) || !errors.Is(err, context.DeadlineExceeded) || !os.IsTimeout(err) {
			t.Errorf("got %v, want a timeout", err)
		}
		want(t, "took", time.Since(s.start), (1+2+4+8)*time.Minute+700*ms)
	})
}

func TestMaxElapsedEndsAnAttemptToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(hang)
		get(t.Context(), newClient(t, s, retryclient.Config{Backoff: exact, AttemptTimeout: 3 * time.Second, MaxElapsed: 5 * time.Second}))
		wantAll(t, "attempts", s.times(), 0, 3100*ms)
		want(t, "took", time.Since(s.start), 5*time.Second)
	})
}

func TestTheContextOverridesAttemptsAndTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(hang)
		client := newClient(t, s, retryclient.Config{Backoff: exact})
		ctx := retryclient.WithOptions(t.Context(), retryclient.Options{MaxAttempts: 2})
		get(retryclient.WithOptions(ctx, retryclient.Options{AttemptTimeout: time.Second}), client)
		wantAll(t, "attempts", s.times(), 0, 1100*ms)

		client = newClient(t, after(time.Hour, reply(200)), retryclient.Config{})
		want(t, "with no timeout", get(retryclient.WithOptions(ctx, retryclient.Options{AttemptTimeout: -1}), client).status, 200)
	})
}

func TestTheCallersCancellationEndsTheCallAtOnce(t *testing.T) {
	cause := errors.New("shutting down")
	for name, first := range map[string]step{"in an attempt": hang, "in a wait": reply(503, "Retry-After: 30")} {
		virtual(t, name, func(t *testing.T) {
			s := play(first)
			ctx, cancel := context.WithCancelCause(t.Context())
			time.AfterFunc(time.Second, func() { cancel(cause) })
			if err := get(ctx, newClient(t, s, retryclient.Config{})).err; !errors.Is(err, context.Canceled) || !errors.Is(err, cause) {
				t.Errorf("got %v", err)
			}
			want(t, "took", time.Since(s.start), time.Second)
			want(t, "attempts", s.count(), 1)
		})
	}
}

func TestTheClientsTimeoutIsTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(reply(429, "Retry-After: 10"), hang)
		client := newClient(t, s, retryclient.Config{})
		client.Timeout = 5 * time.Second
		want(t, "status", get(t.Context(), client).status, 429)
		want(t, "timed out", os.IsTimeout(get(t.Context(), client).err), true)
		wantAll(t, "attempts", s.times(), 0, 0)
	})
}

func TestWhatIsLeftOfTheDeadlineIsSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := play(reply(503), reply(200))
		client := newClient(t, s, retryclient.Config{SendDeadline: true, Backoff: exact})
		get(within(t, time.Second), client)
		get(t.Context(), client)
		get(within(t, time.Second), client, "X-Request-Timeout-Ms: 50")
		get(within(t, time.Second), client, "X-Request-Timeout-Ms: 5000")
		get(within(t, time.Second), newClient(t, s, retryclient.Config{}))
		wantAll(t, "fields", s.field("X-Request-Timeout-Ms"), "1000", "900", "", "50", "1000", "")
	})
}

func TestOneClientTimesOutInRealTimeAndInEachBubble(t *testing.T) {
	client := newClient(t, step(hang), retryclient.Config{AttemptTimeout: ms, MaxAttempts: 1})
	check := func(t *testing.T) {
		together(4, func(int) {
			want(t, "timed out", errors.Is(get(t.Context(), client).err, retryclient.ErrAttemptTimeout), true)
		})
	}
	check(t)
	synctest.Test(t, check)
	synctest.Test(t, check)
	check(t)
}
