//go:build unix

package main

import (
	"net/http"
	"strconv"
	"sync/atomic"
	"time"
)

const (
	roomy    = 1_000_000_000 // a limit or cap that no account reaches
	accounts = 20
)

func mixed(f *fleet) {
	const searchRate, exportCap, streams = 1000, 3, 1000
	seconds := int(f.length / time.Second)
	allowance := int64(searchRate * seconds / accounts / 2)
	search := f.route(respond(100), f.limit("search", allowance))
	var searched [accounts]atomic.Int64

	var exporting [accounts]atomic.Int64
	var overCap atomic.Int64
	export := f.route(func(_ http.ResponseWriter, r *http.Request) {
		running := &exporting[must(strconv.Atoi(r.Header.Get("Account")))]
		if running.Add(1) > exportCap {
			overCap.Add(1)
		}
		time.Sleep(200 * time.Millisecond)
		running.Add(-1)
	}, f.cap("export", exportCap))
	stream := f.route(func(http.ResponseWriter, *http.Request) { time.Sleep(f.length) }, f.cap("stream", 1))

	guarded := []wrapper{f.limit("api", roomy), f.cap("api", roomy)}
	pay := f.route(respond(1<<10), append(guarded, f.once("pay"))...)
	replay := f.route(respond(256<<10), append(guarded, f.once("replay"))...)
	upload := f.route(respond(1<<20), append(guarded, f.once("upload"))...)
	twice := func(r *route) func(int) {
		return func(i int) { atOnce(2, func(nth int) { r.post(i+nth, name(i%accounts), name(i), "{}") }) }
	}

	together(
		func() {
			paced(searchRate, f.length, func(i int) {
				if search.post(i, name(i%accounts), "", "") == http.StatusOK {
					searched[i%accounts].Add(1)
				}
			})
		},
		func() { paced(500, f.length, func(i int) { export.post(i, name(i%accounts), "", "") }) },
		func() { paced(streams, time.Second, func(i int) { stream.post(i, name(i), "", "") }) },
		func() { paced(250, f.length, twice(pay)) },
		func() { paced(100, f.length, func(i int) { replay.post(i, name(i%accounts), "report", "{}") }) },
		func() { paced(5, f.length, twice(upload)) },
	)
	for i := range 5 * seconds {
		upload.post(i+2, name(i%accounts), name(i), "{}")
	}

	f.checkHooks()
	exact := 0
	for i := range searched {
		if searched[i].Load() == allowance {
			exact++
		}
	}
	f.check(exact == accounts, "%d of %d accounts got exactly their %d requests, having asked for twice that", exact, accounts, allowance)
	refused := export.answers[http.StatusTooManyRequests].Load()
	f.check(overCap.Load() == 0 && refused > 0, "of %d exports, %d ran above the cap and %d were refused at it", export.total.Load(), overCap.Load(), refused)
	f.checkAllPassed(stream, "streams")
	f.checkAllPassed(pay, "payments, each sent to two replicas,")
	f.checkAllPassed(replay, "requests for 256 KiB replays")
	f.checkAllPassed(upload, "requests with 1 MiB results, each sent to all three,")
}

func (f *fleet) checkAllPassed(r *route, what string) {
	f.check(r.passed() == r.total.Load() && r.passed() > 0, "%d of %d %s were answered 200", r.passed(), r.total.Load(), what)
}
