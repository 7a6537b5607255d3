// Command wrapper times a whole rate-limit wrapper, keyed by client IP, against
// the HTTP middleware of other Go limiters. Each has its default settings, one
// limit and no metrics. Weir runs so too, and again as it is deployed: with two
// limits and Prometheus hooks.
//
//	go run ./wrapper [-console]
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/weir/weir/bench/internal/compare"
	"github.com/weir/weir/bench/internal/sink"
)

// targets are the speeds over the best peer that Weir's wrappers should have.
var targets = []struct {
	title string
	speed float64
}{{"The bare wrapper", 2}, {"The deployed wrapper", 1.5}}

const targetAllocs = 2

var withConsole = flag.Bool("console", false, "measure what the console adds to the deployed wrapper, in place of the peers")

func main() {
	fmt.Printf("%s, %s/%s, %d CPUs\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	row := peersRow
	if flag.Parse(); *withConsole {
		row = consoleRow
		consoleHeap()
	}
	for _, allowed := range []bool{true, false} {
		for _, keys := range []int{1, 10_000} {
			for _, cores := range []int{1, 2} {
				row(allowed, keys, cores)
			}
		}
	}
}

// allowance returns a count that gives every timed request the one outcome.
func allowance(allowed bool) (count, status int, outcome string) {
	if allowed {
		return 1_000_000_000, http.StatusOK, "allowed"
	}
	return 1, http.StatusTooManyRequests, "refused"
}

func peersRow(allowed bool, keys, cores int) {
	count, status, outcome := allowance(allowed)
	var contenders []compare.Contender
	wrong := make([]atomic.Int64, len(wrappers))
	for i, w := range wrappers {
		wrap, stop := w.build(count, 24*time.Hour)
		defer stop()
		contenders = append(contenders, contender(w.name, wrap, keys, cores, status, &wrong[i]))
	}
	results := compare.Run(compare.Plan{Callers: cores, Cores: cores, Rounds: 11, Turn: 30 * time.Millisecond}, contenders...)
	for i := range wrong {
		if n := wrong[i].Load(); n > 0 {
			log.Fatalf("%s gave %d answers other than %d", wrappers[i].name, n, status)
		}
	}

	peers, silent := results[len(targets):len(results)-1], results[len(results)-1]
	for i, target := range targets {
		weir := results[i]
		speed := compare.Print(fmt.Sprintf("%s: %s, %d keys, %d cores", target.title, outcome, keys, cores), weir, peers...)
		fmt.Printf("  %-28s %11.1f ns %6.2f allocs   Weir is %.2fx as fast; not the same job, so not counted\n",
			silent.Name, silent.Median(), silent.Allocs, weir.SpeedOver(silent))
		compare.Verdict(speed >= target.speed, "%.2fx the best peer, of %.1fx", speed, target.speed)
		compare.Verdict(weir.Allocs < targetAllocs+0.05, "%.2f allocations, of at most %d", weir.Allocs, targetAllocs)
	}
}

// contender sends requests from keys addresses in turn, after one from each, and
// counts the answers that lack the status.
func contender(name string, wrap wrapper, keys, callers, status int, wrong *atomic.Int64) compare.Contender {
	h := wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) }))
	addrs := make([]string, keys)
	for i := range addrs {
		addrs[i] = fmt.Sprintf("198.18.%d.%d:51000", i/256, i%256)
		r := newRequest()
		r.RemoteAddr = addrs[i]
		h.ServeHTTP(sink.New(), r)
	}
	return compare.Contender{Name: name, Run: func(caller, n int) {
		w, r, at := sink.New(), newRequest(), caller*keys/callers
		for range n {
			if at++; at >= keys {
				at = 0
			}
			w.Reset()
			r.RemoteAddr = addrs[at]
			if h.ServeHTTP(w, r); w.Status != status {
				wrong.Add(1)
			}
		}
	}}
}

// newRequest returns a request whose context has the shape that net/http's server gives it.
func newRequest() *http.Request {
	ctx := context.WithValue(context.Background(), http.ServerContextKey, new(http.Server))
	ctx = context.WithValue(ctx, http.LocalAddrContextKey, new(net.TCPAddr))
	for range 2 { // the connection's and the request's
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		_ = cancel // nothing waits on it
	}
	return httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
}
