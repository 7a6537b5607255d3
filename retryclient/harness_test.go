package retryclient_test

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/retryclient"
	"github.com/weir/weir/retryclient/breaker"
	"github.com/weir/weir/retryclient/retry"
)

const (
	ms  = time.Millisecond
	api = "https://api.test/v1/things"
)

var (
	errRefused = &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	errReset   = &net.OpError{Op: "read", Net: "tcp", Err: syscall.ECONNRESET}

	exact = retry.Backoff{Base: 100 * ms, Max: time.Second, NoJitter: true}
)

// virtual runs a subtest in virtual time.
func virtual(t *testing.T, name string, f func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

// A step answers one attempt.
type step func(*http.Request) (*http.Response, error)

func (s step) RoundTrip(req *http.Request) (*http.Response, error) { return s(req) }

// reply answers with a status and "Name: value" fields. The body is the status's text.
func reply(status int, fields ...string) step {
	return func(*http.Request) (*http.Response, error) {
		h := http.Header{}
		for _, field := range fields {
			name, value, _ := strings.Cut(field, ": ")
			h.Add(name, value)
		}
		return &http.Response{StatusCode: status, Header: h, Body: io.NopCloser(strings.NewReader(http.StatusText(status)))}, nil
	}
}

func fail(err error) step { return func(*http.Request) (*http.Response, error) { return nil, err } }

func hang(req *http.Request) (*http.Response, error) {
	<-req.Context().Done()
	return nil, req.Context().Err()
}

func after(d time.Duration, then step) step {
	return func(req *http.Request) (*http.Response, error) {
		select {
		case <-time.After(d):
			return then(req)
		case <-req.Context().Done():
			return nil, req.Context().Err()
		}
	}
}

// byHost answers with each host's own step, and 200 for the rest.
func byHost(steps map[string]step) step {
	return func(req *http.Request) (*http.Response, error) {
		if s := steps[req.URL.Host]; s != nil {
			return s(req)
		}
		return reply(200)(req)
	}
}

// A script is a transport that plays its steps in order, the last for ever, and records what it gets.
type script struct {
	steps []step
	start time.Time

	mu   sync.Mutex
	seen []arrival
}

type arrival struct {
	*http.Request
	at   time.Duration
	body string
}

func play(steps ...step) *script { return &script{steps: steps, start: time.Now()} }

func (s *script) RoundTrip(req *http.Request) (*http.Response, error) {
	a := arrival{Request: req, at: time.Since(s.start)}
	var err error
	if req.Body != nil {
		var body []byte
		body, err = io.ReadAll(req.Body)
		a.body = string(body)
		req.Body.Close()
	}
	s.mu.Lock()
	next := s.steps[min(len(s.seen), len(s.steps)-1)]
	s.seen = append(s.seen, a)
	s.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return next(req)
}

func each[T any](s *script, f func(arrival) T) (values []T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range s.seen {
		values = append(values, f(a))
	}
	return values
}

func (s *script) times() []time.Duration {
	return each(s, func(a arrival) time.Duration { return a.at })
}
func (s *script) hosts() []string  { return each(s, func(a arrival) string { return a.URL.Host }) }
func (s *script) bodies() []string { return each(s, func(a arrival) string { return a.body }) }
func (s *script) count() int       { return len(s.times()) }
func (s *script) field(name string) []string {
	return each(s, func(a arrival) string { return a.Header.Get(name) })
}

func newClient(t testing.TB, inner http.RoundTripper, cfg retryclient.Config) *http.Client {
	t.Helper()
	cfg.Transport = inner
	client, err := retryclient.New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func newBreakers(t testing.TB, cfg breaker.Config) *breaker.Set {
	t.Helper()
	cfg.Logger = slog.New(slog.DiscardHandler)
	set, err := breaker.New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return set
}

// request builds a request with "Name: value" fields.
func request(ctx context.Context, method, url string, body io.Reader, fields ...string) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		panic(err)
	}
	for _, field := range fields {
		name, value, _ := strings.Cut(field, ": ")
		req.Header.Add(name, value)
	}
	return req
}

// An answer is what a caller got, with the body read and closed.
type answer struct {
	status int
	body   string
	header http.Header
	err    error
}

func do(client *http.Client, req *http.Request) answer {
	resp, err := client.Do(req)
	if err != nil {
		return answer{err: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return answer{resp.StatusCode, string(body), resp.Header, err}
}

func get(ctx context.Context, client *http.Client, fields ...string) answer {
	return do(client, request(ctx, http.MethodGet, api, nil, fields...))
}

func post(ctx context.Context, client *http.Client, fields ...string) answer {
	return do(client, request(ctx, http.MethodPost, api, strings.NewReader("pay"), fields...))
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func want[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func wantAll[T comparable](t testing.TB, what string, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// together runs f n times at once, and waits for all.
func together(n int, f func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { f(i) })
	}
	wg.Wait()
}
