package middleware_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/rig/pgtest"
	"github.com/weir/weir/internal/rig/recordtest"
	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store/memstore"
	"github.com/weir/weir/store/pgstore"
	"github.com/weir/weir/store/redisstore"
)

// An idemBed is one store and one version of HTTP.
type idemBed struct {
	*testing.T
	store recordtest.Watched
	http2 bool
	apis  int
}

// overEveryWire runs test on each store, over real connections in HTTP/1.1 and HTTP/2.
func overEveryWire(t *testing.T, test func(*idemBed)) {
	overRedis := func(t *testing.T, addr string) recordtest.Watched {
		s, err := redisstore.New(redistest.Client(t, addr), redisstore.Config{})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = s.Close() })
		return s
	}
	for name, open := range map[string]func(*testing.T) recordtest.Watched{
		"memory":    func(*testing.T) recordtest.Watched { return memstore.New(memstore.Config{}) },
		"miniredis": func(t *testing.T) recordtest.Watched { return overRedis(t, miniredis.RunT(t).Addr()) },
		"redis":     func(t *testing.T) recordtest.Watched { return overRedis(t, redistest.Start(t).Addr) },
		"postgres":  func(t *testing.T) recordtest.Watched { return overPostgres(pgtest.New(t).Store(t)) },
	} {
		t.Run(name, func(t *testing.T) { overBothVersions(t, open(t), test) })
	}
}

func overPostgres(s *pgstore.Store) recordtest.Watched {
	return recordtest.Silent{Records: s, Transactor: s}
}

func overBothVersions(t *testing.T, s recordtest.Watched, test func(*idemBed)) {
	t.Run("HTTP1", func(t *testing.T) { test(&idemBed{T: t, store: s}) })
	t.Run("HTTP2", func(t *testing.T) { test(&idemBed{T: t, store: s, http2: true}) })
}

type idemSetup struct {
	runner idempotency.Config
	config middleware.IdempotencyConfig
	outer  func(http.Handler) http.Handler
}

// An idemAPI is a server with one handler behind the wrapper, and records of its own.
type idemAPI struct {
	*idemBed
	server *httptest.Server
	client *http.Client
	runner *idempotency.Runner
	faulty *recordtest.Faulty
	runs   atomic.Int64
}

func idemAccount(r *http.Request) (string, error) { return r.Header.Get("Account"), nil }

func (b *idemBed) serve(s idemSetup, handler http.HandlerFunc) *idemAPI {
	b.apis++
	a := &idemAPI{idemBed: b, faulty: &recordtest.Faulty{Watched: b.store}}
	quiet := slog.New(slog.DiscardHandler)
	s.runner.Name, s.runner.Store, s.runner.Timeout, s.runner.Logger = fmt.Sprint(b.Name(), b.apis), a.faulty, time.Minute, quiet
	s.runner.RecordsMayBeLost = true // a test's Redis has no append-only file
	if s.runner.MaxWait == 0 {
		s.runner.MaxWait = time.Minute
	}
	if s.config.Scope == nil {
		s.config.Scope = idemAccount
	}
	s.config.Logger = quiet
	var err error
	if a.runner, err = idempotency.New(s.runner); err != nil {
		b.Fatal(err)
	}
	h := middleware.Idempotency(a.runner, s.config)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		a.runs.Add(1)
		handler(w, r)
	}))
	if s.outer != nil {
		h = s.outer(h)
	}
	var protocols http.Protocols
	protocols.SetHTTP1(!b.http2)
	protocols.SetUnencryptedHTTP2(b.http2)
	a.server = httptest.NewUnstartedServer(h)
	a.server.Config.Protocols, a.server.Config.ErrorLog = &protocols, log.New(io.Discard, "", 0)
	a.server.Start()
	// On a reused connection, net/http would send a keyed request again by itself.
	a.client = &http.Client{Transport: &http.Transport{
		Protocols: &protocols, DisableCompression: true, DisableKeepAlives: !b.http2, ExpectContinueTimeout: time.Minute,
	}}
	b.Cleanup(func() {
		a.client.CloseIdleConnections()
		a.server.Close()
		a.faulty.Set(nil)
		if err := a.runner.Shutdown(context.Background()); err != nil {
			b.Error(err)
		}
	})
	return a
}

