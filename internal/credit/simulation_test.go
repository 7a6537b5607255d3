package credit_test

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/weir/weir/internal/credit"
	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/internal/rig/quotatest"
)

const (
	ms    = 1000
	sec   = 1000 * ms
	epoch = 1_800_000_000 * sec
)

// A scenario is one run of a fleet on one key.
type scenario struct {
	seed     uint64
	limits   []quota.Values // load is a multiple of the first one's rate
	replicas int
	exact    int // how many of them run without local-first
	load     float64
	oneSided bool
	maxCost  int64
	faults   bool
	length   int64
}

// A world runs replicas and the store's model on one virtual clock, the store's.
type world struct {
	scenario
	rng    *rand.Rand
	set    *quota.Set
	now    int64
	events events
	store  quota.Book

	judge    quota.Book // one exact limiter, shown every admission as it happens
	rival    quota.Book // one exact limiter, shown every request
	accounts int

	requests, refused, rivalRefused int
	admitted, rivalAdmitted         int64 // in cost
	onCredit, overLimit             int
}

type event struct {
	at  int64
	run func()
}

type events []event

func (e events) Len() int           { return len(e) }
func (e events) Less(i, j int) bool { return e[i].at < e[j].at }
func (e events) Swap(i, j int)      { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)        { *e = append(*e, x.(event)) }
func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

func (w *world) after(delay int64, run func()) { heap.Push(&w.events, event{w.now + delay, run}) }

// send carries one message over the network, which with faults may delay or lose it.
func (w *world) send(deliver func()) {
	delay := 100 + w.rng.Int64N(400)
	if w.faults {
		switch w.rng.IntN(25) {
		case 0:
			return
		case 1:
			delay = w.rng.Int64N(2 * sec)
		case 2, 3, 4, 5:
			delay = w.rng.Int64N(200 * ms)
		}
	}
	w.after(delay, deliver)
}

func (w *world) admit(cost int64) {
	w.admitted += cost
	if n, _ := w.judge.Take(nil, w.set, w.now, cost, 1); n == 0 {
		w.overLimit++
	}
}

// A replica drives a credit.Account as redisstore does, on a clock of its own.
type replica struct {
	*world
	localFirst bool
	skew, ppm  int64
	demand     credit.Demand
	account    *credit.Account
	wakeAt     int64
}

func (r *replica) clock() int64 { return r.skew + r.now - epoch + (r.now-epoch)*r.ppm/1e6 }

func (r *replica) request(cost int64) {
	if a := r.account; a != nil {
		spent := a.Spend(new(credit.Estimate), r.clock(), cost, false)
		if a.Due() {
			r.tend(a)
		}
		if spent {
			r.onCredit++
			r.admit(cost)
			return
		}
	}
	r.send(func() {
		n, standings := r.store.Take(nil, r.set, r.now, cost, 1)
		if n == 1 {
			r.admit(cost)
		} else {
			r.refused++
		}
		_, st := quota.Tightest(standings)
		r.send(func() { r.decided(n == 1, st.Room, cost) })
	})
}

func (r *replica) decided(allowed bool, remaining, cost int64) {
	if r.account == nil {
		if r.demand.Add(r.clock(), r.set.LeaseLength(), cost); !r.localFirst || !r.demand.Busy() || !allowed {
			return
		}
		r.accounts++
		r.account = new(credit.Account)
		r.account.Open(r.set, fmt.Sprint("a", r.accounts), r.demand)
	}
	r.account.Decided(allowed, remaining, cost)
	r.tend(r.account)
}

func (r *replica) tend(a *credit.Account) {
	if a != r.account { // it has crashed since
		return
	}
	if call := a.Next(r.clock()); call != nil {
		r.send(func() {
			at := r.now
			grant, standings := r.store.Lease(nil, r.set, at, call.Reports, call.ID, call.Want)
			r.send(func() { a.Answered(call, at, grant, standings); r.tend(a) })
		})
	}
	at, live := a.WakeAt(r.clock())
	if !live {
		r.account = nil
	} else if at != r.wakeAt {
		delay := max(at-r.clock(), 1)
		if r.faults {
			delay += r.rng.Int64N(50 * ms) // timers run late
		}
		r.wakeAt = at
		r.after(delay, func() {
			if r.wakeAt == at {
				r.wakeAt = 0
				r.tend(a)
			}
		})
	}
}

