package console_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/weir/weir/console"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

func Example() {
	con := console.New(console.Config{Actions: true})

	limiter, err := ratelimit.New(ratelimit.Config{
		Name: "api", Limits: []ratelimit.Limit{ratelimit.PerHour(2)},
		Hooks: []ratelimit.Hook{con.ObserveLimit},
	})
	if err != nil {
		log.Fatal(err)
	}
	con.WatchLimiter(limiter)
	limit := middleware.RateLimit(limiter, middleware.RateLimitConfig{
		RefusalHooks: []ratelimit.RefusalHook{con.ObserveRefusal},
	})

	admin := http.NewServeMux() // on a private port, or behind your authentication
	admin.Handle("/weir/", con)

	api := limit(http.NotFoundHandler())
	for range 3 {
		api.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	}
	page := httptest.NewRecorder()
	admin.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/weir/", nil))
	fmt.Println("it names the refused address:", strings.Contains(page.Body.String(), "192.0.2.1"))
	// Output: it names the refused address: true
}
