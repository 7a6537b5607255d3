package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/bench/internal/compare"
	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/ratelimit/shed"
	"github.com/weir/weir/store/memstore"
)

// A stack is the example's wrappers on a memory store, around a handler that echoes.
type stack struct {
	http.Handler
	ahead atomic.Int64 // how far the store's clock is set forward
}

func newStack() (*stack, error) {
	s := new(stack)
	st := memstore.New(memstore.Config{Now: func() time.Time { return time.Now().Add(time.Duration(s.ahead.Load())) }})
	limiter, limitErr := ratelimit.New(ratelimit.Config{Name: "api", Store: st, Limits: []ratelimit.Limit{ratelimit.PerDay(100)}})
	runner, runErr := idempotency.New(idempotency.Config{Name: "payments", Store: st})
	// It never refuses, so that each size does all of its work.
	shedder, shedErr := shed.New(shed.Config{MinLimit: 10_000})
	if err := errors.Join(limitErr, runErr, shedErr); err != nil {
		return nil, err
	}
	account := middleware.ByHeader("Account")
	s.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
	s.Handler = middleware.Idempotency(runner, middleware.IdempotencyConfig{Scope: account})(s.Handler)
	s.Handler = middleware.Shed(shedder, middleware.ShedConfig{})(s.Handler)
	s.Handler = middleware.RateLimit(limiter, middleware.RateLimitConfig{Key: account})(s.Handler)
	s.Handler = middleware.Deadline(time.Minute, middleware.DeadlineConfig{})(s.Handler)
	return s, nil
}

// A size is some callers who each send one request for each of their own keys.
type size struct{ callers, keys, body int }

func (s *stack) send(z size) error {
	var wg sync.WaitGroup
	var failed atomic.Int64
	body := bytes.Repeat([]byte("x"), z.body)
	for caller := range z.callers {
		wg.Go(func() {
			for i := range z.keys {
				key := strconv.Itoa(caller*z.keys + i)
				req, _ := http.NewRequest(http.MethodPost, "/payments", bytes.NewReader(body)) // the URL is valid
				req.Header = http.Header{"Account": {key}, "Idempotency-Key": {key}}
				rec := httptest.NewRecorder()
				if s.ServeHTTP(rec, req); rec.Code != http.StatusOK || rec.Body.Len() != z.body {
					failed.Add(1)
				}
			}
		})
	}
	if wg.Wait(); failed.Load() > 0 {
		return fmt.Errorf("%d requests of %+v failed", failed.Load(), z)
	}
	return nil
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC() // the second empties the pools
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

// cost returns the seconds that z takes on a new stack, and the bytes that it then holds.
func cost(z size) (seconds, held float64, err error) {
	before := liveHeap()
	s, err := newStack()
	if err != nil {
		return 0, 0, err
	}
	start := time.Now()
	err = s.send(z)
	seconds, held = time.Since(start).Seconds(), liveHeap()-before
	runtime.KeepAlive(s)
	return seconds, held, err
}

func checkScaling() error {
	fmt.Println("\nten times the size, and so the work: the wrappers in process, on memory")
	for _, row := range []struct {
		title        string
		small, large size
	}{
		{"keys", size{2, 2_500, 100}, size{2, 25_000, 100}},
		{"callers", size{50, 100, 100}, size{500, 100, 100}},
		{"body size", size{2, 250, 10 << 10}, size{2, 250, 100 << 10}},
	} {
		var times, bytes []float64
		for range 7 {
			smallTime, smallBytes, smallErr := cost(row.small)
			largeTime, largeBytes, largeErr := cost(row.large)
			if err := errors.Join(smallErr, largeErr); err != nil {
				return err
			}
			times, bytes = append(times, largeTime/smallTime), append(bytes, largeBytes/smallBytes)
		}
		slices.Sort(times)
		slices.Sort(bytes)
		fmt.Printf("  %-10s %+v to %+v\n", row.title, row.small, row.large)
		compare.Verdict(times[3] <= 10, "at most 10x the time: %.1fx (rounds from %.1fx to %.1fx)", times[3], times[0], times[6])
		compare.Verdict(bytes[3] <= 10, "at most 10x the memory: %.1fx", bytes[3])
	}
	return checkReturn()
}

// checkReturn loads a stack, lets everything expire, and compares what is left with the start.
func checkReturn() error {
	s, err := newStack()
	if err != nil {
		return err
	}
	// A memory store sweeps during calls, so a trickle on a few keys goes on.
	trickle := func() error {
		for range 500 {
			s.ahead.Add(int64(time.Hour))
			if err := s.send(size{1, 100, 1 << 10}); err != nil {
				return err
			}
		}
		return nil
	}
	if err := trickle(); err != nil {
		return err
	}
	heap, goroutines := liveHeap(), runtime.NumGoroutine()
	if err := s.send(size{100, 1_000, 1 << 10}); err != nil {
		return err
	}
	peak := liveHeap()
	if err := trickle(); err != nil {
		return err
	}
	after, left := liveHeap(), runtime.NumGoroutine()
	runtime.KeepAlive(s)
	const mib = 1 << 20
	fmt.Printf("\n100,000 keys, and then their expiry\n")
	compare.Verdict(after-heap <= (peak-heap)/100, "the heap returns to within 1%% of its growth: %.1f MiB, then %.1f, then %.1f", heap/mib, peak/mib, after/mib)
	compare.Verdict(left <= goroutines, "goroutines return to their start: %d before, %d after", goroutines, left)
	return nil
}
