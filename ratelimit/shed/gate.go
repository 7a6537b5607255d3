package shed

import (
	"time"

	"github.com/weir/weir/internal/waitq"
)

// A gate hands out slots. It reads no clock and takes no lock: its owner
// passes the time, as an offset from any epoch, and serialises the calls.
//
// Each priority has a lane, which is patient or hurried. A patient lane lets
// requests wait out a burst. Under an adaptive limit it becomes hurried once a
// queue has stood for too long to be a burst: from then on it refuses whoever
// has waited more than a part of the usual latency, since a standing queue adds
// delay and no throughput. It is patient again when slots have gone spare as
// often as it has refused, when it has admitted many for each refusal, or
// after a rest.
type gate struct {
	limit, inFlight int
	maxQueue        int
	lanes           [PriorityCritical - PriorityLow + 1]lane // lowest first
	tuner           *tuner                                   // nil under a fixed limit
}

type lane struct {
	waitq.Queue[ticket]
	hurry int // zero while patient
}

// A refusal adds this to lane.hurry, a spare slot takes it off, and an admission takes off one.
const hurryStep = 16

// maxHurry bounds lane.hurry, so that hurry outlasts an overload by a few
// latencies: longer than the slots go spare when the limit has just risen.
func (g *gate) maxHurry() int { return hurryStep * (64 + 4*g.limit) }

// A ticket follows one request through the gate.
type ticket struct {
	priority         Priority
	arrived, decided time.Duration
	outcome          Outcome // empty while it waits
}

// arrive settles t and returns nil, or returns a waiter whose copy of t is
// settled when the gate wakes it.
func (g *gate) arrive(now time.Duration, t *ticket) *waitq.Waiter[ticket] {
	if g.tuner != nil {
		if g.tuner.rested(now, g.inFlight) {
			for i := range g.lanes {
				g.lanes[i].hurry = 0
			}
		}
		g.limit = g.tuner.arrived(now, g.inFlight)
		g.advance(now)
	}
	t.decided = now
	own := int(t.priority - PriorityLow)
	if g.room(own) > 0 && g.lanes[own].Len() == 0 {
		g.inFlight++
		t.outcome = OutcomeAdmitted
		return nil
	}
	if g.queued() >= g.maxQueue && !g.displaceBelow(now, own) {
		t.outcome = OutcomeQueueFull
		return nil
	}
	w, _ := g.lanes[own].Push(0, *t) // maxQueue is the tighter bound
	return w
}

// displaceBelow refuses the oldest waiter of the lowest lane below own.
func (g *gate) displaceBelow(now time.Duration, own int) bool {
	for i := range own {
		if w := g.lanes[i].Front(); w != nil {
			wake(w, now, OutcomeQueueFull)
			return true
		}
	}
	return false
}

// A run is one request's time in a slot.
type run struct {
	admitted, started time.Duration // between them it waited for a CPU
	succeeded         bool
}

// finish frees the slot of a request that ran.
func (g *gate) finish(now time.Duration, r run) {
	if g.tuner != nil {
		g.limit = g.tuner.finished(now, r, g.inFlight)
	}
	g.free(now)
}

func (g *gate) free(now time.Duration) {
	g.inFlight--
	for i := len(g.lanes) - 1; i >= 0 && g.lanes[i].Len() == 0 && g.inFlight < g.limit; i-- {
		g.lanes[i].hurry = max(g.lanes[i].hurry-hurryStep, 0)
	}
	g.advance(now)
}

// advance refuses those who have waited too long, and gives free slots to the rest.
func (g *gate) advance(now time.Duration) {
	for i := len(g.lanes) - 1; i >= 0; i-- {
		l := &g.lanes[i]
		for w := l.Front(); w != nil; w = l.Front() {
			if g.overdue(i, now-w.Value.arrived) {
				l.hurry = min(l.hurry+hurryStep, g.maxHurry())
				wake(w, now, OutcomeTimedOut)
			} else if g.room(i) > 0 {
				g.inFlight++
				l.hurry = max(l.hurry-1, 0)
				wake(w, now, OutcomeAdmitted)
			} else {
				break
			}
		}
	}
}

// room returns the slots that lane i may take. A probe is at the expense of the
// lowest lane and of hurried ones: the others keep the limit that they had.
func (g *gate) room(i int) int {
	if g.tuner != nil && g.tuner.probeFrom > g.limit && g.lanes[i].hurry == 0 && !g.lowest(i) {
		return g.tuner.probeFrom - g.inFlight
	}
	return g.limit - g.inFlight
}

// lowest reports whether no lane below i is waiting or refusing.
func (g *gate) lowest(i int) bool {
	for below := range i {
		if l := &g.lanes[below]; l.hurry > 0 || l.Len() > 0 {
			return false
		}
	}
	return true
}

func (g *gate) overdue(i int, waited time.Duration) bool {
	switch l := &g.lanes[i]; {
	case g.tuner == nil:
		return false
	case l.Len() <= g.room(i): // never refuse a request and leave a slot empty
		return false
	case l.hurry > 0:
		return waited > g.tuner.shortWait()
	}
	return g.tuner.outlastsBurst(waited, g.lowest(i), g.queued() >= g.maxQueue)
}

func (g *gate) queued() (n int) {
	for i := range g.lanes {
		n += g.lanes[i].Len()
	}
	return n
}

func wake(w *waitq.Waiter[ticket], now time.Duration, outcome Outcome) {
	w.Value.decided, w.Value.outcome = now, outcome
	if outcome == OutcomeAdmitted {
		w.Wake(nil)
	} else {
		w.Wake(ErrOverloaded)
	}
}
