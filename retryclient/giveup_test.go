package retryclient_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/reqstate"
	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/retryclient/retry"
)

func TestGivingUpReturnsTheLastResponseOrElseTheLastError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := func(steps ...step) *http.Client { return newClient(t, play(steps...), retryclient.Config{}) }
		want(t, "responses", get(t.Context(), client(reply(503), reply(502))).body, "Bad Gateway")
		want(t, "a response, then errors", get(t.Context(), client(reply(503), fail(errReset))).body, "Service Unavailable")
		want(t, "a 429, then never sent", post(t.Context(), client(reply(429), fail(errRefused))).status, 429)

		err := get(t.Context(), client(fail(errRefused), fail(errReset))).err
		if e, _ := errors.AsType[*retryclient.Error](err); !errors.Is(err, syscall.ECONNRESET) || e.Attempts != 4 {
			t.Errorf("errors: got %v", err)
		}
	})
}

func TestAnEarlierRefusalDoesNotHideThatAPaymentMayHaveRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := post(t.Context(), newClient(t, play(reply(429), fail(errReset)), retryclient.Config{}))
		if e, _ := errors.AsType[*retryclient.Error](a.err); e == nil || !e.MaybeProcessed {
			t.Errorf("got %+v, want an error that says it may have been processed", a)
		}
	})
}

func TestErrorsLogsAndEventsHoldNoSecret(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		leaky := step(func(req *http.Request) (*http.Response, error) {
			inner := fmt.Errorf("%s %s refused %s: %w", req.URL, req.Header.Get("X-Api-Key"), req.Header.Get("Authorization")[7:], errReset)
			return nil, &url.Error{Op: "Get", URL: "https://tokens.test/?code=SECRET5", Err: inner}
		})
		client := newClient(t, leaky, retryclient.Config{
			Logger: slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{Level: slog.LevelDebug})),
			Hooks:  []retryclient.Hook{func(_ context.Context, e retryclient.Event) { fmt.Fprintf(&out, "%+v\n", e) }},
		})
		req := request(t.Context(), "GET", "https://me:SECRET1@api.test/?q=SECRET2", nil, "Authorization: Bearer SECRET3", "X-Api-Key: SECRET4")
		_, err := client.Transport.RoundTrip(req)
		fmt.Fprintln(&out, err)
		if text := out.String(); strings.Contains(text, "SECRET") || !strings.Contains(text, "retryclient: retry") || !errors.Is(err, errReset) {
			t.Errorf("got %s", text)
		}
	})
}

func TestEveryAttemptGoesThroughTheInnerTransportWithTheCallersHeaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, n := play(reply(503), reply(503), reply(200)), 0
		signer := step(func(req *http.Request) (*http.Response, error) {
			n++
			req = req.Clone(req.Context())
			req.Header.Set("Signature", fmt.Sprint(req.Header.Get("Signature"), n))
			return s.RoundTrip(req)
		})
		get(t.Context(), newClient(t, signer, retryclient.Config{}), "Signature: v")
		wantAll(t, "signatures", s.field("Signature"), "v1", "v2", "v3")
	})
}

func TestHooksSeeEachStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got []string
		record := func(_ context.Context, e retryclient.Event) {
			got = append(got, strings.TrimSpace(fmt.Sprint(e.Kind, " ", e.Target, "@", e.Host, " ", e.Attempt, e.Status, e.Replayed, e.Duration, " ", e.Reason)))
		}
		s := play(after(5*ms, reply(503)), reply(502), reply(201, "Idempotent-Replayed: true"))
		get(t.Context(), newClient(t, s, retryclient.Config{Backoff: exact, MaxAttempts: 2, Targets: pair(), Hooks: []retryclient.Hook{nil, record}}))
		wantAll(t, "events", got,
			"attempt main@api.test 1 503 false 5ms", "retry main@api.test 1 503 false 100ms",
			"attempt main@api.test 2 502 false 0s", "stop main@api.test 2 502 false 0s attempts_spent",
			"fail_over spare@spare.test 2 502 false 0s", "attempt spare@spare.test 3 201 true 0s")
	})
}

