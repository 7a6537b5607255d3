package weir_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

// An API for many tenants. Each is limited by its plan, and the login route
// counts only wrong passwords.
func Example_tenants() {
	// The clock stands still, so that the waits below are exact.
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	st := memstore.New(memstore.Config{Now: func() time.Time { return now }})

	planOf := map[string]string{"acme": "free", "globex": "pro"}
	mux := http.NewServeMux()
	mux.Handle("GET /reports", tenantReports(st, planOf))
	mux.Handle("POST /login", tenantLogin(st))

	show := func(label string, r *http.Request) {
		w := httptest.NewRecorder()
		mux.ServeHTTP(w, r)
		if wait := w.Header().Get("Retry-After"); wait != "" {
			fmt.Printf("%s: %d, retry in %s s\n", label, w.Code, wait)
			return
		}
		fmt.Printf("%s: %d\n", label, w.Code)
	}
	report := func(tenant string) {
		r := httptest.NewRequest(http.MethodGet, "/reports", nil)
		r.Header.Set("X-API-Key", tenant+"-key")
		show(tenant, r)
	}
	login := func(password string) {
		r := httptest.NewRequest(http.MethodPost, "/login", strings.NewReader("email=ann@example.com&password="+password))
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		show(password+" password", r)
	}

	for _, tenant := range []string{"acme", "acme", "acme", "globex", "stranger"} {
		report(tenant)
	}
	planOf["acme"] = "pro" // an upgrade applies at once
	report("acme")

	for _, password := range []string{"right", "right", "wrong", "wrong", "right"} {
		login(password)
	}
	// Output:
	// acme: 200
	// acme: 200
	// acme: 429, retry in 30 s
	// globex: 200
	// stranger: 401
	// acme: 200
	// right password: 204
	// right password: 204
	// wrong password: 401
	// wrong password: 401
	// right password: 429, retry in 900 s
}

// tenantReports limits each tenant by its plan.
func tenantReports(st store.Limiter, planOf map[string]string) http.Handler {
	tenantOf := map[string]string{"acme-key": "acme", "globex-key": "globex"}
	byTenant := func(r *http.Request) (string, error) {
		tenant, ok := tenantOf[r.Header.Get("X-API-Key")]
		if !ok {
			return "", &middleware.Error{Status: http.StatusUnauthorized, Code: "unknown_api_key", Message: "Send a valid X-API-Key."}
		}
		return tenant, nil
	}

	plans := map[string][]ratelimit.Limit{
		"free": {ratelimit.PerMinute(2)},
		"pro":  {ratelimit.PerSecond(50), ratelimit.PerDay(100_000)},
	}
	limiter, err := ratelimit.New(ratelimit.Config{Name: "api", Store: st,
		LimitsFor: func(_ context.Context, tenant string) ([]ratelimit.Limit, error) {
			return plans[planOf[tenant]], nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	limit := middleware.RateLimit(limiter, middleware.RateLimitConfig{Key: byTenant})
	return limit(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "[]")
	}))
}

// tenantLogin allows an account two wrong passwords in 15 minutes. The account
// is in the body, so the handler asks the limiter itself.
func tenantLogin(st store.Limiter) http.Handler {
	guesses, err := ratelimit.New(ratelimit.Config{Name: "login", Store: st,
		Limits: []ratelimit.Limit{{Count: 2, Period: 15 * time.Minute, Algorithm: ratelimit.SlidingLog}},
	})
	if err != nil {
		log.Fatal(err)
	}
	answer := middleware.NewDecisionWriter(guesses, middleware.RateLimitConfig{})

	limitIP := middleware.LimitByIP(ratelimit.PerMinute(20))
	return limitIP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		d, err := guesses.Allow(r.Context(), strings.ToLower(strings.TrimSpace(r.PostFormValue("email"))))
		if !answer(w, r, d, err) {
			return
		}
		if r.PostFormValue("password") != "right" {
			http.Error(w, "Wrong email or password.", http.StatusUnauthorized)
			return
		}
		_ = guesses.Settle(r.Context(), &d, 0) // if the refund fails, one attempt stays counted
		w.WriteHeader(http.StatusNoContent)
	}))
}
