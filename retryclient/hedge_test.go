package retryclient_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/retryclient/retry"
)

var hedged = retryclient.Config{Hedge: retryclient.Hedge{After: 50 * ms}, Backoff: exact}

// kinds returns cfg with a hook that lists the kinds of event.
func kinds(cfg retryclient.Config) (retryclient.Config, *[]retryclient.Kind) {
	seen := new([]retryclient.Kind)
	cfg.Hooks = []retryclient.Hook{func(_ context.Context, e retryclient.Event) { *seen = append(*seen, e.Kind) }}
	return cfg, seen
}

func TestHedgingCutsTheTailForFewMoreCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent atomic.Int32
		client := newClient(t, step(func(req *http.Request) (*http.Response, error) {
			if sent.Add(1)%40 == 0 {
				return after(2*time.Second, reply(200))(req)
			}
			return after(10*ms, reply(200))(req)
		}), hedged)
		took := make([]time.Duration, 4000)
		for i := range took {
			start := time.Now()
			want(t, "status", get(t.Context(), client).status, 200)
			took[i] = time.Since(start)
		}
		if slices.Sort(took); took[3960] >= 100*ms || sent.Load() >= 4200 {
			t.Errorf("p99 is %v for %d attempts, want under 100 ms and 4,200", took[3960], sent.Load())
		}
	})
}

func TestWhichOfTwoAttemptsWins(t *testing.T) {
	for name, c := range map[string]struct {
		method string
		steps  []step
		status int
		took   time.Duration
	}{
		"the first, in time":        {"GET", []step{after(49*ms, reply(201))}, 201, 49 * ms},
		"the first, late":           {"GET", []step{after(60*ms, reply(201)), hang}, 201, 60 * ms},
		"the second":                {"GET", []step{hang, after(10*ms, reply(202))}, 202, 60 * ms},
		"a read's 404":              {"GET", []step{hang, reply(404)}, 404, 50 * ms},
		"not a quick failure":       {"GET", []step{after(time.Second, reply(201)), reply(503)}, 201, time.Second},
		"not a quick error":         {"GET", []step{after(60*ms, fail(errReset)), after(time.Second, reply(202))}, 202, 1050 * ms},
		"neither, and then a retry": {"GET", []step{after(60*ms, reply(503)), reply(503), reply(203)}, 203, 260 * ms},
		"not a delete's own 404":    {"DELETE", []step{after(time.Second, reply(204)), reply(404)}, 204, time.Second},
		"not a write's own 412":     {"PUT", []step{after(60*ms, reply(412)), after(time.Second, reply(204))}, 204, 1050 * ms},
		"not a key in flight":       {"POST", []step{after(time.Second, reply(201)), reply(409)}, 201, time.Second},
		"nor the other way round":   {"POST", []step{after(60*ms, reply(409)), after(time.Second, reply(201))}, 201, 1050 * ms},
		"a 412 after a lost write":  {"PUT", []step{after(time.Second, fail(errReset)), reply(412)}, 0, time.Second},
	} {
		virtual(t, name, func(t *testing.T) {
			s := play(c.steps...)
			a := do(newClient(t, s, hedged), request(t.Context(), c.method, api, &countedBody{Reader: strings.NewReader("whole")}, "Idempotency-Key: k"))
			want(t, "status", a.status, c.status)
			want(t, "MaybeProcessed", doubtful(a) != nil, c.status == 0)
			want(t, "took", time.Since(s.start), c.took)
			wantAll(t, "bodies", slices.Compact(s.bodies()), "whole")
		})
	}
}

func TestTheLoserIsCancelledAndClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		late := &countedBody{Reader: strings.NewReader("late")}
		s := play(func(req *http.Request) (*http.Response, error) {
			<-req.Context().Done()
			time.Sleep(time.Second)
			return &http.Response{StatusCode: http.StatusOK, Body: late}, nil
		}, reply(200))
		cfg, seen := kinds(hedged)
		cfg.MaxConcurrent = 2
		client := newClient(t, s, cfg)
		want(t, "body", get(t.Context(), client).body, "OK")
		want(t, "took", time.Since(s.start), 50*ms)
		wantAll(t, "events", *seen, retryclient.KindHedge, retryclient.KindAttempt, retryclient.KindAttempt)
		time.Sleep(2 * time.Second)
		want(t, "the loser's body is closed", late.closes.Load() > 0, true)
		for range 2 { // both slots are free
			resp, err := client.Do(request(within(t, ms), "GET", api, nil))
			if err != nil {
				t.Fatal(err)
			}
			defer resp.Body.Close()
		}
	})
}

func TestOnlyWhatIsSafeIsHedgedAndOnlyWhereItIsSafe(t *testing.T) {
	for name, c := range map[string]struct {
		method, key string
		safety      retryclient.Safety
		hosts       []string
	}{
		"GET":        {method: "GET", hosts: []string{"api.test", "spare.test"}},
		"unsafe GET": {method: "GET", safety: retryclient.Unsafe, hosts: []string{"api.test"}},
		"POST":       {method: "POST", hosts: []string{"api.test"}},
		"keyed POST": {method: "POST", key: "k", hosts: []string{"api.test", "api.test"}},
		"safe POST":  {method: "POST", safety: retryclient.Safe, hosts: []string{"api.test", "spare.test"}},
	} {
		virtual(t, name, func(t *testing.T) {
			s, cfg := play(after(time.Second, reply(200))), hedged
			cfg.Targets = pair()
			ctx := retryclient.WithOptions(t.Context(), retryclient.Options{Safety: c.safety})
			do(newClient(t, s, cfg), request(ctx, c.method, api, nil, "Idempotency-Key: "+c.key))
			wantAll(t, "hosts", s.hosts(), c.hosts...)
		})
	}
}

func TestAFallbacksRefusalDoesNotWinARace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := hedged
		cfg.Targets = pair()
		want(t, "status", get(t.Context(), newClient(t, play(after(time.Second, reply(200)), reply(404)), cfg)).status, 200)
	})
}

func TestAStreamThatCannotBeSharedIsNotHedged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, cfg := play(after(time.Second, reply(200))), hedged
		cfg.MaxBufferedBody = 2
		want(t, "status", do(newClient(t, s, cfg), request(t.Context(), "PUT", api, io.MultiReader(strings.NewReader("large")))).status, 200)
		wantAll(t, "bodies", s.bodies(), "large")
	})
}

func TestHedgesDrawOnTheBudgetAndOnQuotas(t *testing.T) {
	for name, limit := range map[string]func(*retryclient.Config){
		"budget": func(cfg *retryclient.Config) { cfg.Budget = retry.Budget{Reserve: 2, Ratio: 0.001} },
		"limiter": func(cfg *retryclient.Config) {
			cfg.Limiter, _ = ratelimit.New(ratelimit.Config{Limits: []ratelimit.Limit{{Count: 5, Period: 24 * time.Hour}}})
		},
	} {
		virtual(t, name, func(t *testing.T) {
			s, cfg := play(after(100*ms, reply(200))), hedged
			limit(&cfg)
			want(t, "lost", runJob(t, newClient(t, s, cfg), 1, 3), 0)
			want(t, "attempts", s.count(), 5)
			want(t, "took", time.Since(s.start), 300*ms)
		})
	}
}

func TestAPanicOrACancellationInARaceReachesTheCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		err := get(within(t, time.Second), newClient(t, play(hang), hedged)).err
		want(t, "deadline", errors.Is(err, context.DeadlineExceeded), true)
		defer func() { want(t, "panic", recover(), any("signer")) }()
		get(context.WithoutCancel(t.Context()), newClient(t, play(hang, func(*http.Request) (*http.Response, error) { panic("signer") }), hedged))
	})
}