func TestSpentRetriesAreMarkedForTheLayersAbove(t *testing.T) {
	cached := func(*http.Request, *http.Response, error) *http.Response {
		return &http.Response{StatusCode: http.StatusOK}
	}
	for name, c := range map[string]struct {
		cfg    retryclient.Config
		steps  []step
		marked bool
	}{
		"attempts spent":        {steps: []step{reply(503)}, marked: true},
		"spent on errors":       {steps: []step{fail(errRefused)}, marked: true},
		"budget spent":          {cfg: retryclient.Config{Budget: retry.Budget{Reserve: -1}}, steps: []step{reply(503)}, marked: true},
		"told so from below":    {steps: []step{reply(500, "X-Should-Retry: false")}, marked: true},
		"told so with a 4xx":    {steps: []step{reply(400, "X-Should-Retry: false")}},
		"recovered":             {steps: []step{reply(503), reply(200)}},
		"no retries configured": {cfg: retryclient.Config{MaxAttempts: 1}, steps: []step{reply(503)}},
		"a fallback answered":   {cfg: retryclient.Config{MaxAttempts: 2, Targets: pair()}, steps: []step{reply(503), reply(503), reply(200)}},
		"a cache answered":      {cfg: retryclient.Config{LastResort: cached}, steps: []step{reply(503)}},
	} {
		virtual(t, name, func(t *testing.T) {
			ctx, spent := reqstate.TrackRetries(t.Context())
			get(ctx, newClient(t, play(c.steps...), c.cfg))
			want(t, "marked", spent.Load(), c.marked)
		})
	}
}

func TestABadConfigNamesItsField(t *testing.T) {
	targets := func(list ...retryclient.Target) retryclient.Config { return retryclient.Config{Targets: list} }
	for field, cfg := range map[string]retryclient.Config{
		"MaxAttempts":    {MaxAttempts: -1},
		"MaxRetryAfter":  {MaxRetryAfter: -1},
		"Profile":        {Profile: 9},
		"Backoff.Base":   {Backoff: retry.Backoff{Base: -1}},
		"Backoff.Max":    {Backoff: retry.Backoff{Base: time.Second, Max: ms}},
		"Budget.Ratio":   {Budget: retry.Budget{Ratio: math.NaN()}},
		"Budget.Window":  {Budget: retry.Budget{Window: -1}},
		"MaxConcurrent":  {MaxConcurrent: -1},
		"MaxWait":        {MaxWait: -1},
		"MaxHosts":       {MaxHosts: -1},
		"PaceKey":        {PaceKey: func(*http.Request) string { return "" }},
		"no Name":        targets(retryclient.Target{}),
		"earlier target": targets(retryclient.Target{Name: "a"}, retryclient.Target{Name: "a"}),
		"not absolute":   targets(retryclient.Target{Name: "a", URL: "api.test/v1"}),
		"query":          targets(retryclient.Target{Name: "a", URL: "https://api.test/?key=1"}),
		`fallback "b"`:   targets(retryclient.Target{Name: "a", Fallbacks: []string{"b"}}),
		"Targets[0]":     targets(retryclient.Target{Name: "a", MaxAttempts: -1}),
	} {
		if _, err := retryclient.New(cfg); err == nil || !strings.Contains(err.Error(), field) {
			t.Errorf("got %v, want an error that says %q", err, field)
		}
	}
}

func TestAnInnerTransportThatBreaksTheContractGivesAnError(t *testing.T) {
	client := newClient(t, fail(nil), retryclient.Config{MaxAttempts: 1})
	if err := get(t.Context(), client).err; err == nil || !strings.Contains(err.Error(), "neither a response nor an error") {
		t.Errorf("got %v", err)
	}
}

func TestAFirstSuccessAllocatesLittle(t *testing.T) {
	resp, req := new(http.Response), request(context.Background(), "GET", api, nil)
	body := &countedBody{}
	inner := step(func(*http.Request) (*http.Response, error) {
		*resp = http.Response{StatusCode: http.StatusOK, Body: body}
		return resp, nil
	})
	for timeout, most := range map[time.Duration]float64{-1: 14, 0: 16} {
		transport := newClient(t, inner, retryclient.Config{AttemptTimeout: timeout}).Transport
		got := testing.AllocsPerRun(100, func() {
			resp, _ := transport.RoundTrip(req)
			resp.Body.Close()
		})
		if got > most {
			t.Errorf("AttemptTimeout %v: %v allocations, want at most %v", timeout, got, most)
		}
	}
}