// request returns alice's request with the key "k". Each "Name: value" replaces
// that header, and "Name:" removes it.
func (a *idemAPI) request(line, body string, fields ...string) *http.Request {
	method, target, _ := strings.Cut(line, " ")
	r, err := http.NewRequestWithContext(a.Context(), method, a.server.URL+target, strings.NewReader(body))
	if err != nil {
		a.Fatal(err)
	}
	r.Header = http.Header{"Account": {"alice"}, "Idempotency-Key": {"k"}}
	for _, field := range fields {
		name, value, _ := strings.Cut(field, ":")
		if r.Header.Set(name, strings.TrimSpace(value)); value == "" {
			r.Header.Del(name)
		}
	}
	return r
}

type idemReply struct {
	*http.Response
	body string
	err  error
}

func (a *idemAPI) send(r *http.Request) idemReply {
	response, err := a.client.Do(r)
	if err != nil {
		return idemReply{Response: &http.Response{}, err: err}
	}
	defer response.Body.Close()
	if (response.ProtoMajor == 2) != a.http2 {
		a.Errorf("the response came over %s", response.Proto)
	}
	body, err := io.ReadAll(response.Body)
	return idemReply{response, string(body), err}
}

func (a *idemAPI) post(fields ...string) idemReply {
	return a.send(a.request("POST /pay", "{}", fields...))
}

func (a *idemAPI) sendLater(r *http.Request) <-chan idemReply {
	done := make(chan idemReply, 1)
	go func() { done <- a.send(r) }()
	return done
}

// String gives the status, then "replayed" if so, then the body or a refusal's code.
func (r idemReply) String() string {
	if r.err != nil {
		return "broken"
	}
	text := r.body
	if r.Header.Get("Content-Type") == "application/problem+json" {
		var problem struct{ Code string }
		if err := json.Unmarshal([]byte(r.body), &problem); err == nil {
			text = problem.Code
		}
	}
	if r.Header.Get("Idempotent-Replayed") == "true" {
		text = "replayed " + text
	}
	return strings.TrimSpace(fmt.Sprint(r.StatusCode, " ", text))
}

// want checks a reply's String, and each "Name: value|value" of its header.
func (a *idemAPI) want(got idemReply, want string, fields ...string) idemReply {
	a.Helper()
	if got.String() != want {
		a.Errorf("got %.200q (error %v), want %.200q", got.String(), got.err, want)
	}
	for _, field := range fields {
		name, value, _ := strings.Cut(field, ":")
		if lines := strings.Join(got.Header.Values(name), "|"); lines != strings.TrimSpace(value) {
			a.Errorf("%.40s has %s: %q, want %q", want, name, lines, strings.TrimSpace(value))
		}
	}
	return got
}

func (a *idemAPI) wantRuns(n int64) {
	a.Helper()
	if got := a.runs.Load(); got != n {
		a.Errorf("the handler ran %d times, want %d", got, n)
	}
}

func (a *idemAPI) await(what string, done func() bool) {
	a.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			a.Fatalf("waited a minute for %s", what)
		}
	}
}

// idemAttempt answers 201 with the number of its attempt, or 0 if it has none.
func idemAttempt(w http.ResponseWriter, r *http.Request) {
	attempt, _ := idempotency.AttemptFrom(r.Context())
	w.WriteHeader(http.StatusCreated)
	fmt.Fprint(w, attempt.Number)
}

// idemFirst serves the first attempt with first, and later ones with idemAttempt.
func idemFirst(first http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if attempt, _ := idempotency.AttemptFrom(r.Context()); attempt.Number == 1 {
			first(w, r)
		} else {
			idemAttempt(w, r)
		}
	}
}

func idemEcho(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		w.WriteHeader(http.StatusBadRequest)
	}
	_, _ = w.Write(body)
}

func idemOuter(before func(http.ResponseWriter, *http.Request)) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			before(w, r)
			next.ServeHTTP(w, r)
		})
	}
}
