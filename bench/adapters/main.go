// Command adapters times what each adapter adds to a request, and Weir on Gin
// beside ulule's Gin middleware.
//
//	go run ./adapters
package main

import (
	"fmt"
	"log"
	"net/http"
	"runtime"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/ulule/limiter/v3"
	ululegin "github.com/ulule/limiter/v3/drivers/middleware/gin"
	"github.com/ulule/limiter/v3/drivers/store/memory"

	"github.com/weir/weir/bench/internal/compare"
	"github.com/weir/weir/contrib/weirgin"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

const (
	targetAdded = 1000 // nanoseconds
	targetSpeed = 1.5
)

var plan = compare.Plan{Cores: 1, Rounds: 15, Turn: 30 * time.Millisecond}

type wrapper = func(http.Handler) http.Handler

// passOn does nothing, so that only the adapter is timed.
func passOn(next http.Handler) http.Handler { return next }

// watch gives the handler a writer of its own, as a wrapper that needs the status does.
func watch(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { next.ServeHTTP(&struct{ http.ResponseWriter }{w}, r) })
}

func main() {
	gin.SetMode(gin.ReleaseMode)
	fmt.Printf("%s, %s/%s, %d CPUs\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	for _, f := range frameworks {
		results := compare.Run(plan, f.with("alone", nil), f.with("a wrapper that passes on", passOn), f.with("one that sees the status", watch))
		fmt.Printf("\nadded to %s, which takes %.0f ns\n", f.name, results[0].Median())
		for _, r := range results[1:] {
			added := r.Minus(results[0])
			fmt.Printf("  %-28s %11.1f ns %6.2f allocs\n", r.Name, added.Median(), added.Allocs)
			compare.Verdict(added.Median() <= targetAdded, "at most %d ns", targetAdded)
		}
	}
	for _, route := range []string{"/users", "/users/:id"} {
		besideUlule(route, 1_000_000_000, http.StatusOK)
		besideUlule(route, 1, http.StatusTooManyRequests)
	}
}

// besideUlule times whole requests to Gin from 10,000 addresses.
func besideUlule(route string, count int64, status int) {
	const addresses = 10_000
	results := compare.Run(plan,
		requests("Weir", ginWith(route, weirgin.Wrap(middleware.LimitByIP(ratelimit.PerDay(count)))), route, addresses, status),
		requests("ulule/limiter", ginWith(route, ululegin.NewMiddleware(limiter.New(memory.NewStore(), limiter.Rate{Period: 24 * time.Hour, Limit: count}))), route, addresses, status))
	speed := compare.Print(fmt.Sprintf("Gin, %s, %d", route, status), results[0], results[1])
	compare.Verdict(speed >= targetSpeed, "%.2fx, of %.1fx", speed, targetSpeed)
}

func check(ok bool, name string, got any) {
	if !ok {
		log.Fatalf("%s gave %v", name, got)
	}
}
