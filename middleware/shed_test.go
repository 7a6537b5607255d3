package middleware_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit/shed"
)

func quietShedder(t *testing.T, cfg shed.Config) *shed.Shedder {
	t.Helper()
	cfg.Logger = slog.New(slog.DiscardHandler)
	s, err := shed.New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// serveInBubble returns once the request is blocked or done. Its result waits for the answer.
func serveInBubble(ctx context.Context, h http.Handler, path string) func() *httptest.ResponseRecorder {
	rec, done := httptest.NewRecorder(), make(chan struct{})
	go func() {
		defer close(done)
		h.ServeHTTP(rec, httptest.NewRequestWithContext(ctx, http.MethodGet, path, nil))
	}()
	synctest.Wait()
	return func() *httptest.ResponseRecorder { <-done; return rec }
}

// statusAndCode is "503 overloaded" for a refusal, and "200" for a success.
func statusAndCode(rec *httptest.ResponseRecorder) string {
	var problem struct{ Code string }
	_ = json.Unmarshal(rec.Body.Bytes(), &problem)
	return strings.TrimSpace(fmt.Sprint(rec.Code, " ", problem.Code))
}

var slowHandler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(100 * time.Millisecond) })

func TestShedRefusesWith503AndAJitteredRetryAfter(t *testing.T) {
	for least, want := range map[time.Duration][]string{
		0:                       {"1", "2", "3", "4"},
		time.Millisecond:        {"1"},
		1500 * time.Millisecond: {"2", "3", "4", "5", "6"},
	} {
		synctest.Test(t, func(t *testing.T) {
			h := middleware.Shed(quietShedder(t, shed.Config{Limit: 1, MaxWaiters: -1}), middleware.ShedConfig{RetryAfter: least})(slowHandler)
			holder, seen := serveInBubble(t.Context(), h, "/"), map[string]bool{}
			for range 200 {
				rec := serveInBubble(t.Context(), h, "/")()
				if got := statusAndCode(rec); got != "503 overloaded" {
					t.Fatalf("got %s, want 503 overloaded", got)
				}
				seen[rec.Header().Get("Retry-After")] = true
			}
			if got := slices.Sorted(maps.Keys(seen)); !slices.Equal(got, want) {
				t.Errorf("RetryAfter %v: got waits %v, want %v", least, got, want)
			}
			if got := holder().Code; got != http.StatusOK {
				t.Errorf("the admitted request got %d, want 200", got)
			}
		})
	}
}

func TestShedUsesPrioritySkipAndErrorWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := middleware.Shed(quietShedder(t, shed.Config{Limit: 1, MaxWaiters: 1}), middleware.ShedConfig{
			Priority: func(r *http.Request) shed.Priority {
				return map[string]shed.Priority{"/pay": shed.PriorityHigh}[r.URL.Path]
			},
			Skip:        func(r *http.Request) bool { return r.URL.Path == "/healthz" },
			ErrorWriter: func(w http.ResponseWriter, _ *http.Request, _ *middleware.Error) { w.WriteHeader(529) },
		})(slowHandler)
		var answers []func() *httptest.ResponseRecorder
		for _, path := range []string{"/browse", "/browse", "/pay", "/healthz"} {
			answers = append(answers, serveInBubble(t.Context(), h, path))
		}
		for i, want := range []int{200, 529, 200, 200} {
			if got := answers[i]().Code; got != want {
				t.Errorf("request %d got %d, want %d", i, got, want)
			}
		}
	})
}

func TestSheddersAreBulkheads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mux := http.NewServeMux()
		for _, path := range []string{"/reports", "/search"} {
			mux.Handle(path, middleware.Shed(quietShedder(t, shed.Config{Limit: 1, MaxWaiters: -1}), middleware.ShedConfig{})(slowHandler))
		}
		serveInBubble(t.Context(), mux, "/reports")
		reports, search := serveInBubble(t.Context(), mux, "/reports"), serveInBubble(t.Context(), mux, "/search")
		if reports().Code != 503 || search().Code != 200 {
			t.Errorf("got %d from the full route and %d from the other, want 503 and 200", reports().Code, search().Code)
		}
	})
}

func TestShedDropsRequestsThatEndWhileWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runs := 0
		h := middleware.Shed(quietShedder(t, shed.Config{Limit: 1}), middleware.ShedConfig{})(
			http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { runs++; slowHandler(w, r) }))
		ctx, leave := context.WithCancel(t.Context())
		holder := serveInBubble(t.Context(), h, "/")
		left := serveInBubble(ctx, h, "/")
		late := serveInBubble(t.Context(), middleware.Deadline(time.Millisecond, middleware.DeadlineConfig{})(h), "/")
		leave()
		holder()
		if a, b := statusAndCode(left()), statusAndCode(late()); a != "503 overloaded" || b != a || runs != 1 {
			t.Errorf("got %s and %s after %d runs, want 503 overloaded twice after 1", a, b, runs)
		}
	})
}

