// Package compare times several implementations of one job in turns, so that a
// machine whose speed drifts treats them all alike.
package compare

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"
)

// A Contender is one implementation of the job.
type Contender struct {
	Name string
	// Run does the job n times. Several callers run it at once, each with its own number.
	Run func(caller, n int)
}

// A Plan says how to time the contenders.
type Plan struct {
	Callers int           // goroutines; zero means 1
	Cores   int           // GOMAXPROCS; zero leaves it
	Rounds  int           // turns for each contender; zero means 9
	Turn    time.Duration // about how long one turn takes; zero means 60 ms
}

// A Result is one contender's measurements.
type Result struct {
	Name   string
	Nanos  []float64 // wall time for one job, in each round
	Allocs float64   // allocations for one job, in the whole process
	Jobs   int       // jobs done in the timed rounds
}

// Run times the contenders, starting each round with a different one.
func Run(p Plan, contenders ...Contender) []Result {
	p.Callers = max(p.Callers, 1)
	if p.Rounds == 0 {
		p.Rounds = 9
	}
	if p.Turn == 0 {
		p.Turn = 60 * time.Millisecond
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(p.Cores))

	results, sizes := make([]Result, len(contenders)), make([]int, len(contenders))
	for i, c := range contenders {
		results[i].Name, sizes[i] = c.Name, p.size(c)
	}
	for round := range p.Rounds {
		for j := range contenders {
			i := (j + round) % len(contenders)
			took, allocs := p.turn(contenders[i], sizes[i])
			jobs := sizes[i] * p.Callers
			r := &results[i]
			r.Nanos = append(r.Nanos, float64(took)/float64(jobs))
			r.Allocs += float64(allocs) / float64(jobs*p.Rounds)
			r.Jobs += jobs
		}
	}
	return results
}

// size warms c up, and returns how many jobs for each caller fill a turn.
func (p Plan) size(c Contender) int {
	c.Run(0, 1)
	for n := 1; ; n *= 2 {
		if took, _ := p.turn(c, n); took >= p.Turn/2 {
			return max(1, int(float64(n)*float64(p.Turn)/float64(took)))
		}
	}
}

func (p Plan) turn(c Contender, n int) (took time.Duration, allocs uint64) {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	var wg sync.WaitGroup
	start := time.Now()
	for caller := range p.Callers {
		wg.Go(func() { c.Run(caller, n) })
	}
	wg.Wait()
	took = time.Since(start)
	runtime.ReadMemStats(&after)
	return took, after.Mallocs - before.Mallocs
}

// Median returns the middle round's time for one job, in nanoseconds.
func (r Result) Median() float64 { return median(r.Nanos) }

// Minus returns what r adds to base, round by round.
func (r Result) Minus(base Result) Result {
	r.Nanos = slices.Clone(r.Nanos)
	for i := range r.Nanos {
		r.Nanos[i] -= base.Nanos[i]
	}
	r.Allocs -= base.Allocs
	return r
}

// SpeedOver returns how many times faster r is than peer: the median of the rounds' ratios.
func (r Result) SpeedOver(peer Result) float64 {
	ratios := make([]float64, len(r.Nanos))
	for i := range ratios {
		ratios[i] = peer.Nanos[i] / r.Nanos[i]
	}
	return median(ratios)
}

// Print writes one row's table, with Weir's result first, and returns Weir's
// speed over the best of the peers.
func Print(title string, weir Result, peers ...Result) float64 {
	fmt.Printf("\n%s\n  %-28s %11.1f ns %6.2f allocs\n", title, weir.Name, weir.Median(), weir.Allocs)
	ratios := make([]float64, len(peers))
	for i, peer := range peers {
		ratios[i] = weir.SpeedOver(peer)
		fmt.Printf("  %-28s %11.1f ns %6.2f allocs   Weir is %.2fx as fast\n", peer.Name, peer.Median(), peer.Allocs, ratios[i])
	}
	return slices.Min(ratios)
}

// Verdict prints whether a target holds.
func Verdict(met bool, format string, args ...any) {
	word := "MISSED"
	if met {
		word = "met"
	}
	fmt.Printf("  target %s: %s\n", word, fmt.Sprintf(format, args...))
}

func median(xs []float64) float64 { return slices.Sorted(slices.Values(xs))[len(xs)/2] }
