package main

import (
	"fmt"
	"log"
	"net/http"
	"runtime"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/weir/weir/bench/internal/compare"
	"github.com/weir/weir/bench/internal/sink"
	"github.com/weir/weir/console"
	"github.com/weir/weir/metrics/prom"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

// deployed is Weir's wrapper with two limits and Prometheus hooks, and with con's hooks unless it is nil.
func deployed(count int, period time.Duration, con *console.Console, key middleware.KeyFunc) wrapper {
	hooks, cfg := []ratelimit.Hook{prom.New(prom.Config{}).ObserveLimit}, middleware.RateLimitConfig{Key: key}
	if con != nil {
		hooks, cfg.RefusalHooks = append(hooks, con.ObserveLimit), []ratelimit.RefusalHook{con.ObserveRefusal}
	}
	limits := []ratelimit.Limit{ratelimit.PerMinute(1_000_000_000), {Count: int64(count), Period: period}}
	return middleware.RateLimit(must(ratelimit.New(ratelimit.Config{Limits: limits, Hooks: hooks})), cfg)
}

// consoleRow times the deployed wrapper with the console on, against itself with it off.
func consoleRow(allowed bool, keys, cores int) {
	count, status, outcome := allowance(allowed)
	var wrong atomic.Int64
	results := compare.Run(compare.Plan{Callers: cores, Cores: cores, Rounds: 41, Turn: 15 * time.Millisecond},
		contender("Weir, console on", deployed(count, 24*time.Hour, console.New(console.Config{}), nil), keys, cores, status, &wrong),
		contender("console off", deployed(count, 24*time.Hour, nil, nil), keys, cores, status, &wrong))
	if n := wrong.Load(); n > 0 {
		log.Fatalf("%d answers were not %d", n, status)
	}
	speed := compare.Print(fmt.Sprintf("The console: %s, %d keys, %d cores", outcome, keys, cores), results[0], results[1])
	compare.Verdict(1/speed <= 1.1, "%+.1f%% of time, of at most 10%%", 100/speed-100)
}

// consoleHeap refuses a million distinct keys, under a count of 0, for which the store keeps nothing.
func consoleHeap() {
	n := 0
	h := deployed(0, time.Hour, console.New(console.Config{}), func(*http.Request) (string, error) {
		return "sk_live_" + strconv.Itoa(n), nil
	})(http.NotFoundHandler())
	w, r := sink.New(), newRequest()
	heapAfter := func(keys int) float64 {
		for ; n < keys; n++ {
			w.Reset()
			if h.ServeHTTP(w, r); w.Status != http.StatusTooManyRequests {
				log.Fatalf("key %d got %d", n, w.Status)
			}
		}
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		runtime.KeepAlive(h)
		return float64(m.HeapAlloc) / 1024
	}
	early, late := heapAfter(10_000), heapAfter(1_000_000)
	fmt.Printf("\nThe console: the heap is %.0f KiB after 10,000 distinct refused keys, and %.0f KiB after 1,000,000\n", early, late)
	compare.Verdict(late-early < 64, "it grew by %.0f KiB, of under 64", late-early)
}
