package middleware_test

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/middleware"
)

func TestReadingJSONAllocatesNearTheBodysSize(t *testing.T) {
	repeat := func(item string) string { return strings.Repeat(item, 1_000_000/len(item)) }
	var names strings.Builder
	for i := 0; names.Len() < 1_000_000; i++ {
		fmt.Fprintf(&names, `"%x":0,`, i*7919%1_000_003)
	}
	for name, value := range map[string]string{
		"rows":          "[" + repeat(`{"id":12345,"name":"widget","qty":2},`) + "0]",
		"empty objects": "[" + repeat(`{},`) + "0]",
		"numbers":       "[" + repeat(`1,`) + "0]",
		"escapes":       "[" + repeat(`"\n\u00e9",`) + "0]",
		"one string":    `"` + repeat(`:`) + `"`,
		"many names":    "{" + names.String() + `"":0}`,
		"one name":      "{" + repeat(`"":0,`) + `"":0}`,
		"deep":          strings.Repeat(`{"a":`, 5000) + `"` + strings.Repeat("x", 970_000) + `"` + strings.Repeat("}", 5000),
	} {
		for _, cfg := range []middleware.IdempotencyConfig{
			{Scope: middleware.SharedScope(), Fingerprint: middleware.FingerprintJSON}, middleware.Webhook(middleware.ByJSONField("id")),
		} {
			body := `{"value":` + value + `,"id":1}`
			h, r := middleware.Idempotency(idemRunner(t, idempotency.Config{}), cfg)(http.HandlerFunc(idemAttempt)), idemKeyed("/", body)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			got := idemServe(h, r)
			runtime.ReadMemStats(&after)
			if times := float64(after.TotalAlloc-before.TotalAlloc) / float64(len(body)); times > 4 || got.String() != "201 1" {
				t.Errorf("%s: got %q for %.1f times the body's size, want 201 for at most 4", name, got, times)
			}
		}
	}
}

func TestOwnFunctionAroundFingerprintJSONGivesTheSameFingerprint(t *testing.T) {
	runner := idemRunner(t, idempotency.Config{})
	around := func(r *http.Request) ([]byte, error) { return middleware.FingerprintJSON(r) } //nolint:gocritic // it must be another function
	for i, fingerprint := range []middleware.FingerprintFunc{middleware.FingerprintJSON, around} {
		h := middleware.Idempotency(runner, middleware.IdempotencyConfig{Scope: middleware.SharedScope(), Fingerprint: fingerprint})(http.HandlerFunc(idemEcho))
		if got, want := idemServe(h, idemKeyed("/", `[{"a":1}]`)).String(), []string{"200 ", "200 replayed "}[i]+`[{"a":1}]`; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestErrorsOfAUsersFunctionAreLoggedAtMostOnceASecond(t *testing.T) {
	fails := func(*http.Request) (string, error) { return "", errors.New("no session") }
	for name, cfg := range map[string]middleware.IdempotencyConfig{
		"Scope":       {Scope: fails},
		"Key":         {Scope: middleware.SharedScope(), Key: fails},
		"Fingerprint": {Scope: middleware.SharedScope(), Fingerprint: func(*http.Request) ([]byte, error) { return nil, errors.New("no session") }},
	} {
		synctest.Test(t, func(t *testing.T) {
			var log strings.Builder
			cfg.Logger = slog.New(slog.NewTextHandler(&log, nil))
			once := middleware.Idempotency(idemRunner(t, idempotency.Config{}), cfg)
			for range 300 { // a route each
				if got := idemServe(once(http.HandlerFunc(idemAttempt)), idemKeyed("/", "")).String(); got != "500 internal_error" {
					t.Fatalf("%s: got %q", name, got)
				}
				time.Sleep(10 * time.Millisecond)
			}
			if got := strings.Count(log.String(), "no session"); got != 3 {
				t.Errorf("%s: %d lines in 3 seconds, want 3", name, got)
			}
		})
	}
}
