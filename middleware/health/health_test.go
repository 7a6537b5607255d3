package health_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/middleware/health"
)

func newChecker(t *testing.T, cfg health.Config) *health.Checker {
	t.Helper()
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	c, err := health.New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func wantProbe(t *testing.T, h http.HandlerFunc, want string) {
	t.Helper()
	rec := httptest.NewRecorder()
	h(rec, httptest.NewRequest(http.MethodGet, "/", nil))
	if got := fmt.Sprint(rec.Code, " ", strings.TrimSpace(rec.Body.String())); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestReadinessNamesEachCheckAndHidesItsError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		waits := func(ctx context.Context) error { <-ctx.Done(); return nil }
		c := newChecker(t, health.Config{Checks: map[string]health.Check{
			"a": func(context.Context) error { return nil },
			"b": func(context.Context) error { return errors.New("password hunter2 refused") },
			"c": func(context.Context) error { panic("boom") },
			"d": func(context.Context) error { runtime.Goexit(); return nil },
			"e": waits, `f"`: waits,
		}})
		start := time.Now()
		wantProbe(t, c.Ready, `503 {"status":"failing","checks":{"a":"ok","b":"failed","c":"failed","d":"failed","e":"timed_out","f\"":"timed_out"}}`)
		if took := time.Since(start); took != 500*time.Millisecond {
			t.Errorf("took %v, want one timeout of 500ms", took)
		}
		wantProbe(t, c.Live, `200 {"status":"ok"}`)
	})
}

func TestResultIsSharedCachedAndLoggedOnChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		var log bytes.Buffer
		c := newChecker(t, health.Config{Logger: slog.New(slog.NewTextHandler(&log, nil)), Checks: map[string]health.Check{
			"db": func(context.Context) error {
				time.Sleep(time.Millisecond)
				if calls.Add(1) <= 2 {
					return errors.New("no route")
				}
				return nil
			},
		}})
		const failing = `503 {"status":"failing","checks":{"db":"failed"}}`
		for round, want := range []string{failing, failing, `200 {"status":"ok","checks":{"db":"ok"}}`} {
			var wg sync.WaitGroup
			for range 20 {
				wg.Go(func() { wantProbe(t, c.Ready, want) })
			}
			wg.Wait()
			time.Sleep(time.Second - 1)
			wantProbe(t, c.Ready, want)
			time.Sleep(time.Nanosecond)
			if got := calls.Load(); got != int64(round+1) {
				t.Errorf("round %d: got %d calls, want one a round", round, got)
			}
		}
		if got := log.String(); strings.Count(got, "no route") != 1 || strings.Count(got, "passes again") != 1 {
			t.Errorf("got log %q, want one line for the failure and one for the recovery", got)
		}
	})
}

func TestHungCheckFailsInTimeAndIsNotCalledAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		release := make(chan struct{})
		c := newChecker(t, health.Config{Timeout: time.Second, Checks: map[string]health.Check{
			"disk": func(context.Context) error { calls.Add(1); <-release; return nil },
		}})
		start := time.Now()
		for range 5 {
			wantProbe(t, c.Ready, `503 {"status":"failing","checks":{"disk":"timed_out"}}`)
			time.Sleep(time.Minute)
		}
		if took := time.Since(start) - 5*time.Minute; took != time.Second || calls.Load() != 1 {
			t.Errorf("probes took %v with %d calls, want 1s and 1", took, calls.Load())
		}
		close(release)
		time.Sleep(2 * time.Second)
		wantProbe(t, c.Ready, `200 {"status":"ok","checks":{"disk":"ok"}}`)
	})
}

func TestDrainingFailsReadinessAtOnceAndNotLiveness(t *testing.T) {
	c := newChecker(t, health.Config{CacheFor: time.Hour, Timeout: time.Hour, Checks: map[string]health.Check{"a": func(context.Context) error { return nil }}})
	wantProbe(t, c.Ready, `200 {"status":"ok","checks":{"a":"ok"}}`)
	c.Drain()
	wantProbe(t, c.Ready, `503 {"status":"draining"}`)
	wantProbe(t, c.Live, `200 {"status":"ok"}`)
}

func TestNewNamesTheBadField(t *testing.T) {
	for want, cfg := range map[string]health.Config{
		"Config.Timeout":      {Timeout: -1},
		"Config.DrainDelay":   {DrainDelay: -1},
		`Config.Checks["db"]`: {Checks: map[string]health.Check{"db": nil}},
		"empty name":          {Checks: map[string]health.Check{"": func(context.Context) error { return nil }}},
	} {
		if _, err := health.New(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
