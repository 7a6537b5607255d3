package middleware_test

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
)

func limiterFrom(t *testing.T, name string, st store.Limiter, text string) *ratelimit.Limiter {
	t.Helper()
	limits, err := ratelimit.ParseLimits(text)
	if err != nil {
		t.Fatal(err)
	}
	return limiterWith(t, ratelimit.Config{Name: name, Store: st, Limits: limits})
}

func wantKeyUsed(t *testing.T, l *ratelimit.Limiter, key string, want ...int64) {
	t.Helper()
	usage, err := l.Usage(t.Context(), key)
	if err != nil || !slices.EqualFunc(usage, want, func(u ratelimit.Usage, used int64) bool { return u.Used == used }) {
		t.Errorf("%s: Usage(%q) = %+v, %v; want %v used", l.Name(), key, usage, err, want)
	}
}

// blames checks the limit that a refusal's body names.
func (r limitedReply) blames(want string) limitedReply {
	r.t.Helper()
	var body struct {
		Limit string
		Error struct{ Limit string }
	}
	if err := json.Unmarshal(r.Body.Bytes(), &body); err != nil || r.Code != http.StatusTooManyRequests || body.Limit+body.Error.Limit != want {
		r.t.Errorf("got %d %s, want a 429 that names %q", r.Code, r.Body, want)
	}
	return r
}

func byUserAndOrg(users, orgs *ratelimit.Limiter, cfg middleware.RateLimitConfig) func(http.Handler) http.Handler {
	cfg.Key = middleware.ByHeader("User")
	cfg.Also = []middleware.Charge{{Limiter: orgs, Key: middleware.ByHeader("Org"), Cost: cfg.Cost, Skip: func(r *http.Request) bool { return r.Header.Get("Org") == "none" }}}
	return middleware.RateLimit(users, cfg)
}

func TestSeveralChargesAreAllOrNoneAndShowTheTightest(t *testing.T) {
	onRecipeStores(t, func(t *testing.T, st store.Limiter) {
		users, orgs := limiterFrom(t, "users", st, "2/h fixed_window"), limiterFrom(t, "orgs", st, "3/day fixed_window name=team")
		h := byUserAndOrg(users, orgs, middleware.RateLimitConfig{Headers: headers.StyleXRateLimit | headers.StyleDraft11})(reached)
		get := func(user, org string) limitedReply { return getLimited(t, h, "User", user, "Org", org) }
		get("ann", "acme").passed().shows(2, 1, 3600).has("RateLimit", `"users";r=1;t=3600`)
		get("ann", "acme").passed().shows(2, 0, 3600)
		for range 5 {
			get("ann", "acme").blames("2/h fixed_window").shows(2, 0, 3600).has("Retry-After", "3600")
		}
		get("bob", "acme").passed().shows(3, 0, 86400).has("RateLimit", `"team";r=0;t=86400`)
		get("bob", "acme").blames("team").shows(3, 0, 86400).has("Retry-After", "86400")
		get("ann", "acme").blames("team").has("Retry-After", "86400") // both refuse, so the longer wait
		get("bob", "").refused(400, "missing_key")
		get("bob", "none").passed().shows(2, 0, 3600)
		wantKeyUsed(t, orgs, "acme", 3)
	})
}

func TestEachOfSeveralChargesIsSettled(t *testing.T) {
	onRecipeStores(t, func(t *testing.T, st store.Limiter) {
		users, orgs := limiterFrom(t, "users", st, "100/day"), limiterFrom(t, "orgs", st, "50/day")
		h := byUserAndOrg(users, orgs, middleware.RateLimitConfig{
			Cost: costFromHeader, HandlerReportsCost: true, CountStatus: func(status int) bool { return status < 500 },
		})(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Fail") != "" {
				w.WriteHeader(http.StatusBadGateway)
			} else {
				middleware.ReportCost(r.Context(), 7)
			}
		}))
		getLimited(t, h, "User", "ann", "Org", "acme", "Cost", "20")
		getLimited(t, h, "User", "ann", "Org", "acme", "Cost", "20", "Fail", "yes")
		getLimited(t, h, "User", "ann", "Org", "acme", "Cost", "51").refused(429, "cost_too_high").blames("50/day")
		wantKeyUsed(t, users, "ann", 7)
		wantKeyUsed(t, orgs, "acme", 7)
	})
}

func TestARequestThatFindsNoSlotSpendsNoQuota(t *testing.T) {
	for name, between := range map[string]func(http.Handler) http.Handler{
		"nothing":        func(next http.Handler) http.Handler { return next },
		"Deadline":       middleware.Deadline(time.Minute, middleware.DeadlineConfig{}),
		"TimeoutHandler": func(next http.Handler) http.Handler { return http.TimeoutHandler(next, time.Minute, "") },
	} {
		t.Run(name, func(t *testing.T) {
			onRecipeStores(t, func(t *testing.T, st store.Limiter) {
				outer, users, orgs := limiterFrom(t, "ip", st, "9/day"), limiterFrom(t, "users", st, "9/month;9/day per_request"), limiterFrom(t, "orgs", st, "9/day sliding_log")
				c, err := ratelimit.NewCap(ratelimit.CapConfig{Max: 1})
				if err != nil {
					t.Fatal(err)
				}
				h := middleware.Concurrency(c, middleware.ConcurrencyConfig{Key: middleware.Global(), MaxWait: time.Second})(reached)
				h = middleware.RateLimit(outer, middleware.RateLimitConfig{})(byUserAndOrg(users, orgs, middleware.RateLimitConfig{})(between(h)))
				getLimited(t, h, "User", "ann", "Org", "acme").passed()
				slot, _ := c.Acquire(t.Context(), "global")
				defer slot.Release()
				for range 12 {
					getLimited(t, h, "User", "ann", "Org", "acme").refused(429, "concurrency_limited").blames("1 at once")
				}
				wantKeyUsed(t, outer, "203.0.113.7", 1)
				wantKeyUsed(t, users, "ann", 1, 1)
				wantKeyUsed(t, orgs, "acme", 1)
			})
		})
	}
}

