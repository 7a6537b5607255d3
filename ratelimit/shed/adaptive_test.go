package shed

import (
	"flag"
	"fmt"
	"testing"
	"time"
)

var seeds = flag.Uint64("seeds", 0, "simulate every service with this many seeds; 0 takes two services and one seed")

const sec = time.Second

type service struct {
	model   model
	workers int
	work    workload
}

// each runs check on every service with every seed.
func each(t *testing.T, services []service, check func(*testing.T, uint64, service)) {
	if *seeds == 0 {
		services = services[:min(2, len(services))]
	}
	for i, s := range services {
		t.Run(fmt.Sprintf("%s of %d, %s", s.model, s.workers, s.work.name), func(t *testing.T) {
			for seed := range max(*seeds, 1) {
				check(t, seed*100+uint64(i), s)
			}
		})
	}
}

var services = []service{
	{pool, 4, steady(40 * ms)},
	{shared, 8, steady(60 * ms)},
	{pool, 20, steady(100 * ms)},
	{thrash, 8, steady(50 * ms)},
	{pool, 16, exponential(50 * ms)},
}

func (s service) at(length time.Duration, load float64) phase {
	return phase{length: length, workers: s.workers, work: s.work, load: load}
}

func wantHealthy(t *testing.T, seed uint64, when string, got *tally) {
	t.Helper()
	t.Logf("seed %d, %s: throughput %.3f, p99 %.2f×", seed, when, got.goodput(), got.slowdown())
	if got.goodput() < 0.9 || got.slowdown() > 3 {
		t.Errorf("seed %d, %s: throughput is %.3f of capacity and p99 %.2f× unloaded, want at least 0.9 and at most 3",
			seed, when, got.goodput(), got.slowdown())
	}
}

func TestAdaptiveLimitHoldsThroughputAndLatencyAtFiveTimesCapacity(t *testing.T) {
	each(t, services, func(t *testing.T, seed uint64, s service) {
		settle := 5 * sec
		if s.model == thrash { // it is slow to get rid of the initial limit's requests
			settle = 15 * sec
		}
		cold := simulate(seed, s.model, Config{}, s.at(settle, 5), s.at(25*sec, 5))
		wantHealthy(t, seed, "started under overload", cold[1])
		warm := simulate(seed, s.model, Config{}, s.at(30*sec, 0.5), s.at(3*sec, 5), s.at(25*sec, 5))
		wantHealthy(t, seed, "overloaded after calm", warm[2])
	})
}

func TestSimulationShowsTheHarmOfNoLimit(t *testing.T) {
	s := services[0]
	got := simulate(1, s.model, Config{Limit: 1 << 30}, s.at(5*sec, 5))[0]
	if got.slowdown() < 50 {
		t.Errorf("p99 is %.1f× unloaded with no limit, want over 50×", got.slowdown())
	}
}

func TestHighPriorityIsServedWhenItAloneFits(t *testing.T) {
	each(t, services, func(t *testing.T, seed uint64, s service) {
		for _, share := range []float64{0.5, 0.85} {
			p := s.at(20*sec, 5)
			p.high = share
			got := simulate(seed, s.model, Config{}, s.at(30*sec, 0.5), p)[1]
			if got.highServed*100 < got.highSent*99 || got.goodput() < 0.9 {
				t.Errorf("seed %d, high priority at %v of capacity: served %d of %d with throughput %.3f, want 99%% and 0.9",
					seed, share, got.highServed, got.highSent, got.goodput())
			}
		}
	})
}

func TestAdaptiveLimitFollowsCapacityDownAndUp(t *testing.T) {
	each(t, services, func(t *testing.T, seed uint64, s service) {
		fewer, slower := s, s
		fewer.workers /= 4
		slower.work = s.work.times(3)
		for name, weak := range map[string]service{"a quarter of the workers": fewer, "thrice the work": slower} {
			load := 5 * s.at(0, 1).capacity() / weak.at(0, 1).capacity() // demand stays as it was
			got := simulate(seed, s.model, Config{},
				s.at(10*sec, 5), weak.at(10*sec, load), weak.at(30*sec, load), s.at(10*sec, 5), s.at(20*sec, 5))
			wantHealthy(t, seed, "with "+name, got[2])
			wantHealthy(t, seed, "recovered from "+name, got[4])
		}
	})
}

func TestNothingIsShedAtHalfLoadWithMixedRoutes(t *testing.T) {
	each(t, []service{
		{pool, 4, mixed(2*ms, 200*ms, 0.1)},
		{pool, 16, mixed(5*ms, sec, 0.02)},
		{shared, 8, mixed(5*ms, 100*ms, 0.5)},
		{pool, 150, mixed(20*ms, 2*sec, 0.1)},
		{pool, 200, exponential(400 * ms)},
	}, func(t *testing.T, seed uint64, s service) {
		if got := simulate(seed, s.model, Config{}, s.at(60*sec, 0.5))[0]; got.shed() > 0 {
			t.Errorf("seed %d: shed %d of %d, want none", seed, got.shed(), got.sent)
		}
		if got := simulate(seed, s.model, Config{}, s.at(10*sec, 3), s.at(20*sec, 0.5), s.at(20*sec, 0.5))[2]; got.shed() > 0 {
			t.Errorf("seed %d, after an overload: shed %d of %d, want none", seed, got.shed(), got.sent)
		}
	})
}

// With this seed the first requests are all fast, so the base starts ten times too low.
func TestProbeEndsWhenSlowRequestsKeepItFromGoingLower(t *testing.T) {
	s := service{pool, 150, mixed(20*ms, 2*sec, 0.1)}
	if got := simulate(1803, s.model, Config{}, s.at(10*sec, 3), s.at(20*sec, 0.5), s.at(20*sec, 0.5))[2]; got.shed() > 0 {
		t.Errorf("shed %d of %d at half load, want none", got.shed(), got.sent)
	}
}

func TestNothingIsShedWhenTheMixOfRoutesShifts(t *testing.T) {
	each(t, []service{{pool, 16, steady(20 * ms)}}, func(t *testing.T, seed uint64, s service) {
		slow := s
		slow.work = mixed(20*ms, 800*ms, 0.5)
		for i, got := range simulate(seed, s.model, Config{}, s.at(10*sec, 0.5), slow.at(30*sec, 0.5), s.at(10*sec, 0.5)) {
			if got.shed() > 0 {
				t.Errorf("seed %d, phase %d: shed %d of %d, want none", seed, i, got.shed(), got.sent)
			}
		}
	})
}
