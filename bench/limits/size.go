package main

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/bench/internal/compare"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store/memstore"
)

const million = 1_000_000

func heap() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

func fill(l limiter, from, to int) {
	for i := from; i < to; i++ {
		l.allow(address(i))
	}
}

func sizes() {
	flood() // first, while no peer's garbage is in the heap
	fullOfSpentKeys()
	fmt.Println("\nHeap for each key, at 1,000,000 keys with one limit")
	var held []limiter // one that was freed during the next one's turn would count against it
	for i, open := range append([]func(int) limiter{func(n int) limiter { return weir("Weir", nil, n) }}, memoryPeers...) {
		before := heap()
		l := open(100)
		fill(l, 0, million)
		each := (heap() - before) / million
		fmt.Printf("  %-28s %6.1f B\n", l.name, each)
		if i == 0 {
			compare.Verdict(each <= 80, "want at most 80 B")
		}
		held = append(held, l)
	}
	runtime.KeepAlive(held)
	withRedis(redisSizes)
}

// flood fills a store ten times over, and then lets every key expire.
func flood() {
	now, empty := time.Now(), heap()
	st := memstore.New(memstore.Config{Now: func() time.Time { return now }, Logger: slog.New(slog.DiscardHandler)})
	l := weir("Weir", st, 100)
	fill(l, 0, million)
	full, start := heap()-empty, time.Now()
	fill(l, million, 10*million)
	each := time.Since(start) / (9 * million)
	for i := range 1000 {
		l.allow(address(i) + strings.Repeat("k", 100_000))
	}
	flooded := heap() - empty
	fmt.Printf("\nA flood of ten times MaxKeys: %.1f MB when full, %.1f MB after, %v for each new key\n", full/1e6, flooded/1e6, each)
	compare.Verdict(flooded <= 1.1*full, "want the heap flat")

	now = now.Add(period)
	var longest time.Duration
	for range 1000 {
		start := time.Now()
		l.allow("one key")
		longest = max(longest, time.Since(start))
	}
	fmt.Printf("  once expired: %.1f MB after 1,000 calls, the longest of which took %v\n", (heap()-empty)/1e6, longest)
	runtime.KeepAlive(l)
}

// fullOfSpentKeys times new keys in a store whose keys have all used more than they.
func fullOfSpentKeys() {
	fmt.Println("\nA new key in a store that is full of keys that have used 2")
	for _, text := range []string{"20/day", "5/15m sliding_log"} {
		l := must(ratelimit.New(ratelimit.Config{Limits: must(ratelimit.ParseLimits(text)), Logger: slog.New(slog.DiscardHandler)}))
		for i := range million {
			must(l.AllowN(context.Background(), address(i), 2))
		}
		const added = 100_000
		start := time.Now()
		for i := range added {
			must(l.Allow(context.Background(), address(million+i)))
		}
		each := time.Since(start) / added
		compare.Verdict(each < 20*time.Microsecond, "%s: %v; want under 20µs", text, each)
	}
}

func redisSizes(s *server) {
	const keys, callers = 256_000, 64
	l := s.weir("Weir", false, 100)
	pass := func() (bytes, seconds float64) {
		cpu := func() float64 { return s.info("used_cpu_sys:") + s.info("used_cpu_user:") }
		bytes, seconds = s.info("used_memory:"), cpu()
		var wg sync.WaitGroup
		for i := range callers {
			wg.Go(func() { fill(l, i*keys/callers, (i+1)*keys/callers) })
		}
		wg.Wait()
		return s.info("used_memory:") - bytes, cpu() - seconds
	}
	bytes, _ := pass()
	_, seconds := pass()
	fmt.Printf("\nIn Redis, at %d keys with one limit: %.0f B for each key\n", keys, bytes/keys)
	fmt.Printf("  decisions for each second of Redis's CPU: %.0f in batches", keys/seconds)

	before := s.info("used_cpu_sys:") + s.info("used_cpu_user:")
	fill(l, 0, keys/10)
	fmt.Printf(", %.0f one at a time\n", keys/10/(s.info("used_cpu_sys:")+s.info("used_cpu_user:")-before))
}