func TestADecisionWriterBlamesNoKeyThatHadRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		orgs, users := limiterFrom(t, "orgs", nil, "9/day"), limiterFrom(t, "users", nil, "1/min")
		answer := middleware.NewDecisionWriter(orgs, middleware.RateLimitConfig{})
		h := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ds, err := ratelimit.AllowAll(r.Context(), ratelimit.Charge{Limiter: orgs, Key: "acme"}, ratelimit.Charge{Limiter: users, Key: "ann"})
			if answer(w, r, ds[0], err) {
				reached(w, r)
			}
		})
		getLimited(t, h).passed()
		getLimited(t, h).refused(429, "rate_limited").blames("").has("Retry-After", "60", "X-Should-Retry", "")
	})
}

func TestAnUpstreamsHeadersEarnNoRefund(t *testing.T) {
	l := limiterFrom(t, "api", nil, "9/day")
	getLimited(t, middleware.RateLimit(l, middleware.RateLimitConfig{})(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set(headers.NotProcessed, "true")
		w.Header().Set("Weir-No-Slot", "")
		w.WriteHeader(http.StatusTooManyRequests)
	})))
	wantKeyUsed(t, l, "203.0.113.7", 1)
}

func TestA429NamesTheLimitThatRefused(t *testing.T) {
	for _, writer := range []middleware.ErrorWriter{nil, middleware.WriteOpenAIError} {
		onRecipeStores(t, func(t *testing.T, st store.Limiter) {
			l := limiterFrom(t, "api", st, "4/min fixed_window per_request name=requests; 1000/day fixed_window; 2000/week")
			h := middleware.RateLimit(l, middleware.RateLimitConfig{Cost: costFromHeader, ErrorWriter: writer})(reached)
			getLimited(t, h, "Cost", "900").passed().shows(4, 3, 60)
			getLimited(t, h, "Cost", "900").blames("1000/day fixed_window").shows(1000, 100, 86400)
			for range 3 {
				getLimited(t, h, "Cost", "1").passed()
			}
			getLimited(t, h, "Cost", "1").blames("requests").has("Retry-After", "60")
		})
	}
}

func TestLockedKeysAreToldHowLongToWait(t *testing.T) {
	onRecipeStores(t, func(t *testing.T, st store.Limiter) {
		for _, limits := range []string{"1/min lockout=15m name=login", "unlimited"} {
			l := limiterFrom(t, limits, st, limits)
			h := middleware.RateLimit(l, middleware.RateLimitConfig{})(reached)
			if getLimited(t, h).passed(); limits != "unlimited" {
				getLimited(t, h).refused(429, "rate_limited").blames("login").shows(1, 0, 900).has("Retry-After", "900")
			}
			if err := l.Block(t.Context(), "203.0.113.7", time.Hour); err != nil {
				t.Fatal(err)
			}
			getLimited(t, h).refused(429, "rate_limited").blames("blocked").has("Retry-After", "3600")
		}
	})
}

func TestRefusalHooksHearWhoWasRefusedAndWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var heard []string
		hooks := []ratelimit.RefusalHook{func(_ context.Context, r ratelimit.Refusal) {
			heard = append(heard, strings.Join([]string{r.Name, r.ShownKey(), r.Reason(), r.Wait.String(), map[bool]string{true: "shadow"}[r.Shadow]}, "|"))
		}}
		users, orgs := limiterFrom(t, "users", nil, "5/min"), limiterFrom(t, "orgs", nil, "1/min")
		c, err := ratelimit.NewCap(ratelimit.CapConfig{Name: "jobs", MaxFor: func(context.Context, string) (int, error) { return 0, nil }})
		if err != nil {
			t.Fatal(err)
		}
		for _, h := range []http.Handler{
			byUserAndOrg(users, orgs, middleware.RateLimitConfig{RefusalHooks: hooks})(reached),
			byUserAndOrg(users, orgs, middleware.RateLimitConfig{RefusalHooks: hooks})(reached),
			middleware.RateLimit(orgs, middleware.RateLimitConfig{Key: middleware.ByHeader("Org"), RefusalHooks: hooks, Shadow: true, ShowKey: true})(reached),
			middleware.RateLimit(orgs, middleware.RateLimitConfig{Key: middleware.ByHeader("Absent"), RefusalHooks: hooks})(reached),
			middleware.Concurrency(c, middleware.ConcurrencyConfig{RefusalHooks: hooks})(reached),
		} {
			getLimited(t, h, "User", "ann", "Org", "sk_live_0123456789")
		}
		if want := []string{"orgs|sk…89|1/min|1m0s|", "orgs|sk_live_0123456789|1/min|1m0s|shadow", "jobs|203.0.113.7|0 at once|0s|"}; !slices.Equal(heard, want) {
			t.Errorf("got %q, want %q", heard, want)
		}
	})
}
