// Overload offers a real server five times what it can do, with adaptive
// shedding and without.
//
//	go run ./overload
//
// The server is a child process on one core. In the first service each request
// holds one of eight workers for 20 ms, and in the second it computes for 5 ms.
// A client gives up after one second.
package main

import (
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/weir/weir/bench/internal/compare"
)

var (
	length = flag.Duration("duration", 10*time.Second, "how long each row is measured")
	settle = flag.Duration("settle", 5*time.Second, "how long its load runs before that")
	only   = flag.String("only", "", `"pool" or "cpu", to run one service`)
	child  = flag.String("serve", "", `be the server, with "adaptive" shedding or "none"`)
)

func main() {
	flag.Parse()
	if *child != "" {
		if err := serve(*child == "adaptive"); err != nil {
			log.Fatal(err)
		}
		return
	}
	for _, service := range []struct {
		name string
		run  func(s *server, judge bool)
	}{{"pool", poolRows}, {"cpu", cpuRows}} {
		for _, mode := range []string{"adaptive", "none"} {
			if *only != "" && *only != service.name {
				continue
			}
			s, err := startServer(mode)
			if err != nil {
				log.Fatal(err)
			}
			fmt.Printf("\nservice: %s, shedding: %s\n", service.name, mode)
			service.run(s, mode == "adaptive")
			s.stop()
		}
	}
}

// A baseline is what a service does without overload.
type baseline struct {
	capacity float64 // requests a second
	p99      time.Duration
}

func measure(s *server, path string, callers int) baseline {
	b := baseline{p99: s.repeat(path, 1, *settle).p99(), capacity: s.repeat(path, callers, *settle).perSecond()}
	fmt.Printf("  capacity %.0f/s, unloaded p99 %v\n", b.capacity, b.p99.Round(100*time.Microsecond))
	return b
}

func (b baseline) report(title string, r *result, judge bool) {
	share, slowdown := r.perSecond()/b.capacity, float64(r.p99())/float64(b.p99)
	fmt.Printf("  %-24s served %5.1f%% of capacity, p99 %v (%.1fx unloaded)\n", title, 100*share, r.p99().Round(100*time.Microsecond), slowdown)
	if judge {
		compare.Verdict(share >= 0.9 && slowdown <= 3, "at least 90%% of capacity, with p99 within 3x")
	}
}

func reportPriority(r *result, judge bool) {
	fmt.Printf("  %-24s served %d of %d\n", "high priority in it", r.highServed, r.highSent)
	if judge {
		compare.Verdict(r.highServed*100 >= r.highSent*99, "99%% of high priority served")
	}
}

func poolRows(s *server, judge bool) {
	b := measure(s, "/pool", 2*workers)

	mixedCapacity := workers / (0.9*0.002 + 0.1*0.2)
	r := s.offer(mixedCapacity/2, 0, *length, either("/fast", "/slow"))
	fmt.Printf("  %-24s served %d of %d\n", "half load, mixed routes", len(r.served), r.sent)
	if judge {
		compare.Verdict(len(r.served) == r.sent, "nothing shed")
	}

	r = s.offer(5*b.capacity, *settle, *length, either("/pool", "/pool?high"))
	b.report("5x load", r, judge)
	reportPriority(r, judge)

	for _, change := range []struct {
		title, path string
		capacity    float64
	}{{"half the workers gone", "/take-worker", b.capacity / 2}, {"the workers are back", "/return-worker", b.capacity}} {
		for range workers / 2 {
			s.get(change.path)
		}
		r = s.offer(5*b.capacity, *settle, *length, func() string { return "/pool" })
		baseline{change.capacity, b.p99}.report(change.title, r, judge)
	}
}

func cpuRows(s *server, judge bool) {
	b := measure(s, "/cpu", 4)
	r := s.offer(5*b.capacity, *settle, *length, either("/cpu", "/cpu?high"))
	b.report("5x load", r, judge)
	reportPriority(r, judge)
}
