package shed_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/ratelimit/shed"
)

// minuteWithBurst sends n requests within spread, and others at each gap (zero for
// none). It returns the latencies of the burst's successes.
func minuteWithBurst(t *testing.T, s *shed.Shedder, n int, spread time.Duration, work func(context.Context) error, gap, others time.Duration) []time.Duration {
	t.Helper()
	var wg sync.WaitGroup
	wg.Go(func() { time.Sleep(time.Minute) })
	if gap > 0 {
		wg.Go(func() { offer(s, gap, time.Minute, takes(others)) })
	}
	served := offer(s, spread/time.Duration(n), spread, work)
	time.Sleep(time.Second)
	if limit := s.Stats().Limit; limit < 50 {
		t.Errorf("a burst left the limit at %d, want at least the 50 at which it rests", limit)
	}
	wg.Wait()
	return served
}

func jittered(d time.Duration) func(context.Context) error {
	var mu sync.Mutex
	r := rand.New(rand.NewPCG(1, 1))
	return func(context.Context) error {
		mu.Lock()
		need := time.Duration(float64(d) * (0.5 + r.Float64()))
		mu.Unlock()
		time.Sleep(need)
		return nil
	}
}

func TestRecurringBurstIsLearnt(t *testing.T) {
	for name, tc := range map[string]struct {
		n           int
		spread      time.Duration
		work        func(context.Context) error
		gap, others time.Duration
		lost        int // bursts that may lose requests
	}{
		"alone":               {400, 4 * ms, takes(500 * ms), 0, 0, 1},
		"among fast requests": {400, 4 * ms, takes(500 * ms), 20 * ms, 2 * ms, 1},
		"among slower ones":   {400, 4 * ms, takes(500 * ms), 50 * ms, 30 * ms, 1},
		"among its like":      {400, 4 * ms, takes(500 * ms), 200 * ms, 500 * ms, 1},
		"over a second":       {800, time.Second, takes(500 * ms), 50 * ms, 5 * ms, 2},
		"uneven":              {400, 4 * ms, jittered(500 * ms), 50 * ms, 5 * ms, 1},
		"slower":              {300, 3 * ms, takes(3 * time.Second), 50 * ms, 5 * ms, 2},
		"larger":              {2000, 20 * ms, takes(300 * ms), 50 * ms, 5 * ms, 3},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newShedder(t, shed.Config{})
				offer(s, max(tc.gap, 50*ms), 90*time.Second, takes(max(tc.others, ms)))
				for round := range 6 {
					if got := len(minuteWithBurst(t, s, tc.n, tc.spread, tc.work, tc.gap, tc.others)); got != tc.n && round >= tc.lost {
						t.Errorf("burst %d: served %d of %d, want all", round+1, got, tc.n)
					}
				}
			})
		})
	}
}

func TestBurstThatSlowsTheServiceIsNotLearnt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, work := newShedder(t, shed.Config{}), workers(4, 40*ms)
		offer(s, 50*ms, 90*time.Second, work)
		for round := range 6 {
			served := minuteWithBurst(t, s, 400, 4*ms, work, 100*ms, 40*ms)
			if slowest, limit := served[len(served)-1], s.Stats().Limit; round >= 2 && (slowest > 1600*ms || limit > 60) {
				t.Errorf("burst %d: the slowest took %v and the limit rests at %d, want at most 1.6s and about 50", round+1, slowest, limit)
			}
		}
	})
}

func TestAPauseOfTheClientsDoesNotEndAnOverload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, work := newShedder(t, shed.Config{}), workers(8, 20*ms)
		offer(s, 10*ms, time.Minute, work)
		sent, highest := 0, 0
		runFlows(s, 0, 5*time.Second, &flow{work: work, gap: func() time.Duration {
			if sent++; sent > 2000 {
				highest = max(highest, s.Stats().Limit)
			}
			if sent%1000 == 0 {
				return 60 * ms
			}
			return ms / 2
		}})
		if highest == 0 || highest > 24 {
			t.Errorf("after a second of overload the limit reached %d, want it to stay near the 8 workers", highest)
		}
	})
}

func TestLearntBurstNeitherHidesAnOverloadNorLastsForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShedder(t, shed.Config{InitialLimit: 50})
		for range 3 {
			minuteWithBurst(t, s, 400, 4*ms, takes(500*ms), 0, 0)
		}
		if limit := s.Stats().Limit; limit < 400 {
			t.Fatalf("the limit rests at %d after three bursts, want room for their 400", limit)
		}
		f := &flow{gap: about(2*ms, 1), work: workers(4, 40*ms)}
		runFlows(s, 15*time.Second, 5*time.Second, f)
		if len(f.served) < 450 || f.p99() > 120*ms {
			t.Errorf("under overload: served %d with p99 %v, want 450 of a capacity of 500, within 120ms", len(f.served), f.p99())
		}
		time.Sleep(26 * time.Hour)
		offer(s, 50*ms, time.Minute, takes(ms))
		if limit := s.Stats().Limit; limit != 50 {
			t.Errorf("the limit rests at %d a day later, want 50", limit)
		}
	})
}
