//go:build unix

package main

import (
	"fmt"
	"net/http"
	"runtime/metrics"
	"strings"
	"sync/atomic"
	"time"
)

// bystanders sends other accounts' requests through a limit on the first replica.
func bystanders(f *fleet, length time.Duration) {
	r := f.route(respond(100), f.limit("bystanders", roomy))
	paced(100, length, func(i int) { r.post(0, name(i), "", "") })
}

func heldSlots(f *fleet) {
	const held, rivals = 6000, 500
	var holding atomic.Int64
	done := make(chan struct{})
	stream := f.route(func(_ http.ResponseWriter, r *http.Request) {
		if holding.Add(1); r.Header.Get("Idempotency-Key") == "holder" {
			<-done
		}
	}, f.cap("stream", 1))
	together(func() { paced(held/2, 2*time.Second, func(i int) { stream.post(0, name(i), "holder", "") }) }, func() {
		defer close(done)
		bystanders(f, 8*time.Second) // past the end of every first lease
		before := holding.Load()
		paced(rivals, time.Second, func(i int) { stream.post(1, name(i*held/rivals), "rival", "") })
		got := holding.Load() - before
		f.check(before == held && got == 0, "with %d slots held, a second replica got %d of %d full keys", before, got, rivals)
	})
	f.checkHooks()
}

func idempotentCallers(f *fleet) {
	pay := f.route(respond(100), f.once("pay"))
	together(
		func() { bystanders(f, 3*time.Second) },
		func() { looping(200, 3*time.Second, func(caller, i int) { pay.post(0, name(caller), name(i), "{}") }) },
	)
	f.checkHooks()
	f.checkAllPassed(pay, "first calls")
}

func largeReplays(f *fleet) {
	const allowance = 1000
	report := f.route(respond(256<<10), f.limit("api", allowance), f.once("report"))
	together(func() { bystanders(f, 3*time.Second) }, func() {
		atOnce(200, func(caller int) {
			for range 25 {
				report.post(caller, "greedy", "report", "{}")
			}
		})
	})
	f.checkHooks()
	f.check(report.passed() == allowance, "the account got %d of its %d, having asked for %d", report.passed(), allowance, report.total.Load())
}

func largeResults(f *fleet) {
	const calls = 1000
	body, write, gate := strings.Repeat("x", 1<<20), respond(1<<20), make(chan struct{})
	upload := f.route(func(w http.ResponseWriter, r *http.Request) { <-gate; write(w, r) }, f.once("upload"))
	var passed [calls]bool
	var peak uint64
	time.AfterFunc(5*time.Second, func() { close(gate) })
	together(
		func() {
			paced(calls/4, 4*time.Second, func(i int) { passed[i] = upload.post(0, "bulky", name(i), body) == http.StatusOK })
		},
		func() { bystanders(f, 7*time.Second) },
		func() { peak = peakHeap(7 * time.Second) },
	)
	ran, refused := f.ran.Load(), upload.answers[http.StatusServiceUnavailable].Load()
	f.check(ran == upload.passed() && ran+refused == calls, "%d ran and were answered, and %d were refused before they ran", ran, refused)
	f.check(peak < 1<<30, "the heap peaked at %d MiB", peak>>20)
	for i, again := range passed {
		if again {
			upload.post(1, "bulky", name(i), body)
		}
	}
	f.check(upload.passed() == 2*ran, "%d of them were replayed by another replica", upload.passed()-ran)
	f.checkHooks()
}

func peakHeap(length time.Duration) (peak uint64) {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	looping(1, length, func(int, int) {
		metrics.Read(sample)
		peak = max(peak, sample[0].Value.Uint64())
		time.Sleep(20 * time.Millisecond)
	})
	return peak
}

func duplicates(f *fleet) {
	const others = 200
	var served atomic.Int64
	pay := f.route(func(http.ResponseWriter, *http.Request) { time.Sleep(2 * time.Second) }, f.once("pay"))
	together(func() { atOnce(10_000, func(int) { pay.post(0, "eager", "payment", "{}") }) }, func() {
		paced(others, time.Second, func(i int) {
			if pay.post(0, "other", name(i), "{}") == http.StatusOK {
				served.Add(1)
			}
		})
	})
	f.checkHooks()
	f.check(served.Load() == others, "%d of another account's %d were answered 200", served.Load(), others)
}

func debts(f *fleet) {
	const keys = 150_000
	api := f.route(respond(0), f.limit("api", replicas))
	time.Sleep(1500 * time.Millisecond) // for the replicas to count each other
	must(0, f.redis.Freeze())
	for i := range keys {
		api.post(i, name(i), "", "")
	}
	f.check(f.degraded.Load() == keys && api.passed() == keys, "%d requests passed by the outage policy", api.passed())
	must(0, f.redis.Thaw())
	later := func(length time.Duration) { paced(300, length, func(i int) { api.post(i, "later"+name(i), "", "") }) }
	later(time.Second)
	fmt.Fprintf(f.out, "         %d of 300 decisions were degraded in the first second after it\n", f.degraded.Load()-keys)
	f.decisions.Store(0)
	f.degraded.Store(0)
	later(9 * time.Second)
	f.checkHooks()

	const sample = 300
	before := api.passed()
	atOnce(sample, func(i int) {
		key := keys - 1 - i*(keys/sample-1)
		for range replicas {
			api.post(key+1, name(key), "", "") // on a replica that owed nothing for it
		}
	})
	f.check(api.passed()-before == sample*(replicas-1), "%d of those keys then had %d requests left between them, of %d", sample, api.passed()-before, sample*replicas)
}
