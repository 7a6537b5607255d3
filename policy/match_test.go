package policy_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"
	chimw "github.com/go-chi/chi/v5/middleware"

	"github.com/weir/weir/policy"
)

// roomyRules gives each route a limit that no test reaches.
func roomyRules(routes ...string) string {
	var lines []string
	for _, route := range routes {
		lines = append(lines, fmt.Sprintf("%q: {limits: 1000000/s}", route))
	}
	return rules(lines...)
}

func TestRulesOfARequest(t *testing.T) {
	g := newRig(t, roomyRules("/", "POST /login", "GET /users/{id}", "GET /users/me", "/static/", "/docs/{$}",
		"/orders", "/orders/", "/café", "HEAD /users/probe", "Admin.Example.com/"))
	for line, want := range map[string][]string{
		"/":                                   {"/"},
		"POST /login":                         {"POST /login"},
		"POST /login?next=/a//b":              {"POST /login"},
		"GET /login":                          {"/"},
		"/users/7":                            {"GET /users/{id}"},
		"/users/a%40b.example":                {"GET /users/{id}"},
		"/users/me":                           {"GET /users/me"},
		"HEAD /users/me":                      {"GET /users/me"},
		"HEAD /users/probe":                   {"HEAD /users/probe"},
		"/static/":                            {"/static/"},
		"/static/.well-known/":                {"/static/"},
		"/docs/":                              {"/docs/{$}"},
		"/docs/a":                             {"/"},
		"/orders":                             {"/orders"},
		"/caf%C3%A9":                          {"/café"},
		"OPTIONS *":                           {"/"},
		"CONNECT example.com:443":             {"/"},
		"/static" + strings.Repeat("/a", 999): {"/static/"},

		"POST /login/":                            {"/", "POST /login"},
		"POST //login":                            {"/", "POST /login"},
		"POST /%6cogin":                           {"/", "POST /login"},
		"POST /static/../login":                   {"/static/", "POST /login"},
		"POST /static/%2e%2e/login":               {"/static/", "POST /login"},
		"POST /static/..%2Flogin":                 {"/static/", "POST /login"},
		"POST /login" + strings.Repeat("/", 999):  {"/", "POST /login"},
		"/users/a%2Fb":                            {"/", "GET /users/{id}"},
		"/users/%6de":                             {"GET /users/me", "GET /users/{id}"},
		"/static":                                 {"/", "/static/"},
		"/orders/":                                {"/orders", "/orders/"},
		"POST http://admin.example.com/login":     {"Admin.Example.com/", "POST /login"},
		"POST http://ADMIN.example.com.:80/login": {"Admin.Example.com/", "POST /login"},
	} {
		g.send(line)
		if got := g.charged(); !slices.Equal(got, want) {
			t.Errorf("%.60s: got %q, want %q", line, got, want)
		}
	}
}

// The application of the tests below: each handler's rule, and its pattern under chi.
var application = []struct{ rule, chi string }{
	{"/", "/*"},
	{"POST /login", "/login"},
	{"GET /users/me", "/users/me"},
	{"GET /users/{id}", "/users/{id}"},
	{"GET /users/{id}/posts", "/users/{id}/posts"},
	{"/files/", "/files/*"},
	{"GET /admin/{$}", "/admin/"},
	{"POST /admin/keys", "/admin/keys"},
	{"GET /admin/keys/{id}", "/admin/keys/{id}"},
}

type wrapper = func(http.Handler) http.Handler

func answerRule(rule string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Rule", rule) }
}

func serveMuxApplication() *http.ServeMux {
	mux := http.NewServeMux()
	for _, h := range application {
		mux.Handle(h.rule, answerRule(h.rule))
	}
	return mux
}

// chiApplication mounts /admin as a sub-router.
func chiApplication(root, sub []wrapper) http.Handler {
	r, admin := chi.NewRouter(), chi.NewRouter()
	r.Use(root...)
	admin.Use(sub...)
	r.Mount("/admin", admin)
	for _, h := range application {
		on, pattern := r, h.chi
		if rest, ok := strings.CutPrefix(pattern, "/admin"); ok {
			on, pattern = admin, rest
		}
		if method, _, ok := strings.Cut(h.rule, " "); ok {
			on.Method(method, pattern, answerRule(h.rule))
		} else {
			on.Handle(pattern, answerRule(h.rule))
		}
	}
	return r
}

// misspell returns some path of the application, changed in up to three ways.
func misspell(rng *rand.Rand) string {
	pick := func(list ...string) string { return list[rng.IntN(len(list))] }
	p := pick("/login", "/users/me", "/users/7", "/users/7/posts", "/files/a", "/admin", "/admin/keys", "/admin/keys/7", "/other")
	for range rng.IntN(4) {
		at := rng.IntN(len(p))
		slash := strings.LastIndex(p[:at+1], "/")
		switch rng.IntN(4) {
		case 0:
			p += pick("/", "//", "/.", "/x/..", "%2F", ".json", `"`)
		case 1:
			p = p[:slash] + pick("/", "/.", "/..", "/x/..", "/files/..", "/%2e", "/files/%2E%2E", "/files/a%2Fb/../..") + p[slash:]
		case 2:
			if at > 0 && !strings.Contains(p[max(at-2, 0):at+1], "%") {
				p = fmt.Sprintf("%s%%%02X%s", p[:at], p[at], p[at+1:])
			}
		case 3:
			p = strings.Replace(p, "/7", pick("/", "/..", "/.", "/a%2Fb", "/%2F", "/%2e%2e", "/%252F"), 1)
		}
	}
	return p
}

