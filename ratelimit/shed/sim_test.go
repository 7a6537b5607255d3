package shed

import (
	"container/heap"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/weir/weir/internal/waitq"
)

// This file simulates a service behind the real gate and tuner, event by event.

const ms = time.Millisecond

// A workload draws the time that one request needs when it meets no queue.
type workload struct {
	name string
	mean time.Duration
	draw func(*rand.Rand) time.Duration
}

func steady(mean time.Duration) workload {
	return workload{"steady " + mean.String(), mean, func(r *rand.Rand) time.Duration {
		return time.Duration(float64(mean) * (0.9 + 0.2*r.Float64()))
	}}
}

func exponential(mean time.Duration) workload {
	return workload{"exponential " + mean.String(), mean, func(r *rand.Rand) time.Duration {
		return time.Duration(float64(mean) * r.ExpFloat64())
	}}
}

func mixed(fast, slow time.Duration, slowShare float64) workload {
	mean := time.Duration(float64(fast)*(1-slowShare) + float64(slow)*slowShare)
	return workload{fast.String() + " and " + slow.String(), mean, func(r *rand.Rand) time.Duration {
		if r.Float64() < slowShare {
			return steady(slow).draw(r)
		}
		return steady(fast).draw(r)
	}}
}

func (w workload) times(n int) workload {
	return workload{w.name, time.Duration(n) * w.mean, func(r *rand.Rand) time.Duration { return time.Duration(n) * w.draw(r) }}
}

// A phase is a stretch of constant conditions. Loads are multiples of its capacity.
type phase struct {
	length     time.Duration
	workers    int
	work       workload
	load, high float64 // high is the part of load that has PriorityHigh
}

func (p phase) capacity() float64 { return float64(p.workers) / p.work.mean.Seconds() }

// A tally is what happened in one phase.
type tally struct {
	phase
	sent, served, highSent, highServed int             // of the requests sent in it
	latencies, needs                   []time.Duration // of those that finished in it; latencies include the wait
}

func (t *tally) goodput() float64 {
	return float64(len(t.latencies)) / t.length.Seconds() / t.capacity()
}
func (t *tally) shed() int { return t.sent - t.served }

// slowdown is the p99 of latency over the p99 that the same requests have with no load.
func (t *tally) slowdown() float64 { return float64(p99(t.latencies)) / float64(p99(t.needs)) }

func p99(ds []time.Duration) time.Duration {
	if len(ds) == 0 {
		return math.MaxInt64
	}
	slices.Sort(ds)
	return ds[len(ds)*99/100]
}

type job struct {
	ticket
	tally  *tally
	need   time.Duration
	done   float64 // on the service's own clock
	waiter *waitq.Waiter[ticket]
}

type jobHeap []*job

func (h jobHeap) Len() int           { return len(h) }
func (h jobHeap) Less(i, j int) bool { return h[i].done < h[j].done }
func (h jobHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *jobHeap) Push(j any)        { *h = append(*h, j.(*job)) }
func (h *jobHeap) Pop() any {
	j := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return j
}

// A model says what the service does with more requests than it has workers.
type model string

const (
	pool   model = "pool"   // they queue, as for database connections
	shared model = "shared" // all slow down alike, as on a CPU
	thrash model = "thrash" // as shared, and contention wastes capacity
)

type sim struct {
	model   model
	shedder *Shedder
	now     time.Duration
	current *tally

	waiting [len(gate{}.lanes)][]*job
	backlog []*job // admitted, and without a worker
	running jobHeap
	clock   float64 // nanoseconds of work that a running job has been given
}

// simulate sends Poisson arrivals through the phases, and lets the last requests finish.
func simulate(seed uint64, m model, cfg Config, phases ...phase) []*tally {
	shedder, err := New(cfg)
	if err != nil {
		panic(err)
	}
	s, r := &sim{model: m, shedder: shedder}, rand.New(rand.NewPCG(seed, 1))
	var tallies []*tally
	for _, p := range phases {
		s.current = &tally{phase: p}
		tallies = append(tallies, s.current)
		for end := s.now + p.length; s.now < end; {
			s.runUntil(s.now + seconds(r.ExpFloat64()/(p.load*p.capacity())))
			j := &job{tally: s.current, need: p.work.draw(r)}
			if r.Float64() < p.high/p.load {
				j.priority = PriorityHigh
				j.tally.highSent++
			}
			s.send(j)
		}
	}
	s.current = &tally{phase: s.current.phase}
	s.runUntil(s.now + time.Hour)
	return tallies
}

func (s *sim) send(j *job) {
	j.tally.sent++
	j.arrived = s.now
	if j.waiter = s.shedder.gate.arrive(s.now, &j.ticket, ""); j.waiter != nil {
		j.waiter.Value.decided = -1
		s.waiting[j.priority-PriorityLow] = append(s.waiting[j.priority-PriorityLow], j)
	} else if j.outcome == OutcomeAdmitted {
		s.backlog = append(s.backlog, j)
	}
	s.dispatch()
}

// dispatch does what the waiters' goroutines and the service's workers would.
func (s *sim) dispatch() {
	for i, line := range s.waiting {
		for ; len(line) > 0; line = line[1:] {
			j := line[0]
			if j.waiter.Value.decided < 0 {
				if s.now-j.arrived < s.shedder.maxWait {
					break
				}
				s.shedder.gate.expire(s.now, j.waiter)
			} else if j.ticket = j.waiter.Value; j.outcome == OutcomeAdmitted {
				s.backlog = append(s.backlog, j)
			}
		}
		s.waiting[i] = line
	}
	for ; len(s.backlog) > 0 && (s.model != pool || len(s.running) < s.current.workers); s.backlog = s.backlog[1:] {
		s.backlog[0].done = s.clock + float64(s.backlog[0].need)
		heap.Push(&s.running, s.backlog[0])
	}
}

func (s *sim) speed() float64 {
	excess := float64(len(s.running)) / float64(s.current.workers)
	switch {
	case s.model == pool || excess <= 1:
		return 1
	case s.model == thrash:
		return 1 / excess / (1 + 0.05*(excess-1))
	}
	return 1 / excess
}

func (s *sim) runUntil(end time.Duration) {
	for len(s.running) > 0 {
		j := s.running[0]
		at := s.now + time.Duration(max(j.done-s.clock, 0)/s.speed())
		if at > end {
			break
		}
		s.now, s.clock = at, max(j.done, s.clock)
		s.dispatch()
		heap.Pop(&s.running)
		s.current.latencies = append(s.current.latencies, s.now-j.arrived)
		s.current.needs = append(s.current.needs, j.need)
		j.tally.served++
		if j.priority == PriorityHigh {
			j.tally.highServed++
		}
		s.shedder.gate.finish(s.now, &j.ticket, run{admitted: j.decided, started: j.decided, succeeded: true})
		s.dispatch()
	}
	s.clock += float64(end-s.now) * s.speed()
	s.now = end
}
