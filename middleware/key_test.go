package middleware_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"
	chimw "github.com/go-chi/chi/v5/middleware"

	"github.com/weir/weir/middleware"
)

// requestFrom returns a GET from remote, with header lines given as name, value.
func requestFrom(remote string, lines ...string) *http.Request {
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.RemoteAddr = remote
	for i := 0; i < len(lines); i += 2 {
		r.Header.Add(lines[i], lines[i+1])
	}
	return r
}

func mustKey(t *testing.T, key middleware.KeyFunc, r *http.Request) string {
	t.Helper()
	k, err := key(r)
	if err != nil || k == "" {
		t.Fatalf("key of a request from %q with %v = %q, %v", r.RemoteAddr, r.Header, k, err)
	}
	return k
}

func wantKeyError(t *testing.T, err error, code string, names ...string) {
	t.Helper()
	e, ok := errors.AsType[*middleware.Error](err)
	if !ok || e.Status != http.StatusBadRequest || e.Code != code {
		t.Fatalf("error = %v, want 400 %s", err, code)
	}
	for _, name := range names {
		if !strings.Contains(e.Message, name) {
			t.Errorf("message %q does not name %q", e.Message, name)
		}
	}
}

func wantSetupPanic(t *testing.T, names string, construct func()) {
	t.Helper()
	defer func() {
		t.Helper()
		if got := fmt.Sprint(recover()); !strings.Contains(got, names) {
			t.Errorf("panic = %q, want one that names %q", got, names)
		}
	}()
	construct()
}

func TestByHeader(t *testing.T) {
	key := middleware.ByHeader("x-API-key")
	if got := mustKey(t, key, requestFrom("", "X-Api-Key", " k1\t", "X-Api-Key", "k1")); got != "k1" {
		t.Errorf("key = %q, want k1", got)
	}
	_, err := key(requestFrom(""))
	wantKeyError(t, err, "missing_key", "x-API-key")
	_, err = key(requestFrom("", "X-Api-Key", " "))
	wantKeyError(t, err, "missing_key", "x-API-key")
	_, err = key(requestFrom("", "X-Api-Key", "k1", "X-Api-Key", "k2"))
	wantKeyError(t, err, "ambiguous_key", "x-API-key")
	if got := mustKey(t, middleware.ByHeader("host"), httptest.NewRequest(http.MethodGet, "http://A.example/", nil)); got != "a.example" {
		t.Errorf("key by Host = %q, want a.example", got)
	}
}

func TestFirstOfKeepsAnAPIKeyApartFromTheAddressItResembles(t *testing.T) {
	key := middleware.FirstOf(middleware.ByHeader("X-Key"), middleware.ByIP(middleware.IPConfig{}))
	byAddress := mustKey(t, key, requestFrom("203.0.113.7:1"))
	for _, lookalike := range []string{"203.0.113.7", byAddress} {
		if got := mustKey(t, key, requestFrom("198.51.100.1:1", "X-Key", lookalike)); got == byAddress {
			t.Errorf("the API key %q shares the key %q with an address", lookalike, got)
		}
	}
	if a, b := mustKey(t, key, requestFrom("203.0.113.7:1", "X-Key", "k")), mustKey(t, key, requestFrom("203.0.113.8:1", "X-Key", "k")); a != b {
		t.Errorf("one API key from two addresses has the keys %q and %q", a, b)
	}
}

func TestFirstOfMovesOnOnlyFromAnAbsentKey(t *testing.T) {
	empty := func(*http.Request) (string, error) { return "", nil }
	if got := mustKey(t, middleware.FirstOf(empty, middleware.Global()), requestFrom("")); got != "1:global" {
		t.Errorf("key = %q, want 1:global", got)
	}
	broken := errors.New("the session store is down")
	failing := func(*http.Request) (string, error) { return "", broken }
	if _, err := middleware.FirstOf(failing, middleware.Global())(requestFrom("")); !errors.Is(err, broken) {
		t.Errorf("error = %v, want %v", err, broken)
	}
	_, err := middleware.FirstOf(middleware.ByHeader("X-A"), middleware.ByHeader("X-B"))(requestFrom(""))
	wantKeyError(t, err, "missing_key", "X-A", "X-B")
}

