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

// A paid API. An organisation buys calls by the month, each of its users has a rate
// of their own, and wrong passwords lock an account.
func Example_tenants() {
	// The example sets the clock, so that the waits below are exact.
	now := time.Date(2030, time.January, 20, 0, 0, 0, 0, time.UTC)
	st := memstore.New(memstore.Config{Now: func() time.Time { return now }})

	accounts := map[string]tenant{"acme": {plan: "free", billingDay: 15}}
	mux := http.NewServeMux()
	tenantAPI(mux, st, accounts)
	mux.Handle("POST /login", tenantLogin(st))

	send := func(label string, r *http.Request) {
		w := httptest.NewRecorder()
		mux.ServeHTTP(w, r)
		if wait := w.Header().Get("Retry-After"); wait != "" {
			fmt.Printf("%s: %d, retry in %s s\n", label, w.Code, wait)
		} else {
			fmt.Println(strings.TrimSpace(fmt.Sprintf("%s: %d %s", label, w.Code, w.Body)))
		}
	}
	get := func(path string, users ...string) {
		for _, user := range users {
			r := httptest.NewRequest(http.MethodGet, path, nil)
			r.Header.Set("X-API-Key", user+"-key")
			send(user, r)
		}
	}
	login := func(passwords ...string) {
		for _, password := range passwords {
			r := httptest.NewRequest(http.MethodPost, "/login", strings.NewReader("email=ann@example.com&password="+password))
			r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
			send(password+" password", r)
		}
	}

	get("/reports", "ann", "ann", "ann", "ann") // her refusal costs acme nothing
	get("/reports", "bob", "bob", "bob")
	get("/usage", "bob")

	accounts["acme"] = tenant{plan: "pro", billingDay: 15} // an upgrade keeps what was used
	get("/reports", "bob")
	get("/usage", "bob")

	now = time.Date(2030, time.February, 15, 0, 0, 0, 0, time.UTC)
	get("/usage", "bob")

	login("right", "wrong", "wrong", "wrong")
	now = now.Add(15 * time.Minute)
	login("wrong", "wrong", "right")
	// Output:
	// ann: 200
	// ann: 200
	// ann: 200
	// ann: 429, retry in 20 s
	// acme has used 80% of 5/month day=15
	// bob: 200
	// bob: 200
	// bob: 429, retry in 2246400 s
	// bob: 200 5 used, 0 left until 2030-02-15
	// bob: 200
	// bob: 200 6 used, 994 left until 2030-02-15
	// bob: 200 0 used, 1000 left until 2030-03-15
	// right password: 204
	// wrong password: 401 Wrong email or password.
	// wrong password: 401 Wrong email or password.
	// wrong password: 429, retry in 900 s
	// wrong password: 401 Wrong email or password.
	// wrong password: 401 Wrong email or password.
	// right password: 429, retry in 1800 s
}

type tenant struct {
	plan       string
	billingDay int
}

// tenantAPI charges each call to its user and to that user's organisation.
func tenantAPI(mux *http.ServeMux, st store.Limiter, accounts map[string]tenant) {
	byUser := func(r *http.Request) (string, error) {
		user, ok := map[string]string{"ann-key": "ann", "bob-key": "bob"}[r.Header.Get("X-API-Key")]
		if !ok {
			return "", &middleware.Error{Status: http.StatusUnauthorized, Code: "unknown_api_key", Message: "Send a valid X-API-Key."}
		}
		return user, nil
	}
	byOrg := func(r *http.Request) (string, error) {
		user, err := byUser(r)
		return map[string]string{"ann": "acme", "bob": "acme"}[user], err
	}

	plans := map[string]ratelimit.Limit{"free": ratelimit.PerMonth(5), "pro": ratelimit.PerMonth(1000)}
	orgs, err := ratelimit.New(ratelimit.Config{Name: "orgs", Store: st,
		LimitsFor: func(_ context.Context, org string) ([]ratelimit.Limit, error) {
			quota := plans[accounts[org].plan]
			quota.BillingDay = accounts[org].billingDay
			return []ratelimit.Limit{quota}, nil
		},
		Shares: []int{80},
		OnShare: func(_ context.Context, e ratelimit.ShareEvent) {
			fmt.Printf("%s has used %d%% of %v\n", e.Key, e.Percent, e.Limit)
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	users, err := ratelimit.New(ratelimit.Config{Name: "users", Store: st, Limits: []ratelimit.Limit{ratelimit.PerMinute(3)}})
	if err != nil {
		log.Fatal(err)
	}
	limit := middleware.RateLimit(orgs, middleware.RateLimitConfig{
		Key:  byOrg,
		Also: []middleware.Charge{{Limiter: users, Key: byUser}},
	})
	mux.Handle("GET /reports", limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))

	mux.HandleFunc("GET /usage", func(w http.ResponseWriter, r *http.Request) {
		org, err := byOrg(r)
		if err != nil {
			middleware.WriteProblem(w, r, &middleware.Error{Status: http.StatusUnauthorized})
			return
		}
		usage, err := orgs.Usage(r.Context(), org)
		if err != nil {
			middleware.WriteProblem(w, r, &middleware.Error{Status: http.StatusServiceUnavailable})
			return
		}
		for _, u := range usage {
			fmt.Fprintf(w, "%d used, %d left until %s\n", u.Used, u.Remaining, u.ResetAt.Format(time.DateOnly))
		}
	})
}

// tenantLogin locks an account after two wrong passwords in a minute, for longer each
// time. The account is in the body, so the handler asks the limiter itself.
func tenantLogin(st store.Limiter) http.Handler {
	limits, err := ratelimit.ParseLimits("2/min sliding_log lockout=15m..1h")
	if err != nil {
		log.Fatal(err)
	}
	guesses, err := ratelimit.New(ratelimit.Config{Name: "login", Store: st, Limits: limits})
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
