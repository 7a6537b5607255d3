package shed_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/ratelimit/shed"
)

// A flow is one kind of traffic. It counts the requests sent after it has settled.
type flow struct {
	tenant   func() string
	priority shed.Priority
	gap      func() time.Duration
	work     func(context.Context) error

	mu     sync.Mutex
	sent   int
	served []time.Duration
}

func named(name string) func() string            { return func() string { return name } }
func every(d time.Duration) func() time.Duration { return func() time.Duration { return d } }

func about(d time.Duration, seed int) func() time.Duration {
	r := rand.New(rand.NewPCG(uint64(seed), 1))
	return func() time.Duration { return time.Duration(r.ExpFloat64() * float64(d)) }
}

func (f *flow) share() float64 { return float64(len(f.served)) / float64(f.sent) }

func (f *flow) p99() time.Duration {
	return slices.Sorted(slices.Values(f.served))[len(f.served)*99/100]
}

func runFlows(s *shed.Shedder, settle, length time.Duration, flows ...*flow) {
	var wg sync.WaitGroup
	begin := time.Now()
	for _, f := range flows {
		wg.Go(func() {
			for ; time.Since(begin) < settle+length; time.Sleep(f.gap()) {
				req, sent := shed.Request{Priority: f.priority}, time.Now()
				if f.tenant != nil {
					req.Tenant = f.tenant()
				}
				wg.Go(func() {
					err := s.Serve(context.Background(), req, f.work)
					f.mu.Lock()
					defer f.mu.Unlock()
					if sent.Sub(begin) >= settle {
						if f.sent++; err == nil {
							f.served = append(f.served, time.Since(sent))
						}
					}
				})
			}
		})
	}
	wg.Wait()
}

func workers(n int, each time.Duration) func(context.Context) error {
	pool := make(chan struct{}, n)
	return func(context.Context) error {
		pool <- struct{}{}
		time.Sleep(each)
		<-pool
		return nil
	}
}

func TestSmallTenantsAreServedAndAFloodGetsTheRest(t *testing.T) {
	for name, tc := range map[string]struct {
		cfg     shed.Config
		workers int
		flood   time.Duration
		random  bool
	}{
		"adaptive, in step":      {shed.Config{}, 4, ms, false},
		"adaptive, at random":    {shed.Config{}, 4, ms, true},
		"adaptive, two workers":  {shed.Config{}, 2, ms, true},
		"adaptive, many workers": {shed.Config{}, 20, ms, false},
		"adaptive, mild flood":   {shed.Config{}, 4, 6 * ms, true},
		"fixed":                  {shed.Config{Limit: 4}, 4, ms, true},
		"fixed, one slot":        {shed.Config{Limit: 1}, 1, ms, false},
		"fixed, short queue":     {shed.Config{Limit: 20, MaxWaiters: 20}, 20, ms, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, work := newShedder(t, tc.cfg), workers(tc.workers, time.Duration(tc.workers)*5*ms)
				flows := []*flow{{tenant: named("flood"), gap: every(tc.flood), work: work}}
				for i := range 9 {
					f := &flow{tenant: named(fmt.Sprint(i)), gap: every(100 * ms), work: work}
					if tc.random {
						f.gap = about(100*ms, i)
					}
					flows = append(flows, f)
				}
				runFlows(s, 0, 15*time.Second, flows...)
				small := 0
				for i, f := range flows[1:] {
					if small += len(f.served); f.share() < 0.99 {
						t.Errorf("tenant %d: served %d of %d, want 99%%", i, len(f.served), f.sent)
					}
				}
				if got, rest := len(flows[0].served), 3000-small; got < rest*9/10 {
					t.Errorf("the flood got %d, want about the other %d", got, rest)
				}
				wantIdle(t, s)
			})
		})
	}
}

// A slow service frees its slots in bunches, and its limit takes seconds to settle.
func TestSmallTenantsOfASlowServiceAreServedOnceItsLimitHasSettled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		work := workers(100, 500*ms)
		flows := []*flow{{tenant: named("flood"), gap: every(ms), work: work}}
		for i := range 9 {
			flows = append(flows, &flow{tenant: named(fmt.Sprint(i)), gap: every(100 * ms), work: work})
		}
		runFlows(newShedder(t, shed.Config{}), 8*time.Second, 20*time.Second, flows...)
		for i, f := range flows[1:] {
			if f.share() < 0.99 {
				t.Errorf("tenant %d: served %d of %d, want 99%%", i, len(f.served), f.sent)
			}
		}
	})
}

func TestTenantsShareTheSlotsTimeWhateverARequestCosts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := &flow{tenant: named("slow"), gap: every(5 * ms), work: takes(200 * ms)}
		fast := &flow{tenant: named("fast"), gap: every(ms), work: takes(20 * ms)}
		runFlows(newShedder(t, shed.Config{Limit: 10}), 2*time.Second, 4*time.Second, slow, fast)
		if a, b := len(slow.served), len(fast.served); a < 90 || b < 900 {
			t.Errorf("served %d slow and %d fast, want five slots' worth of each: 100 and 1,000", a, b)
		}
	})
}

func TestPriorityComesBeforeFairness(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		high := &flow{tenant: named("a"), priority: shed.PriorityHigh, gap: every(6 * ms), work: takes(20 * ms)}
		b := &flow{tenant: named("b"), gap: every(2 * ms), work: takes(20 * ms)}
		c := &flow{tenant: named("c"), gap: every(100 * ms), work: takes(20 * ms)}
		runFlows(newShedder(t, shed.Config{Limit: 4}), 0, 4*time.Second, high, b, c)
		if high.share() < 1 || c.share() < 1 || len(b.served) == 0 {
			t.Errorf("served %.2f of the high priority, %.2f of the small tenant and %d of the flood; want all, all and some",
				high.share(), c.share(), len(b.served))
		}
	})
}

func TestOverloadByManyTenantsStillKeepsTheQueueShort(t *testing.T) {
	// A tenant that comes back from having no request may wait eight latencies again.
	for tenants, p99 := range map[int]time.Duration{1: 120 * ms, 3: 500 * ms, 8: 500 * ms, 30: 500 * ms, 1 << 30: 120 * ms} {
		synctest.Test(t, func(t *testing.T) {
			r := rand.New(rand.NewPCG(1, 1))
			f := &flow{tenant: func() string { return fmt.Sprint(r.IntN(tenants)) }, gap: about(2*ms, 1), work: workers(4, 40*ms)}
			runFlows(newShedder(t, shed.Config{}), 5*time.Second, 5*time.Second, f)
			if len(f.served) < 450 || f.p99() > p99 {
				t.Errorf("%d tenants: served %d with p99 %v, want 450 of a capacity of 500, within %v", tenants, len(f.served), f.p99(), p99)
			}
		})
	}
}