func TestJoinIsUnambiguousAndNeedsEveryPart(t *testing.T) {
	key := middleware.Join(middleware.ByHeader("X-A"), middleware.ByHeader("X-B"))
	seen := map[string][2]string{}
	parts := []string{"a", "b", "ab", "a:", ":b", "1:a", "a1:b", "b1:b", "1", ":"}
	for _, a := range parts {
		for _, b := range parts {
			k := mustKey(t, key, requestFrom("", "X-A", a, "X-B", b))
			if other, ok := seen[k]; ok {
				t.Errorf("%q and %q share the key %q", other, [2]string{a, b}, k)
			}
			seen[k] = [2]string{a, b}
		}
	}
	_, err := key(requestFrom("", "X-A", "a"))
	wantKeyError(t, err, "missing_key", "X-B")
}

func TestKeyFunctionsPanicAtConstructionOnAMistake(t *testing.T) {
	wantSetupPanic(t, "ByHeader", func() { middleware.ByHeader("") })
	wantSetupPanic(t, "colon", func() { middleware.ByHeader("X-Key:") })
	wantSetupPanic(t, "FirstOf", func() { middleware.FirstOf() })
	wantSetupPanic(t, "Join", func() { middleware.Join(middleware.Global(), nil) })
	wantSetupPanic(t, "ByRouteIn", func() { middleware.ByRouteIn(nil) })
	wantSetupPanic(t, "IPv6Bits", func() { middleware.ByIP(middleware.IPConfig{IPv6Bits: 129}) })
	wantSetupPanic(t, "IPConfig.Header", func() { middleware.ByIP(middleware.IPConfig{Header: "A, B"}) })
	wantSetupPanic(t, "TrustedProxies[0]", func() { middleware.ByIP(middleware.IPConfig{TrustedProxies: []netip.Prefix{{}}}) })
}

// showKey adds the key that it sees to the response's Key header.
func showKey(key middleware.KeyFunc) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			k, err := key(r)
			if err != nil {
				k = err.Error()
			}
			w.Header().Add("Key", k)
			next.ServeHTTP(w, r)
		})
	}
}

func wantRouteKeys(t *testing.T, h http.Handler, cases map[string]string) {
	t.Helper()
	for request, want := range cases {
		method, target, _ := strings.Cut(request, " ")
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest(method, target, nil))
		if got := strings.Join(w.Header().Values("Key"), " "); got != want {
			t.Errorf("keys of %s = %q, want %q", request, got, want)
		}
	}
}

func TestByRouteGivesOnePatternAtEveryDepthOfChi(t *testing.T) {
	show, ok := showKey(middleware.ByRoute()), func(http.ResponseWriter, *http.Request) {}
	r := chi.NewRouter()
	r.Use(show, chimw.GetHead, chimw.StripSlashes)
	r.Get("/", ok)
	r.Route("/v1", func(r chi.Router) {
		r.Use(show)
		r.With(show).Get("/", ok)
		r.With(show).Get("/u/{id}", ok)
		r.With(show).Get("/f/*", ok)
	})
	thrice := func(s string) string { return s + " " + s + " " + s }
	wantRouteKeys(t, r, map[string]string{
		"GET /":           "/",
		"GET /v1":         thrice("/v1"),
		"GET /v1/":        thrice("/v1"),
		"GET /v1/u/1":     thrice("/v1/u/{id}"),
		"GET /v1/u/2/":    thrice("/v1/u/{id}"),
		"HEAD /v1/u/1":    thrice("/v1/u/{id}"),
		"GET /v1/u/a%2Fb": thrice("/v1/u/{id}"),
		"GET /v1/f/a/b":   thrice("/v1/f/*"),
		"GET /nothing":    "unmatched",
		"BREW /v1/u/1":    "unmatched",
	})
}

func TestByRouteUnderServeMux(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("GET /u/{id}", showKey(middleware.ByRoute())(http.NotFoundHandler()))
	mux.Handle("/d/{id}/", http.NotFoundHandler())
	wantRouteKeys(t, showKey(middleware.ByRouteIn(mux))(mux), map[string]string{
		"GET /u/1":     "/u/{id} /u/{id}",
		"HEAD /u/2":    "/u/{id} /u/{id}",
		"GET /u/a%2Fb": "/u/{id} /u/{id}",
		"GET /d/7":     "/d/{id}/",
		"CONNECT /d/7": "unmatched",
		"GET /nothing": "unmatched",
	})

	outer := chi.NewRouter()
	outer.Mount("/", mux)
	wantRouteKeys(t, outer, map[string]string{"GET /u/1": "/u/{id}"})

	if _, err := middleware.ByRoute()(requestFrom("")); err == nil || !strings.Contains(err.Error(), "ByRouteIn") {
		t.Errorf("error outside any router = %v, want one that names ByRouteIn", err)
	}
}
