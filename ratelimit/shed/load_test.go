package shed_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/ratelimit/shed"
)

// offer calls Do at even intervals, and returns the sorted latencies of the successes.
func offer(s *shed.Shedder, every, length time.Duration, work func(context.Context) error) (served []time.Duration) {
	var mu sync.Mutex
	var wg sync.WaitGroup
	for range length / every {
		wg.Go(func() {
			begin := time.Now()
			if s.Do(context.Background(), 0, work) == nil {
				mu.Lock()
				defer mu.Unlock()
				served = append(served, time.Since(begin))
			}
		})
		time.Sleep(every)
	}
	wg.Wait()
	slices.Sort(served)
	return served
}

// pooled is a service of 4 workers that each take 40 ms, so 100 requests a second.
func pooled(timeout time.Duration) func(context.Context) error {
	workers := make(chan struct{}, 4)
	return func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		select {
		case workers <- struct{}{}:
			defer func() { <-workers }()
		case <-ctx.Done():
			return ctx.Err()
		}
		select {
		case <-time.After(40 * ms):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func TestDoAdaptsToOverload(t *testing.T) {
	for name, timeout := range map[string]time.Duration{"no timeout": time.Hour, "timeouts hide the queue": 100 * ms} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, work := newShedder(t, shed.Config{}), pooled(timeout)
				offer(s, 2*ms, 4*time.Second, work)
				served := offer(s, 2*ms, 5*time.Second, work)
				if len(served) < 450 {
					t.Fatalf("served %d, want at least 450 of a capacity of 500", len(served))
				}
				if p99 := served[len(served)*99/100]; p99 > 120*ms {
					t.Errorf("p99 is %v, want at most 120ms", p99)
				}
			})
		})
	}
}

func TestPauseInAnOverloadDoesNotLookLikeLostCapacity(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, work := newShedder(t, shed.Config{InitialLimit: 8}), pooled(time.Hour)
		offer(s, 2*ms, time.Second, work)
		for round := range 5 {
			offer(s, 2*ms, 500*ms, work)
			time.Sleep(time.Minute)
			if got := len(offer(s, 14*ms, 700*ms, work)); got != 50 {
				t.Errorf("round %d: served %d of 50 at 70%% of capacity, want all", round, got)
			}
		}
	})
}

func takes(d time.Duration) func(context.Context) error {
	return func(context.Context) error { time.Sleep(d); return nil }
}

func TestBurstThatFitsIsServedWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShedder(t, shed.Config{})
		if got := len(offer(s, time.Microsecond, 1000*time.Microsecond, takes(100*ms))); got != 1000 {
			t.Errorf("served %d of a burst of 1000 at the start, want all", got)
		}
		offer(s, 100*ms, 2*time.Minute, takes(100*ms))
		if limit := s.Stats().Limit; limit != 50 {
			t.Errorf("the limit rests at %d, want 50", limit)
		}
		if got := len(offer(s, time.Microsecond, 400*time.Microsecond, takes(100*ms))); got != 400 {
			t.Errorf("served %d of a burst of 400, want all", got)
		}
	})
}

func TestBurstOfSlowRequestsAfterFastOnesIsServedWhole(t *testing.T) {
	for name, before := range map[string]func(*shed.Shedder){
		"far faster":      func(s *shed.Shedder) { offer(s, 10*ms, 10*time.Second, takes(ms/10)) },
		"somewhat faster": func(s *shed.Shedder) { offer(s, 50*ms, 30*time.Second, takes(20*ms)) },
		"an overload": func(s *shed.Shedder) {
			offer(s, 2*ms, 4*time.Second, pooled(time.Hour))
			time.Sleep(time.Second)
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newShedder(t, shed.Config{})
			before(s)
			if got := len(offer(s, time.Microsecond, 250*time.Microsecond, takes(100*ms))); got != 250 {
				t.Errorf("after %s: served %d of a burst of 250, want all", name, got)
			}
		})
	}
}

func TestLimitGrowsForRequestsThatAreSlowByNature(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShedder(t, shed.Config{})
		if got := len(offer(s, 100*ms, 3*time.Minute, takes(time.Minute))); got != 1800 {
			t.Errorf("served %d of 1800 that take a minute each, want all", got)
		}
	})
}

func TestRequestsThatNeverEndCannotWedgeTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShedder(t, shed.Config{InitialLimit: 4})
		offer(s, 20*ms, time.Second, takes(10*ms))
		var stuck []*call
		for range s.Stats().Limit {
			stuck = append(stuck, start(t.Context(), s, 0, time.Hour))
		}
		offer(s, 20*ms, 10*time.Second, takes(10*ms))
		if got := len(offer(s, 20*ms, 10*time.Second, takes(10*ms))); got != 500 {
			t.Errorf("served %d of 500 beside the stuck requests, want all", got)
		}
		for _, c := range stuck {
			<-c.done
		}
	})
}

func TestRequestsThatOutlastACutCannotWedgeTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShedder(t, shed.Config{InitialLimit: 10})
		var stuck []*call
		for range 7 {
			stuck = append(stuck, start(t.Context(), s, 0, time.Hour))
		}
		offer(s, 5*ms, 2*time.Second, func(context.Context) error { time.Sleep(50 * ms); return context.DeadlineExceeded })
		if limit := s.Stats().Limit; limit >= 7 {
			t.Fatalf("the limit is %d after failures, want it below the 7 stuck requests", limit)
		}
		offer(s, 50*ms, 20*time.Second, takes(10*ms))
		if got := len(offer(s, 50*ms, 5*time.Second, takes(10*ms))); got != 100 {
			t.Errorf("served %d of 100 beside the stuck requests, want all", got)
		}
		for _, c := range stuck {
			<-c.done
		}
	})
}

func TestLimitRecoversAfterEverythingFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShedder(t, shed.Config{MinLimit: 2, MaxLimit: 30})
		offer(s, 5*ms, 2*time.Second, takes(50*ms))
		offer(s, 5*ms, 15*time.Second, func(context.Context) error { time.Sleep(300 * ms); return context.DeadlineExceeded })
		if limit := s.Stats().Limit; limit != 2 {
			t.Errorf("the limit is %d while all requests time out, want MinLimit 2", limit)
		}
		offer(s, 5*ms, 5*time.Second, takes(50*ms))
		if got := len(offer(s, 5*ms, 2*time.Second, takes(50*ms))); got != 400 || s.Stats().Limit > 30 {
			t.Errorf("served %d of 400 with limit %d, want all, within MaxLimit 30", got, s.Stats().Limit)
		}
	})
}
