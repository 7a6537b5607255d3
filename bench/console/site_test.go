package console

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weir/weir/console"
	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/ratelimit"
)

const rules = `version: 1
plans:
  free: {limits: [20/hour, 1000/month], concurrency: 5}
  pro: {limits: [100/s, 100000/month], concurrency: 50}
rules:
  /v1/: {key: token, plan: auto}
  POST /login: {key: user, limits: 3/hour sliding_log lockout=2h..8h}
`

// A site is an API, and its console under a prefix on a port of its own.
type site struct {
	api   http.Handler
	admin string
}

func newSite(t *testing.T) *site {
	quiet := slog.New(slog.DiscardHandler)
	con := console.New(console.Config{Actions: true, Logger: quiet})
	caller := func(r *http.Request) (string, error) { return r.Header.Get("X-Caller"), nil }

	file := filepath.Join(t.TempDir(), "policy.yaml")
	check(t, os.WriteFile(file, []byte(rules), 0o600))
	p, err := policy.Load(file, policy.Config{
		Keys: map[string]middleware.KeyFunc{"token": caller, "user": caller}, ShowKeys: []string{"user"}, Logger: quiet,
		Plan:       func(*http.Request) (string, error) { return "free", nil },
		LimitHooks: []ratelimit.Hook{con.ObserveLimit}, RefusalHooks: []ratelimit.RefusalHook{con.ObserveRefusal},
	})
	check(t, err)
	con.WatchPolicy(p)
	runner, err := idempotency.New(idempotency.Config{Name: "payments", Hooks: []idempotency.Hook{con.ObserveIdempotency}})
	check(t, err)
	con.WatchRunner(runner)

	mux := http.NewServeMux()
	mux.Handle("/ops/weir/", http.StripPrefix("/ops/weir", con))
	admin := httptest.NewServer(mux)
	t.Cleanup(admin.Close)
	once := middleware.Idempotency(runner, middleware.IdempotencyConfig{Scope: caller})
	return &site{admin: admin.URL + "/ops/weir/", api: p.Wrap(once(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "welcome")
	})))}
}

// post sends n requests, and returns the last status.
func (s *site) post(path, caller string, n int) (status int) {
	for range n {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, path, strings.NewReader("{}"))
		r.Header = http.Header{"X-Caller": {caller}, "Idempotency-Key": {"order-1"}}
		s.api.ServeHTTP(w, r)
		status = w.Code
	}
	return status
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
