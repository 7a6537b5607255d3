package clients

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store/memstore"
)

// A fault is what a client's first request meets.
type fault string

const (
	// refusal is a 429 with a wait of two seconds, which is longer than any client's own first backoff.
	refusal fault = "429"
	// loss is a connection that closes after the handler has run.
	loss fault = "lost response"
)

// A weirServer makes a payment for a POST to any path, behind Weir's wrappers.
type weirServer struct {
	url string

	mu       sync.Mutex
	first    time.Time // when the first answer was ready
	answers  []string
	payments int
}

func startWeir(t *testing.T, f fault, errorWriter middleware.ErrorWriter) *weirServer {
	s := new(weirServer)
	runner, err := idempotency.New(idempotency.Config{})
	if err != nil {
		t.Fatal(err)
	}
	handler := middleware.Idempotency(runner, middleware.IdempotencyConfig{Scope: middleware.SharedScope()})(http.HandlerFunc(s.pay))
	if f == refusal {
		limiter, err := ratelimit.New(ratelimit.Config{
			Name: "api", Store: memstore.New(memstore.Config{Now: s.now}), Limits: []ratelimit.Limit{{Count: 1, Period: 2 * time.Second}},
		})
		if err != nil {
			t.Fatal(err)
		}
		handler = middleware.RateLimit(limiter, middleware.RateLimitConfig{Key: middleware.Global(), ErrorWriter: errorWriter})(handler)
		handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)) // spends the limit
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := httptest.NewRecorder()
		if handler.ServeHTTP(answer, r); s.record(answer) == 1 && f == loss {
			panic(http.ErrAbortHandler)
		}
		maps.Copy(w.Header(), answer.Header())
		w.WriteHeader(answer.Code)
		_, _ = answer.Body.WriteTo(w)
	}))
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

// now stands still until the first answer, so that a client is refused however slowly it starts.
func (s *weirServer) now() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	start := time.Unix(1e9, 0)
	if s.first.IsZero() {
		return start
	}
	return start.Add(time.Since(s.first))
}

func (s *weirServer) pay(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodPost {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.payments++
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"id":"pay_%d"}`, s.payments)
}

func (s *weirServer) record(answer *httptest.ResponseRecorder) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.first.IsZero() {
		s.first = time.Now()
	}
	text := strconv.Itoa(answer.Code)
	if answer.Header().Get("Idempotent-Replayed") == "true" {
		text += " replayed"
	}
	s.answers = append(s.answers, text)
	return len(s.answers)
}

func (s *weirServer) want(t *testing.T, payments int, answers ...string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.payments != payments || !slices.Equal(s.answers, answers) {
		t.Errorf("%d payments and the answers %q, want %d and %q", s.payments, s.answers, payments, answers)
	}
}

// getsThrough checks that pay survives a fault with one payment and one retry.
func getsThrough(t *testing.T, f fault, errorWriter middleware.ErrorWriter, pay func(t *testing.T, url string) (id string, err error)) {
	t.Run(string(f), func(t *testing.T) {
		t.Parallel()
		s := startWeir(t, f, errorWriter)
		if id, err := pay(t, s.url); id != "pay_1" || err != nil {
			t.Errorf("got %q, error %v; want pay_1", id, err)
		}
		s.want(t, 1, map[fault][]string{refusal: {"429", "200"}, loss: {"200", "200 replayed"}}[f]...)
	})
}
