package retryclient

import (
	"container/heap"
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/weir/weir/internal/schedule"
)

// A flight is an attempt with a time limit or a slot. Its context and its slots
// last until the response's body ends; its time limit, until the headers.
type flight struct {
	req      http.Request
	body     responseBody
	progress *progress // nil if no upload is watched
	timeout  time.Duration

	// Guarded by the watchdog's lock.
	due   time.Duration // since its epoch
	index int           // in its heap, or -1 once timed out
}

func newFlight(ctx context.Context, req *http.Request, upload *progress, p *pass) *flight {
	f := &flight{progress: upload}
	f.body.ctx.parent, f.body.pass = ctx, p
	f.req = *req.WithContext(&f.body.ctx)
	return f
}

func (f *flight) fly(t *Transport, now, timeout time.Duration) (resp *http.Response, err error) {
	var w *watchdog
	if timeout != schedule.Forever {
		w = t.watchdog.usableAt(now)
		w.watch(f, now, timeout)
	}
	defer func() {
		switch {
		case w != nil && !w.forget(f):
			if resp != nil { // it came as the context ended, so its body cannot be read
				resp.Body.Close()
			}
			resp, err = nil, ErrAttemptTimeout
			f.body.release()
		case resp == nil || resp.Body == http.NoBody && f.progress == nil:
			f.body.release()
		default:
			f.body.wrap(resp)
		}
	}()
	return roundTrip(t.cfg.Transport, &f.req)
}

// A watchdog times many flights with one timer, which costs a fraction of a timer
// for each. The timer is left to run out when they land, so it is rarely touched.
type watchdog struct {
	epoch  time.Time
	shared bool

	mu      sync.Mutex
	flights flightHeap
	timer   *time.Timer
	armed   time.Duration // when it will fire, or Forever
}

func (w *watchdog) init(epoch time.Time) {
	w.epoch, w.shared = epoch, epoch != epoch.Round(0) // asks whether it has a monotonic reading
}

// usableAt returns w, or inside a synctest bubble a new watchdog, since no timer
// may cross a bubble's edge. Time there has no monotonic reading, and starts in 2000.
func (w *watchdog) usableAt(now time.Duration) *watchdog {
	if w.shared && now >= 0 {
		return w
	}
	return &watchdog{epoch: w.epoch}
}

func (w *watchdog) watch(f *flight, now, timeout time.Duration) {
	const longest = schedule.Forever / 2 // keeps due from overflowing
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer == nil {
		w.armed, w.timer = schedule.Forever, time.AfterFunc(schedule.Forever, w.fire)
	}
	f.timeout = min(timeout, longest)
	f.due = now + f.timeout
	heap.Push(&w.flights, f)
	if f.due < w.armed {
		w.armed = f.due
		w.timer.Reset(f.timeout)
	}
}

// forget stops watching f, and reports whether it was in time.
func (w *watchdog) forget(f *flight) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if f.index < 0 {
		return false
	}
	heap.Remove(&w.flights, f.index)
	return true
}

func (w *watchdog) fire() {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Since(w.epoch)
	for w.armed = schedule.Forever; len(w.flights) > 0; {
		f := w.flights[0]
		if f.due > now {
			w.armed = f.due
			w.timer.Reset(f.due - now)
			return
		}
		if stalled, ok := f.progress.stalled(); ok && stalled < f.timeout {
			f.due = now + f.timeout - stalled
			heap.Fix(&w.flights, 0)
			continue
		}
		heap.Pop(&w.flights)
		f.body.ctx.end(ErrAttemptTimeout)
	}
}

type flightHeap []*flight

func (h flightHeap) Len() int           { return len(h) }
func (h flightHeap) Less(i, j int) bool { return h[i].due < h[j].due }

func (h flightHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *flightHeap) Push(x any) {
	f := x.(*flight)
	f.index, *h = len(*h), append(*h, f)
}

func (h *flightHeap) Pop() any {
	last := len(*h) - 1
	f := (*h)[last]
	f.index, (*h)[last], *h = -1, nil, (*h)[:last]
	return f
}