func simulate(s scenario) *world {
	w := &world{scenario: s, rng: rand.New(rand.NewPCG(s.seed, 5)), set: quotatest.Set(s.limits...)}
	w.now = epoch + w.rng.Int64N(sec)
	fleet := make([]*replica, s.replicas)
	for i := range fleet {
		fleet[i] = &replica{world: w, localFirst: i < s.replicas-s.exact, skew: 10 * sec}
		if s.faults {
			fleet[i].skew, fleet[i].ppm = 5*sec+w.rng.Int64N(10*sec), w.rng.Int64N(1001)-500
		}
	}
	gap := float64(s.limits[0].Period) / float64(s.limits[0].Count) * float64(s.maxCost+1) / 2 / s.load
	end := w.now + s.length
	var arrive func()
	arrive = func() {
		r, cost := fleet[w.rng.IntN(len(fleet))], 1+w.rng.Int64N(s.maxCost)
		if s.oneSided {
			r = fleet[0]
		}
		w.arrive(r, cost)
		delay := int64(w.rng.ExpFloat64() * gap)
		if s.faults && w.rng.IntN(500) == 0 {
			delay += w.rng.Int64N(1500 * ms) // a lull, in which allowances fill
		}
		if w.now+delay < end {
			w.after(delay, arrive)
		}
	}
	for arrive(); len(w.events) > 0; {
		e := heap.Pop(&w.events).(event)
		w.now = e.at
		e.run()
	}
	return w
}

func (w *world) arrive(r *replica, cost int64) {
	w.requests++
	if n, _ := w.rival.Take(nil, w.set, w.now, cost, 1); n == 1 {
		w.rivalAdmitted += cost
	} else {
		w.rivalRefused++
	}
	if w.faults && w.rng.IntN(300) == 0 {
		r.account, r.demand = nil, credit.Demand{} // a crash and a restart
	}
	r.request(cost)
}

func perSecond(algorithm quota.Algorithm, count int64) quota.Values {
	return quota.Values{Algorithm: algorithm, Count: count, Capacity: count, Period: sec}
}

var leasing = []quota.Algorithm{quota.TokenBucket, quota.FixedWindow, quota.SlidingWindow}

func TestFleetNeverAdmitsMoreThanOneExactLimiter(t *testing.T) {
	t.Parallel()
	var onCredit, refused int
	for seed := range uint64(160) {
		rng := rand.New(rand.NewPCG(seed, 6))
		s := scenario{
			seed: seed, replicas: 1 + rng.IntN(8), load: []float64{0.5, 1, 2, 5, 50}[rng.IntN(5)],
			oneSided: rng.IntN(3) == 0, maxCost: 1 + 4*rng.Int64N(2), faults: seed%4 > 0,
		}
		s.exact = rng.IntN(s.replicas) / 2
		for i := range 1 + rng.Int64N(3) {
			limit := perSecond(leasing[rng.IntN(3)], (100+rng.Int64N(200))*(i+1))
			limit.Period, limit.PerRequest = (i+1)*sec+i, i == 2
			s.limits = append(s.limits, limit)
		}
		s.length = int64(min(6, 30/s.load) * sec)
		if seed == 1 {
			s.replicas, s.exact, s.oneSided, s.load, s.length = 100, 0, false, 2, 2*sec
			s.limits = []quota.Values{perSecond(quota.TokenBucket, 5000*s.maxCost)}
		}
		w := simulate(s)
		if w.overLimit > 0 {
			t.Errorf("%+v: %d admissions were over the limit", s, w.overLimit)
		}
		onCredit, refused = onCredit+w.onCredit, refused+w.refused
	}
	if onCredit < 20_000 || refused < 20_000 {
		t.Errorf("only %d requests passed on credit and %d were refused; the runs prove little", onCredit, refused)
	}
}

// eachFleet runs every algorithm on 1, 4 and 8 replicas, with even and one-sided traffic.
func eachFleet(load float64, length int64, check func(*world)) {
	for _, algorithm := range leasing {
		for _, replicas := range []int{1, 4, 8} {
			for _, oneSided := range []bool{false, true} {
				check(simulate(scenario{
					limits: []quota.Values{perSecond(algorithm, 500)}, replicas: replicas, oneSided: oneSided, load: load, maxCost: 1, length: length,
				}))
			}
		}
	}
}

func TestOverloadedFleetAdmitsNearlyAllThatOneLimiterWould(t *testing.T) {
	t.Parallel()
	eachFleet(5, 4*sec, func(w *world) {
		if w.admitted*100 < w.rivalAdmitted*98 || w.onCredit == 0 {
			t.Errorf("%+v: admitted %d, %d of them on credit; want 98%% of %d", w.scenario, w.admitted, w.onCredit, w.rivalAdmitted)
		}
	})
}

func TestFleetAtHalfLoadRefusesNoMoreThanOneLimiterWould(t *testing.T) {
	t.Parallel()
	eachFleet(0.5, 15*sec, func(w *world) {
		if (w.refused-w.rivalRefused)*1000 > w.requests || w.onCredit < w.requests/4 {
			t.Errorf("%+v: refused %d of %d, against %d, with %d on credit", w.scenario, w.refused, w.requests, w.rivalRefused, w.onCredit)
		}
	})
}
