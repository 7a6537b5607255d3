package middleware_test

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
	"github.com/weir/weir/store/redisstore"
)

// onRecipeStores runs a recipe of docs/rate-limiting.md in virtual time, on memory and on miniredis.
func onRecipeStores(t *testing.T, test func(t *testing.T, st store.Limiter)) {
	t.Run("memory", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(t, memstore.New(memstore.Config{})) })
	})
	t.Run("miniredis", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			_, client := redistest.Virtual(t)
			st, err := redisstore.New(client, redisstore.Config{})
			if err != nil {
				t.Fatal(err)
			}
			defer st.Close()
			test(t, st)
		})
	})
}

func wrapperByAccount(t *testing.T, limiter *ratelimit.Limiter, err error) http.Handler {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	return middleware.RateLimit(limiter, middleware.RateLimitConfig{Key: middleware.ByHeader("Account")})(reached)
}

func TestRecipePlans(t *testing.T) {
	onRecipeStores(t, func(t *testing.T, st store.Limiter) {
		accounts := map[string]string{"ann": "free", "bob": "pro", "ops": "staff", "eve": "retired"}
		planOf := func(_ context.Context, account string) (string, error) { return accounts[account], nil }

		plans := map[string][]ratelimit.Limit{
			"free":  {ratelimit.PerMinute(2)},
			"pro":   {ratelimit.PerSecond(50), ratelimit.PerDay(100_000)},
			"staff": {ratelimit.Unlimited()},
		}
		limiter, err := ratelimit.New(ratelimit.Config{Name: "api", Store: st,
			LimitsFor: func(ctx context.Context, account string) ([]ratelimit.Limit, error) {
				plan, err := planOf(ctx, account)
				return plans[plan], err
			},
		})

		h := wrapperByAccount(t, limiter, err)
		getLimited(t, h, "Account", "ann").passed()
		getLimited(t, h, "Account", "ann").passed()
		getLimited(t, h, "Account", "ann").refused(429, "rate_limited")
		getLimited(t, h, "Account", "bob").passed().shows(50, 49, 1)
		getLimited(t, h, "Account", "ops").passed().showsNoLimit()
		getLimited(t, h, "Account", "eve").refused(503, "limit_unavailable")
		accounts["ann"] = "pro"
		getLimited(t, h, "Account", "ann").passed().shows(50, 49, 1)
	})
}

func TestAMonthlyQuotaNamesItsRenewalExactly(t *testing.T) {
	onRecipeStores(t, func(t *testing.T, st store.Limiter) {
		limiter, err := ratelimit.New(ratelimit.Config{Name: "quota", Store: st,
			LimitsFor: func(context.Context, string) ([]ratelimit.Limit, error) {
				return ratelimit.ParseLimits("2/month day=17")
			},
		})
		h, elapsed := wrapperByAccount(t, limiter, err), 0
		for _, days := range []int{16, 31, 29, 31} { // to 17 January 2000, and then whole months
			elapsed += days * 86400
			getLimited(t, h, "Account", "ann").passed().shows(2, 1, elapsed)
			getLimited(t, h, "Account", "ann").passed()
			getLimited(t, h, "Account", "ann").refused(429, "rate_limited").has("Retry-After", strconv.Itoa(days*86400))
			time.Sleep(time.Duration(days)*24*time.Hour - time.Second)
			getLimited(t, h, "Account", "ann").refused(429, "rate_limited").has("Retry-After", "1")
			time.Sleep(time.Second)
		}
	})
}

func loginRecipe(byIP, byAccount *ratelimit.Limiter, passwordIsRight func(account, password string) bool) http.Handler {
	limitIP := middleware.RateLimit(byIP, middleware.RateLimitConfig{
		CountStatus: func(status int) bool { return status >= 400 },
	})
	answer := middleware.NewDecisionWriter(byAccount, middleware.RateLimitConfig{})

	return limitIP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		account := strings.ToLower(strings.TrimSpace(r.PostFormValue("email")))
		d, err := byAccount.Allow(r.Context(), account)
		if !answer(w, r, d, err) {
			return
		}
		if !passwordIsRight(account, r.PostFormValue("password")) {
			http.Error(w, "Wrong email or password.", http.StatusUnauthorized)
			return
		}
		_ = byAccount.Settle(r.Context(), &d, 0) // if the refund fails, one attempt stays counted
		w.WriteHeader(http.StatusNoContent)
	}))
}

func TestRecipeLogin(t *testing.T) {
	onRecipeStores(t, func(t *testing.T, st store.Limiter) {
		failures := func(name string, count int64) *ratelimit.Limiter {
			return limiterWith(t, ratelimit.Config{Name: name, Store: st,
				Limits: []ratelimit.Limit{{Count: count, Period: 15 * time.Minute, Algorithm: ratelimit.SlidingLog}},
			})
		}
		h := loginRecipe(failures("login-ip", 20), failures("login-account", 5), func(_, password string) bool { return password == "right" })
		try := func(host int, email, password string, want int) {
			t.Helper()
			r := requestFrom("203.0.113." + strconv.Itoa(host) + ":1")
			r.PostForm = url.Values{"email": {email}, "password": {password}}
			if got := replyTo(t, h, r).Code; got != want {
				t.Fatalf("%s with the %s password from host %d got %d, want %d", email, password, host, got, want)
			}
		}
		for range 25 {
			try(1, "ann@a.example", "right", 204)
		}
		for host := range 5 {
			try(10+host, " Ann@a.example", "wrong", 401)
		}
		try(99, "ann@a.example", "right", 429)
		for account := range 20 {
			try(2, strconv.Itoa(account), "wrong", 401)
		}
		try(2, "bob@a.example", "right", 429)
		try(3, "bob@a.example", "right", 204)
		time.Sleep(15 * time.Minute)
		try(2, "ann@a.example", "right", 204)
	})
}

func TestTokenBucketPassesNearlyTwiceItsCountInItsFirstPeriod(t *testing.T) {
	for burst, want := range map[int64]int{0: 119, 10: 69} {
		synctest.Test(t, func(t *testing.T) {
			h, passed := middleware.LimitByIP(ratelimit.Limit{Count: 60, Period: time.Minute, Burst: burst})(reached), 0
			for range 60 {
				for getLimited(t, h).Code == http.StatusOK {
					passed++
				}
				time.Sleep(time.Second)
			}
			if passed != want {
				t.Errorf("60 a minute with a burst of %d passed %d in its first minute, want %d", burst, passed, want)
			}
		})
	}
}
