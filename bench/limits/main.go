// Command limits measures Weir's rate-limit decisions beside its peers'.
//
//	go run ./limits [memory] [redis] [distant] [local-first] [size]
package main

import (
	"fmt"
	"log"
	"os"
	"runtime/pprof"
	"strconv"

	"github.com/weir/weir/bench/internal/compare"
	"github.com/weir/weir/bench/internal/relay"
)

func main() {
	relay.Serve()
	if path := os.Getenv("CPU_PROFILE"); path != "" {
		check(pprof.StartCPUProfile(must(os.Create(path))))
		defer pprof.StopCPUProfile()
	}
	parts, names := map[string]func(){"memory": inMemory, "redis": onRedis, "distant": onDistantRedis, "local-first": localFirst, "size": sizes}, os.Args[1:]
	if len(names) == 0 {
		names = []string{"memory", "redis", "distant", "local-first", "size"}
	}
	for _, name := range names {
		if parts[name] == nil {
			log.Printf("there is no part %q; use memory, redis, distant, local-first or size", name)
			return
		}
		parts[name]()
	}
}

func check(err error) {
	if err != nil {
		log.Panic(err) // so that deferred calls stop Redis
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

// A limiter is one library's decision for a key.
type limiter struct {
	name  string
	allow func(key string) bool
}

// A row is one kind of traffic.
type row struct {
	keys    int
	allowed bool
	plan    compare.Plan
}

func (r row) String() string {
	verdict := "refused"
	if r.allowed {
		verdict = "allowed"
	}
	return fmt.Sprintf("%s, keys: %d, callers: %d, cores: %d", verdict, r.keys, r.plan.Callers, r.plan.Cores)
}

// count is the limit for each 30 days: one that is never reached, or is reached at once.
func (r row) count() int {
	if r.allowed {
		return 1_000_000_000
	}
	return 1
}

func address(i int) string {
	return "10." + strconv.Itoa(i>>16) + "." + strconv.Itoa(i>>8&255) + "." + strconv.Itoa(i&255)
}

// run times the limiters, and stops if one gives an answer that the row does not call for.
func (r row) run(limiters ...limiter) []compare.Result {
	keys := make([]string, r.keys)
	for i := range keys {
		keys[i] = address(i)
	}
	var contenders []compare.Contender
	for _, l := range limiters {
		if !r.allowed {
			for _, key := range keys {
				l.allow(key)
			}
		}
		next := make([]int, r.plan.Callers)
		for caller := range next {
			next[caller] = caller * len(keys) / len(next)
		}
		contenders = append(contenders, compare.Contender{Name: l.name, Run: func(caller, n int) {
			i := next[caller]
			for range n {
				if l.allow(keys[i]) != r.allowed {
					log.Panicf("%s gave the wrong answer in the row %v", l.name, r)
				}
				if i++; i == len(keys) {
					i = 0
				}
			}
			next[caller] = i
		}})
	}
	return compare.Run(r.plan, contenders...)
}
