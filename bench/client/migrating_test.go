package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-chi/httprate"
	"github.com/hashicorp/go-retryablehttp"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/retryclient/retry"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

// These tests hold what docs/migrating.md says of the two libraries.

type answering func() int

func (status answering) RoundTrip(req *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: status(), Header: http.Header{}, Body: http.NoBody, Request: req}, nil
}

// beforeAndAfter returns go-retryablehttp, and the client that the guide puts in its place.
func beforeAndAfter(t *testing.T, inner http.RoundTripper) [2]*http.Client {
	before := retryablehttp.NewClient()
	before.HTTPClient, before.Logger = &http.Client{Transport: inner}, nil
	after, err := retryclient.New(retryclient.Config{
		Transport:   inner,
		MaxAttempts: 5,
		Backoff:     retry.Backoff{Base: time.Second, Max: 30 * time.Second, NoJitter: true},
		Budget:      retry.Budget{Off: true},
	})
	if err != nil {
		t.Fatal(err)
	}
	return [2]*http.Client{before.StandardClient(), after}
}

func succeeds(client *http.Client) bool {
	resp, err := client.Get("http://api.test/")
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}

func TestTheGuidesSettingsGetAsManyCallsThroughAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var start time.Time
		for i, client := range beforeAndAfter(t, answering(func() int {
			if time.Since(start) < 14*time.Second {
				return http.StatusServiceUnavailable
			}
			return http.StatusOK
		})) {
			start = time.Now()
			var through atomic.Int32
			var wg sync.WaitGroup
			for range 1000 {
				wg.Go(func() {
					if succeeds(client) {
						through.Add(1)
					}
				})
			}
			if wg.Wait(); through.Load() != 1000 || time.Since(start) != 15*time.Second {
				t.Errorf("client %d: %d calls got through in %v, want 1,000 in 15 s", i, through.Load(), time.Since(start))
			}
		}
	})
}

func TestWhichStatusesOnlyOneOfThemRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for status := 400; status < 600; status++ {
			var sent int
			var got [2]bool
			for i, client := range beforeAndAfter(t, answering(func() int { sent++; return status })) {
				sent = 0
				succeeds(client)
				got[i] = sent > 1
			}
			want := [2]bool{status == 429 || status >= 500 && status != 501,
				slices.Contains([]int{408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524, 529}, status)}
			if got != want {
				t.Errorf("%d: retried before and after: got %v, want %v", status, got, want)
			}
		}
	})
}

var errDown = errors.New("down")

type downCounter struct{ httprate.LimitCounter }

func (downCounter) Get(string, time.Time, time.Time) (int, int, error) { return 0, 0, errDown }

type downStore struct{ store.Limiter }

func (downStore) Take(context.Context, store.TakeRequest) (store.TakeResult, error) {
	return store.TakeResult{}, errDown
}

func TestWhatClientsSeeAfterAMoveFromHTTPRate(t *testing.T) {
	for name, c := range map[string]struct {
		key           string
		err           error
		down          bool
		before, after int
	}{
		"a key":                  {key: "a", before: 200, after: 200},
		"an empty key":           {before: 200, after: 400},
		"a key function's error": {err: errDown, before: 428, after: 500},
		"a store that fails":     {key: "a", down: true, before: 428, after: 503},
	} {
		key := func(*http.Request) (string, error) { return c.key, c.err }
		cfg := ratelimit.Config{Name: "api", Limits: []ratelimit.Limit{ratelimit.PerMinute(9)}, OnOutage: ratelimit.OutageRefuse, Logger: slog.New(slog.DiscardHandler)}
		var options []httprate.Option
		if c.down {
			cfg.Store = downStore{memstore.New(memstore.Config{})}
			options = append(options, httprate.WithLimitCounter(downCounter{httprate.NewLocalLimitCounter(time.Minute)}))
		}
		limiter, err := ratelimit.New(cfg)
		if err != nil {
			t.Fatal(err)
		}
		status := func(limit func(http.Handler) http.Handler) int {
			w := httptest.NewRecorder()
			limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
			return w.Code
		}
		got := fmt.Sprint(status(httprate.LimitBy(9, time.Minute, key, options...)), status(middleware.RateLimit(limiter, middleware.RateLimitConfig{Key: key})))
		if want := fmt.Sprint(c.before, c.after); got != want {
			t.Errorf("%s: before and after: got %s, want %s", name, got, want)
		}
	}
}
