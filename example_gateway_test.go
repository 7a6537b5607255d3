package weir_test

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/retryclient"
)

// A gateway to language models. It charges each tenant for the tokens that it
// used, and turns to a second provider when the first one's quota is spent.
func Example_gateway() {
	primary := gatewayProvider("primary", 0) // its first answer spends its quota
	defer primary.Close()
	backup := gatewayProvider("backup", 1_000_000)
	defer backup.Close()

	bearer := func(key string) func(out, in *http.Request) error {
		return func(out, _ *http.Request) error {
			out.Header.Set("Authorization", "Bearer "+key)
			return nil
		}
	}
	client, err := retryclient.New(retryclient.Config{
		Pace: true,
		Targets: []retryclient.Target{
			{Name: "primary", URL: primary.URL + "/v1", Rewrite: bearer("key-1"), Fallbacks: []string{"backup"}},
			{Name: "backup", URL: backup.URL + "/api", Rewrite: bearer("key-2")},
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	tokens, err := ratelimit.New(ratelimit.Config{Limits: []ratelimit.Limit{ratelimit.PerDay(1500)}})
	if err != nil {
		log.Fatal(err)
	}
	limit := middleware.RateLimit(tokens, middleware.RateLimitConfig{
		Key:                middleware.ByHeader("X-Tenant"), // stands for the tenant that authentication found
		Cost:               func(*http.Request) (int64, error) { return gatewayEstimate, nil },
		HandlerReportsCost: true,
		ErrorWriter:        middleware.WriteOpenAIError,
	})
	gateway := limit(gatewayForward(client, primary.URL+"/v1/chat"))

	// The estimate fits once in 1,500 tokens. Settling at 400 makes room for a second call.
	for range 3 {
		r := httptest.NewRequest(http.MethodPost, "/chat", strings.NewReader("Hello"))
		r.Header.Set("X-Tenant", "acme")
		w := httptest.NewRecorder()
		gateway.ServeHTTP(w, r)
		fmt.Println("gateway:", w.Code)
	}
	// Output:
	// primary: /v1/chat with Bearer key-1
	// gateway: 200
	// backup: /api/chat with Bearer key-2
	// gateway: 200
	// gateway: 429
}

// gatewayEstimate is what a call is charged until its true cost is known.
const gatewayEstimate = 1000

// gatewayForward sends each prompt to url, and reports the tokens that it used.
func gatewayForward(client *http.Client, url string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Without Safe, a POST that a provider answered with 500 would go no further.
		ctx := retryclient.WithOptions(r.Context(), retryclient.Options{Safety: retryclient.Safe, Cost: gatewayEstimate})
		out, err := http.NewRequestWithContext(ctx, http.MethodPost, url, r.Body)
		if err != nil {
			log.Fatal(err)
		}
		resp, err := client.Do(out)
		if err != nil {
			middleware.ReportCost(ctx, 0)
			middleware.WriteOpenAIError(w, r, &middleware.Error{Status: http.StatusBadGateway, Code: "no_provider", Message: "No provider answered."})
			return
		}
		defer resp.Body.Close()
		if used, err := strconv.ParseInt(resp.Header.Get("X-Tokens-Used"), 10, 64); err == nil {
			middleware.ReportCost(ctx, used)
		}
		w.WriteHeader(resp.StatusCode)
		_, _ = io.Copy(w, resp.Body)
	})
}

// gatewayProvider stands for a model's API, with left as its tokens for the next hour.
func gatewayProvider(name string, left int) *httptest.Server {
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Printf("%s: %s with %s\n", name, r.URL.Path, r.Header.Get("Authorization"))
		w.Header().Set("X-RateLimit-Remaining-Tokens", strconv.Itoa(left))
		w.Header().Set("X-RateLimit-Reset-Tokens", time.Hour.String())
		w.Header().Set("X-Tokens-Used", "400")
		fmt.Fprintln(w, "Hello to you.")
	}))
}
