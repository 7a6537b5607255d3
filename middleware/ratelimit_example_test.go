package middleware_test

import (
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"os"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

// printLimited sends r, and prints the status and what is left.
func printLimited(h http.Handler, r *http.Request) {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	fmt.Println(w.Code, w.Header().Values("X-RateLimit-Remaining"))
}

func ExampleLimitByIP() {
	r := chi.NewRouter()
	r.Use(middleware.LimitByIP(ratelimit.PerHour(2)))
	r.Get("/", func(http.ResponseWriter, *http.Request) {})

	for range 3 {
		printLimited(r, httptest.NewRequest(http.MethodGet, "/", nil))
	}
	// Output:
	// 200 [1]
	// 200 [0]
	// 429 [0]
}

func ExampleRateLimit() {
	r := chi.NewRouter()
	limiter, err := ratelimit.New(ratelimit.Config{
		Limits: []ratelimit.Limit{ratelimit.PerSecond(10), ratelimit.PerDay(10_000)},
	})
	if err != nil {
		log.Fatal(err)
	}
	r.Use(middleware.RateLimit(limiter, middleware.RateLimitConfig{
		Key:  middleware.ByHeader("X-API-Key"),
		Skip: middleware.IsPreflight,
	}))
	r.Get("/", func(http.ResponseWriter, *http.Request) {})

	req := httptest.NewRequest(http.MethodGet, "/", nil)
	printLimited(r, req)
	req.Header.Set("X-API-Key", "k1")
	printLimited(r, req)
	// Output:
	// 400 []
	// 200 [9]
}

func ExampleRateLimit_logRefusals() {
	limiter, err := ratelimit.New(ratelimit.Config{Name: "api", Limits: []ratelimit.Limit{{Name: "suspended", Period: time.Hour}}})
	if err != nil {
		log.Fatal(err)
	}
	logger := slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key != "msg" && a.Key != "key" && a.Key != "limit" {
			return slog.Attr{}
		}
		return a
	}}))
	limit := middleware.RateLimit(limiter, middleware.RateLimitConfig{
		Key:          middleware.ByHeader("X-API-Key"),
		RefusalHooks: []ratelimit.RefusalHook{ratelimit.LogRefusals(logger)},
	})

	req := httptest.NewRequest(http.MethodGet, "/", nil)
	req.Header.Set("X-API-Key", "sk_live_0123456789")
	printLimited(limit(http.NotFoundHandler()), req)
	// Output:
	// msg="ratelimit: refused" key=sk…89 limit=suspended
	// 429 [0]
}

func ExampleByIP() {
	key := middleware.ByIP(middleware.IPConfig{
		TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
	})

	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.RemoteAddr = "10.0.0.1:51000"
	r.Header.Set("X-Forwarded-For", "198.51.100.1, 203.0.113.7") // the client made up the first
	fmt.Println(key(r))
	// Output: 203.0.113.7 <nil>
}

func ExampleJoin() {
	client := middleware.FirstOf(middleware.ByHeader("X-API-Key"), middleware.ByIP(middleware.IPConfig{}))
	key := middleware.Join(client, middleware.ByRoute())

	mux := http.NewServeMux()
	mux.HandleFunc("GET /users/{id}", func(_ http.ResponseWriter, r *http.Request) { fmt.Println(key(r)) })
	mux.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/users/7", nil))
	// Output: 11:1:192.0.2.111:/users/{id} <nil>
}

func ExampleReportCost() {
	limiter, err := ratelimit.New(ratelimit.Config{Limits: []ratelimit.Limit{
		{Name: "requests", Count: 60, Period: time.Minute, PerRequest: true},
		{Name: "tokens", Count: 5000, Period: 24 * time.Hour},
	}})
	if err != nil {
		log.Fatal(err)
	}
	limit := middleware.RateLimit(limiter, middleware.RateLimitConfig{
		Cost:               func(*http.Request) (int64, error) { return 1000, nil }, // an estimate
		HandlerReportsCost: true,
		ErrorWriter:        middleware.WriteOpenAIError,
	})
	complete := limit(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		middleware.ReportCost(r.Context(), 4990) // what the model used
	}))

	for range 2 {
		printLimited(complete, httptest.NewRequest(http.MethodPost, "/", nil))
	}
	// Output:
	// 200 [59]
	// 429 [10]
}

func ExampleRateLimit_reverseProxy() {
	server := httptest.NewServer(middleware.LimitByIP(ratelimit.PerHour(9000))(http.NotFoundHandler()))
	defer server.Close()
	upstream, _ := url.Parse(server.URL)

	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(upstream) },
		ModifyResponse: func(resp *http.Response) error {
			headers.DeleteRateLimit(resp.Header)
			return nil
		},
	}

	printLimited(middleware.LimitByIP(ratelimit.PerHour(10))(proxy), httptest.NewRequest(http.MethodGet, "/", nil))
	// Output: 404 [9]
}

func ExampleConcurrency() {
	r := chi.NewRouter()
	exports, err := ratelimit.NewCap(ratelimit.CapConfig{Name: "exports", Max: 1})
	if err != nil {
		log.Fatal(err)
	}
	r.Use(middleware.Concurrency(exports, middleware.ConcurrencyConfig{Key: middleware.ByHeader("X-API-Key")}))

	req := httptest.NewRequest(http.MethodGet, "/export", nil)
	req.Header.Set("X-API-Key", "k1")
	r.Get("/export", func(http.ResponseWriter, *http.Request) { printLimited(r, req) }) // a second, while the first runs
	printLimited(r, req)
	// Output:
	// 429 []
	// 200 []
}
