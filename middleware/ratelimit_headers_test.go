package middleware_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

func namedWrapper(t *testing.T, name string, style headers.Style, limits ...ratelimit.Limit) func(http.Handler) http.Handler {
	l := limiterWith(t, ratelimit.Config{Name: name, Limits: limits})
	return middleware.RateLimit(l, middleware.RateLimitConfig{Headers: style, Cost: costFromHeader})
}

func TestIETFFieldsListEveryLimitAndDescribeTheTightest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		requests := ratelimit.Limit{Count: 2, Period: time.Minute, Name: "requests", PerRequest: true}
		h := namedWrapper(t, "llm", headers.StyleDraft12, requests, ratelimit.PerMinute(600))(reached)
		getLimited(t, h, "Cost", "10").passed().has("X-RateLimit-Limit", "",
			"RateLimit", `"requests";a=1;w=30;c=1`, "RateLimit-Policy", `"requests";q=2;w=60, "llm-2";q=600;w=60`)

		h = namedWrapper(t, "llm", headers.StyleDraft12, requests, ratelimit.PerMinute(600))(reached)
		getLimited(t, h, "Cost", "600").passed().has(
			"RateLimit", `"llm-2";a=0;w=60;c=600`, "RateLimit-Policy", `"llm-2";q=600;w=60, "requests";q=2;w=60`)
	})
}

func TestStackedWrappersShowTheTightestAndThenTheOneThatRefused(t *testing.T) {
	const all = headers.StyleXRateLimit | headers.StyleDraft11 | headers.StyleDraft12
	for _, tightIsOuter := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			outer, inner := namedWrapper(t, "tight", all, ratelimit.PerMinute(2)), namedWrapper(t, "loose", all, ratelimit.PerHour(100))
			if !tightIsOuter {
				outer, inner = inner, outer
			}
			h := outer(inner(reached))
			getLimited(t, h, "Cost", "1").passed().shows(2, 1, 30).has("RateLimit", `"tight";r=1;t=30;a=1;w=30;c=1`, "RateLimit-Policy", `"tight";q=2;w=60`)
			getLimited(t, h, "Cost", "1").passed()
			getLimited(t, h, "Cost", "1").refused(429, "rate_limited").shows(2, 0, 60).has("Retry-After", "30", "RateLimit", `"tight";r=0;t=30;a=0;w=30;c=1`)
		})
	}
}

func TestInnerRefusalReplacesATighterOuterLimitInEveryStyle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		outer, inner := namedWrapper(t, "outer", headers.StyleDraft11, ratelimit.PerHour(12)), namedWrapper(t, "inner", 0, ratelimit.PerMinute(10))
		h := outer(inner(reached))
		getLimited(t, h, "Cost", "6").passed().shows(10, 4, 36).has("RateLimit", `"inner";r=4;t=36`)
		getLimited(t, h, "Cost", "6").refused(429, "rate_limited").shows(10, 4, 36).has(
			"Retry-After", "12", "RateLimit", `"inner";r=4;t=12`, "RateLimit-Policy", `"inner";q=10;w=60`)
	})
}