func TestShedCountsServerErrorsAgainstTheLimit(t *testing.T) {
	for status, wantFall := range map[int]bool{http.StatusNotFound: false, http.StatusGatewayTimeout: true} {
		synctest.Test(t, func(t *testing.T) {
			s := quietShedder(t, shed.Config{MaxLimit: 8, MaxWaiters: -1})
			h := middleware.Shed(s, middleware.ShedConfig{})(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				slowHandler(w, r)
				w.WriteHeader(status)
			}))
			highest := 0
			for i := range 1000 {
				serveInBubble(t.Context(), h, "/")
				time.Sleep(5 * time.Millisecond)
				if i > 500 {
					highest = max(highest, s.Stats().Limit)
				}
			}
			time.Sleep(time.Second)
			if fell := highest < 8; fell != wantFall {
				t.Errorf("every answer is %d: the limit reached %d of 8, want a fall to be %v", status, highest, wantFall)
			}
		})
	}
}

func TestOverloadWrappersPanicOnAMistake(t *testing.T) {
	for want, build := range map[string]func(){
		"shed.New":   func() { middleware.Shed(nil, middleware.ShedConfig{}) },
		"RetryAfter": func() { middleware.Shed(quietShedder(t, shed.Config{}), middleware.ShedConfig{RetryAfter: -1}) },
		"budget":     func() { middleware.Deadline(0, middleware.DeadlineConfig{}) },
	} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("got panic %q, want one that names %s", got, want)
				}
			}()
			build()
		}()
	}
}

func TestShedGivesTenantsTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := middleware.Shed(quietShedder(t, shed.Config{Limit: 1, MaxWaiters: 3}), middleware.ShedConfig{
			Tenant: func(r *http.Request) (string, error) {
				if r.URL.Path == "/broken" {
					return "", errors.New("no route to the accounts")
				}
				return r.URL.Path[1:], nil
			},
			Logger: slog.New(slog.DiscardHandler),
		})(slowHandler)
		var answers []func() *httptest.ResponseRecorder
		for _, path := range []string{"/flood", "/flood", "/flood", "/flood", "/small", "/flood", "/", "/broken"} {
			answers = append(answers, serveInBubble(t.Context(), h, path))
		}
		for i, want := range []string{"200", "503 overloaded", "200", "200", "200", "503 overloaded", "400 missing_key", "500 internal_error"} {
			if got := statusAndCode(answers[i]()); got != want {
				t.Errorf("request %d got %s, want %s", i, got, want)
			}
		}
	})
}

// A stalledClient blocks in every call, for a second.
type stalledClient struct{ http.ResponseWriter }

func (stalledClient) Read([]byte) (int, error)    { time.Sleep(time.Second); return 0, io.EOF }
func (stalledClient) Close() error                { time.Sleep(time.Second); return nil }
func (stalledClient) Write(p []byte) (int, error) { time.Sleep(time.Second); return len(p), nil }
func (stalledClient) Flush()                      { time.Sleep(time.Second) }
func (c stalledClient) ReadFrom(r io.Reader) (int64, error) {
	return io.Copy(struct{ io.Writer }{c}, r)
}
func (stalledClient) Hijack() (net.Conn, *bufio.ReadWriter, error) { return nil, nil, nil }

func TestShedFreesTheSlotOnlyOfARequestThatWaitsForItsClient(t *testing.T) {
	for name, tc := range map[string]struct {
		handler http.HandlerFunc
		held    int
	}{
		"upload":   {func(_ http.ResponseWriter, r *http.Request) { _, _ = io.ReadAll(r.Body) }, 0},
		"close":    {func(_ http.ResponseWriter, r *http.Request) { _ = r.Body.Close() }, 0},
		"download": {func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "a") }, 0},
		"flush":    {func(w http.ResponseWriter, _ *http.Request) { w.(http.Flusher).Flush() }, 0},
		"file":     {func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, "shed.go") }, 0},
		"hijack": {func(w http.ResponseWriter, _ *http.Request) {
			_, _, _ = w.(http.Hijacker).Hijack()
			time.Sleep(time.Second)
		}, 0},
		"own work":      {func(http.ResponseWriter, *http.Request) { time.Sleep(time.Second) }, 1},
		"slow upstream": {func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, stalledClient{}) }, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, client, done := quietShedder(t, shed.Config{}), stalledClient{httptest.NewRecorder()}, make(chan struct{})
			go func() {
				defer close(done)
				middleware.Shed(s, middleware.ShedConfig{})(tc.handler).ServeHTTP(client, httptest.NewRequest(http.MethodPost, "/", client))
			}()
			time.Sleep(500 * time.Millisecond)
			held := s.Stats().InFlight
			if <-done; held != tc.held || s.Stats().InFlight != 0 {
				t.Errorf("%s: held %d slots half way and %d at the end, want %d and 0", name, held, s.Stats().InFlight, tc.held)
			}
		})
	}
}
