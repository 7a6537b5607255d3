package policy_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/ratelimit"
)

// A rig is a Policy on a file of its own, in front of a handler that answers 200.
type rig struct {
	*policy.Policy
	t       *testing.T
	path    string
	handler http.Handler

	mu      sync.Mutex
	log     bytes.Buffer
	events  []policy.Event
	decided []ratelimit.Event
}

// program is the Config of a program whose callers send their account and plan.
func program() policy.Config {
	return policy.Config{
		Timeout: time.Minute,
		Keys:    map[string]middleware.KeyFunc{"account": middleware.ByHeader("Account")},
		Plan:    func(r *http.Request) (string, error) { return r.Header.Get("Plan"), nil },
		Costs: map[string]func(*http.Request) (int64, error){
			"tokens": func(r *http.Request) (int64, error) { return int64(len(r.Header.Get("Prompt"))), nil },
		},
	}
}

func quiet() policy.Config {
	cfg := program()
	cfg.Logger = slog.New(slog.DiscardHandler)
	return cfg
}

func contents(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func save(t *testing.T, path, text string) string {
	t.Helper()
	if path == "" {
		path = filepath.Join(t.TempDir(), "policy.yaml")
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func newRig(t *testing.T, text string, changes ...func(*policy.Config)) *rig {
	t.Helper()
	return newRigAt(t, save(t, "", text), changes...)
}

func newRigAt(t *testing.T, path string, changes ...func(*policy.Config)) *rig {
	t.Helper()
	g, cfg := &rig{t: t, path: path}, program()
	cfg.Logger = slog.New(slog.NewTextHandler(g, nil))
	cfg.Hooks = []policy.Hook{func(_ context.Context, e policy.Event) {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.events = append(g.events, e)
	}}
	cfg.LimitHooks = []ratelimit.Hook{func(_ context.Context, e ratelimit.Event) {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.decided = append(g.decided, e)
	}}
	for _, change := range changes {
		change(&cfg)
	}
	var err error
	if g.Policy, err = policy.Load(path, cfg); err != nil {
		t.Fatalf("Load: %v", err)
	}
	g.handler = g.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	return g
}

func (g *rig) Write(line []byte) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.log.Write(line)
}

func (g *rig) logged() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.log.String()
}

// outcomes returns those of the Policy's events since the last call.
func (g *rig) outcomes() (list []policy.Outcome) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, e := range g.events {
		list = append(list, e.Outcome)
	}
	g.events = nil
	return list
}

// charged returns the routes of the rules that decided since the last call, sorted.
func (g *rig) charged() (routes []string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, e := range g.decided {
		_, route, _ := strings.Cut(e.Name, " ")
		routes = append(routes, route)
	}
	g.decided = nil
	slices.Sort(routes)
	return routes
}

// request makes "METHOD TARGET" or "TARGET", with headers such as "Plan: free".
func request(line string, headers ...string) *http.Request {
	method, target, ok := strings.Cut(line, " ")
	if !ok {
		method, target = http.MethodGet, line
	}
	r := httptest.NewRequest(method, target, nil)
	for _, h := range headers {
		name, value, _ := strings.Cut(h, ": ")
		r.Header.Set(name, value)
	}
	return r
}

func (g *rig) send(line string, headers ...string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	g.handler.ServeHTTP(w, request(line, headers...))
	return w
}

// want sends one request for each of the statuses.
func (g *rig) want(statuses []int, line string, headers ...string) {
	g.t.Helper()
	var got []int
	for range statuses {
		got = append(got, g.send(line, headers...).Code)
	}
	if !slices.Equal(got, statuses) {
		g.t.Errorf("%s %v: got %v, want %v", line, headers, got, statuses)
	}
}

// wantLimit checks the capacity that a response names. "" is for no limit.
func (g *rig) wantLimit(limit, line string, headers ...string) {
	g.t.Helper()
	if got := g.send(line, headers...).Header().Get("X-RateLimit-Limit"); got != limit {
		g.t.Errorf("%s %v: got the limit %q, want %q", line, headers, got, limit)
	}
}

func (g *rig) reload(text string) {
	g.t.Helper()
	save(g.t, g.path, text)
	if err := g.Reload(); err != nil {
		g.t.Fatalf("Reload: %v", err)
	}
}

func (g *rig) reloadBroken(text string) []policy.Problem {
	g.t.Helper()
	save(g.t, g.path, text)
	return problemsOf(g.t, g.Reload())
}

func problemsOf(t *testing.T, err error) []policy.Problem {
	t.Helper()
	e, ok := errors.AsType[*policy.Error](err)
	if !ok {
		t.Fatalf("got the error %v, want a *policy.Error", err)
	}
	return e.Problems
}

// rules returns a file with one rule on each line.
func rules(lines ...string) string {
	return "version: 1\nrules:\n  " + strings.Join(lines, "\n  ") + "\n"
}