func TestNoSpellingEscapesItsHandlersRule(t *testing.T) {
	var routes []string
	for _, h := range application {
		routes = append(routes, h.rule)
	}
	g := newRig(t, roomyRules(append(routes, "internal.example/")...))
	mounted := chi.NewRouter()
	mounted.Use(g.Wrap)
	mounted.Mount("/", serveMuxApplication())
	for name, router := range map[string]http.Handler{
		"ServeMux":                  g.Wrap(serveMuxApplication()),
		"ServeMux under chi":        mounted,
		"StripSlashes, ServeMux":    g.Wrap(chimw.StripSlashes(serveMuxApplication())),
		"around chi":                g.Wrap(chiApplication([]wrapper{chimw.GetHead}, nil)),
		"chi":                       chiApplication([]wrapper{g.Wrap}, nil),
		"CleanPath after":           chiApplication([]wrapper{g.Wrap, chimw.CleanPath, chimw.GetHead}, nil),
		"CleanPath before":          chiApplication([]wrapper{chimw.CleanPath, chimw.GetHead, g.Wrap}, nil),
		"StripSlashes after":        chiApplication([]wrapper{g.Wrap, chimw.StripSlashes}, []wrapper{chimw.StripSlashes}),
		"StripSlashes before":       chiApplication([]wrapper{chimw.StripSlashes, g.Wrap}, nil),
		"StripSlashes, CleanPath":   chiApplication([]wrapper{g.Wrap, chimw.StripSlashes, chimw.CleanPath}, nil),
		"URLFormat before":          chiApplication([]wrapper{chimw.URLFormat, g.Wrap}, nil),
		"sub-router":                chiApplication([]wrapper{chimw.CleanPath}, []wrapper{g.Wrap, chimw.StripSlashes}),
		"sub-router with URLFormat": chiApplication([]wrapper{chimw.URLFormat}, []wrapper{g.Wrap}),
	} {
		t.Run(name, func(t *testing.T) {
			rng, reached := rand.New(rand.NewPCG(1, 2)), 0
			for range 800 {
				host := []string{"", "http://internal.example"}[rng.IntN(2)]
				line := []string{"GET", "POST", "HEAD"}[rng.IntN(3)] + " " + host + misspell(rng)
				w := httptest.NewRecorder()
				router.ServeHTTP(w, request(line))
				rule, charged := w.Header().Get("Rule"), g.charged()
				// A request that only the catch-all serves may get a narrower rule instead.
				if rule == "" || rule == "/" || strings.HasPrefix(name, "sub-router") && !strings.Contains(rule, "/admin") {
					continue
				}
				if reached++; !slices.Contains(charged, rule) {
					t.Errorf("%s reached the handler of %q, and was charged to %q", line, rule, charged)
				}
			}
			if reached < 15 {
				t.Errorf("only %d requests reached a handler", reached)
			}
		})
	}
}

func TestPlainPathsAndConflictsAgreeWithServeMux(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	pick := func(list ...string) string { return list[rng.IntN(len(list))] }
	file, conflicts := save(t, "", ""), 0
	for range 300 {
		var routes []string
		for range 3 {
			routes = append(routes, pick("", "GET ", "HEAD ", "POST ")+pick("/a", "/b", "/{x}")+pick("", "/a", "/{y}")+pick("", "/", "/{$}", "/{z...}"))
		}
		mux, refused := http.NewServeMux(), false
		for _, route := range routes {
			func() {
				defer func() { refused = recover() != nil || refused }()
				mux.Handle(route, answerRule(route))
			}()
		}
		if _, err := policy.Load(save(t, file, roomyRules(routes...)), policy.Config{}); (err != nil) != refused {
			t.Fatalf("%q: got the error %v, but ServeMux refuses them: %t", routes, err, refused)
		} else if refused {
			conflicts++
			continue
		}
		g := newRigAt(t, file)
		for range 8 {
			line := pick("GET ", "HEAD ", "POST ") + pick("/a", "/b") + pick("", "/a", "/b", "/a/b") + pick("", "/")
			w := httptest.NewRecorder()
			g.Wrap(mux).ServeHTTP(w, request(line))
			if rule, charged := w.Header().Get("Rule"), g.charged(); rule != "" && !slices.Contains(charged, rule) {
				t.Errorf("%q: %s reached %q, and was charged to %q", routes, line, rule, charged)
			}
		}
	}
	if conflicts < 20 || conflicts > 280 {
		t.Errorf("%d of 300 sets conflict, so one side is hardly tested", conflicts)
	}
}

func TestMethodThatChiWasToldToRouteByIsMatched(t *testing.T) {
	g := newRig(t, roomyRules("POST /login"))
	override := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			chi.RouteContext(r.Context()).RouteMethod = http.MethodPost
			next.ServeHTTP(w, r)
		})
	}
	g.handler = chiApplication([]wrapper{override, g.Wrap}, nil)
	g.wantLimit("1000000", "GET /login")
}

func TestExtensionThatURLFormatCutIsIgnoredInASubRouter(t *testing.T) {
	g := newRig(t, roomyRules("POST /admin/keys"))
	g.handler = chiApplication([]wrapper{chimw.URLFormat}, []wrapper{g.Wrap})
	g.wantLimit("1000000", "POST /admin/keys.json")
	g.handler = chiApplication(nil, []wrapper{g.Wrap})
	g.wantLimit("", "POST /admin/keys.json")
}
