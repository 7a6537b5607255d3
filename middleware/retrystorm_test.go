package middleware_test

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/reqstate"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit/shed"
	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/retryclient/retry"
)

// relayTo is a service that calls url with three attempts, and answers 502 if that fails.
func relayTo(t *testing.T, url string) http.Handler {
	client, err := retryclient.New(retryclient.Config{
		MaxAttempts: 3, Backoff: retry.Backoff{Base: time.Microsecond}, Budget: retry.Budget{Off: true},
	})
	if err != nil {
		t.Fatal(err)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		req, _ := http.NewRequestWithContext(r.Context(), http.MethodGet, url, nil)
		resp, err := client.Do(req)
		if err == nil {
			resp.Body.Close()
		}
		if err != nil || resp.StatusCode != http.StatusOK {
			http.Error(w, "the next service failed", http.StatusBadGateway)
		}
	})
}

func TestChainOfThreeSendsThreeRequestsToTheFailedService(t *testing.T) {
	for name, tc := range map[string]struct {
		wrap func(http.Handler) http.Handler
		want int64
	}{
		"no wrapper":      {func(h http.Handler) http.Handler { return h }, 27},
		"StopRetryStorms": {middleware.StopRetryStorms, 3},
		"Deadline":        {budgetOf(time.Minute), 3},
		"Shed":            {middleware.Shed(quietShedder(t, shed.Config{}), middleware.ShedConfig{}), 3},
	} {
		var reached atomic.Int64
		srv := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			reached.Add(1)
			w.WriteHeader(http.StatusServiceUnavailable)
		}))
		t.Cleanup(srv.Close)
		for range 2 {
			srv = httptest.NewServer(tc.wrap(relayTo(t, srv.URL)))
			t.Cleanup(srv.Close)
		}
		rec := httptest.NewRecorder() // the first caller makes three attempts too
		relayTo(t, srv.URL).ServeHTTP(rec, httptest.NewRequest(http.MethodGet, "/", nil))
		if got := reached.Load(); got != tc.want || rec.Code != http.StatusBadGateway {
			t.Errorf("%s: %d requests reached the last service and the answer is %d, want %d and 502", name, got, rec.Code, tc.want)
		}
	}
}

func TestOnlyA5xxAfterSpentRetriesForbidsARetry(t *testing.T) {
	for _, tc := range []struct {
		spent  bool
		status int // zero waits for the deadline
		want   string
	}{{true, 500, "false"}, {true, 0, "false"}, {true, 200, ""}, {true, 429, ""}, {false, 500, ""}, {false, 0, ""}} {
		h := budgetOf(time.Hour)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if tc.spent {
				reqstate.MarkRetriesSpent(r.Context())
			}
			if tc.status == 0 {
				<-r.Context().Done()
			} else {
				w.WriteHeader(tc.status)
			}
		}))
		synctest.Test(t, func(t *testing.T) {
			if got := serveWithHeader(h, nil).Header().Get("X-Should-Retry"); got != tc.want {
				t.Errorf("%+v: got X-Should-Retry %q", tc, got)
			}
		})
	}
}
