package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store/memstore"
)

// capped wraps a handler that sleeps for its Takes header, and then panics if told to.
func capped(t *testing.T, capCfg ratelimit.CapConfig, cfg middleware.ConcurrencyConfig) http.Handler {
	t.Helper()
	capCfg.Logger, cfg.Logger = slog.New(slog.DiscardHandler), slog.New(slog.DiscardHandler)
	c, err := ratelimit.NewCap(capCfg)
	if err != nil {
		t.Fatal(err)
	}
	return middleware.Concurrency(c, cfg)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		takes, _ := time.ParseDuration(r.Header.Get("Takes"))
		time.Sleep(takes)
		if r.Header.Get("Panics") != "" {
			panic(http.ErrAbortHandler)
		}
		reached(w, r)
	}))
}

// occupy starts a request that holds its slot for a time, and waits for it when the test ends.
func occupy(t *testing.T, h http.Handler, takes string) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		getLimited(t, h, "Takes", takes).passed()
	}()
	t.Cleanup(func() { <-done })
	synctest.Wait()
}

func TestConcurrencyRefusesOverTheCapAndFreesOnReturnOrPanic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := capped(t, ratelimit.CapConfig{Name: "c", Store: memstore.New(memstore.Config{}), Max: 2}, middleware.ConcurrencyConfig{
			Skip: func(r *http.Request) bool { return r.Header.Get("Skip") != "" },
		})
		occupy(t, h, "1m")
		occupy(t, h, "1s")
		getLimited(t, h).refused(429, "concurrency_limited").has("Retry-After", "1")
		getLimited(t, h, "Skip", "yes").passed()
		replyTo(t, h, requestFrom("203.0.113.8:1")).passed()
		time.Sleep(2 * time.Second)
		wantSetupPanic(t, "abort", func() { getLimited(t, h, "Panics", "yes") })
		getLimited(t, h).passed()
	})
}

func TestConcurrencyWaitIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, start := capped(t, ratelimit.CapConfig{Max: 1, MaxWaiters: 1}, middleware.ConcurrencyConfig{MaxWait: 2 * time.Second}), time.Now()
		after := func(want time.Duration) {
			t.Helper()
			if got := time.Since(start); got != want {
				t.Errorf("answered after %v, want %v", got, want)
			}
		}
		occupy(t, h, "3s")
		getLimited(t, h).refused(429, "concurrency_limited").has("Retry-After", "1")
		after(2 * time.Second)

		ctx, hangUp := context.WithCancel(t.Context())
		go func() { replyTo(t, h, requestFrom("203.0.113.7:1").WithContext(ctx)).refused(503, "limit_unavailable") }()
		synctest.Wait()
		getLimited(t, h).refused(429, "concurrency_limited") // the queue is full
		after(2 * time.Second)
		hangUp()
		synctest.Wait()

		getLimited(t, h).passed()
		after(3 * time.Second)
	})
}

func TestConcurrencyRefusalsThatAreNotAboutLoad(t *testing.T) {
	plans := ratelimit.CapConfig{MaxFor: func(_ context.Context, key string) (int, error) {
		return 0, map[string]error{"broken": errors.New("no database"), "unpaid": &middleware.Error{Status: 402, Code: "unpaid"}}[key]
	}}
	down := ratelimit.CapConfig{Name: "c", Store: downStore{memstore.New(memstore.Config{})}, Max: 1, OnOutage: ratelimit.OutageRefuse}
	for _, wait := range []time.Duration{0, time.Hour} {
		cfg := middleware.ConcurrencyConfig{Key: middleware.ByHeader("Key"), MaxWait: wait}
		h := capped(t, plans, cfg)
		getLimited(t, h).refused(400, "missing_key")
		getLimited(t, h, "Key", "broken").refused(503, "limit_unavailable")
		getLimited(t, h, "Key", "unpaid").refused(402, "unpaid")
		getLimited(t, h, "Key", "zero").refused(429, "concurrency_limited").has("Retry-After", "", "X-Should-Retry", "false")
		getLimited(t, capped(t, down, cfg), "Key", "k").refused(503, "limit_unavailable").has("Retry-After", "1")

		cfg.Shadow = true
		for _, key := range []string{"", "broken", "zero"} {
			getLimited(t, capped(t, plans, cfg), "Key", key).passed().has("X-Should-Retry", "")
		}
	}
}

func TestConcurrencyInShadowReportsAndPasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events := make(chan string, 3)
		h := capped(t, ratelimit.CapConfig{Max: 1, Hooks: []ratelimit.CapHook{
			func(_ context.Context, e ratelimit.CapEvent) {
				events <- fmt.Sprint(e.Outcome, " ", e.Shadow)
			},
		}}, middleware.ConcurrencyConfig{Shadow: true, MaxWait: time.Hour})
		occupy(t, h, "1s")
		getLimited(t, h).passed().has("Retry-After", "")
		if got, want := <-events+", "+<-events, "allowed true, refused true"; got != want {
			t.Errorf("events = %s, want %s", got, want)
		}
	})
}

func TestConcurrencyPanicsAtConstructionOnAMistake(t *testing.T) {
	wantSetupPanic(t, "NewCap", func() { middleware.Concurrency(nil, middleware.ConcurrencyConfig{}) })
	wantSetupPanic(t, "MaxWait", func() { capped(t, ratelimit.CapConfig{Max: 1}, middleware.ConcurrencyConfig{MaxWait: -1}) })
}
