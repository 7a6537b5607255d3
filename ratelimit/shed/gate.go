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
//
// A hurried lane stays patient with a tenant until that one's own line has stood
// too long, or until tenants that hold no slot cannot get one either.
type gate struct {
	limit, inFlight int
	aside           int // requests that run without a slot, while they wait for their clients
	maxQueue        int
	lanes           [PriorityCritical - PriorityLow + 1]lane // lowest first
	tuner           *tuner                                   // nil under a fixed limit
}

// A refusal adds this to a count of hurry, a spare slot takes it off, and an admission takes off one.
const hurryStep = 16

// hurry bounds a count, so that it outlasts an overload by a few latencies:
// longer than the slots go spare when the limit has just risen.
func (g *gate) hurry(count *int, by int) { *count = min(max(*count+by, 0), hurryStep*(64+4*g.limit)) }

// A ticket follows one request through the gate.
type ticket struct {
	priority         Priority
	tenant           *tenant
	arrived, decided time.Duration
	outcome          Outcome       // empty while it waits
	patience         time.Duration // how long it may wait for its client in a slot
}

func (t *ticket) lane() int { return int(t.priority - PriorityLow) }

// arrive settles t and returns nil, or returns a waiter whose copy of t is
// settled when the gate wakes it. Whoever is admitted must call finish or abandon.
func (g *gate) arrive(now time.Duration, t *ticket, tenant string) *waitq.Waiter[ticket] {
	if g.tuner != nil {
		g.rest(now)
		g.tuner.arrived(now, g.inFlight, g.queued())
		g.advance(now)
		t.patience = g.tuner.clientPatience()
	}
	own := t.lane()
	l := &g.lanes[own]
	t.decided, t.tenant = now, l.join(tenant)
	if l.waiting == 0 && g.room(own) > 0 {
		g.hold(t, 1)
		t.outcome = OutcomeAdmitted
		return nil
	}
	if g.queued() >= g.maxQueue && !g.displace(now, t) {
		t.outcome = OutcomeQueueFull
		g.refused(t)
		return nil
	}
	return l.push(*t)
}

// rest forgets an overload or a burst that is over.
func (g *gate) rest(now time.Duration) {
	if g.tuner == nil || g.queued() > 0 {
		return
	}
	if g.tuner.rested(now, g.inFlight) {
		for i := range g.lanes {
			g.lanes[i].hurry, g.lanes[i].crowd = 0, 0
		}
	}
	g.limit = g.tuner.current()
}

// displace makes room for t. It refuses the oldest waiter of the longest line in
// the lowest lane, unless that would only trade places with t.
func (g *gate) displace(now time.Duration, t *ticket) bool {
	for i := range t.lane() + 1 {
		if l := &g.lanes[i]; l.waiting > 0 {
			longest := l.longest.first()
			if i == t.lane() && longest.Len() <= t.tenant.Len()+1 {
				return false
			}
			g.wake(longest.Front(), now, OutcomeQueueFull)
			return true
		}
	}
	return false
}

// expire refuses a waiter that can wait no longer, unless it is settled.
func (g *gate) expire(now time.Duration, w *waitq.Waiter[ticket]) {
	if w.Value.outcome == "" {
		g.wake(w, now, OutcomeTimedOut)
	}
}

func (g *gate) wake(w *waitq.Waiter[ticket], now time.Duration, outcome Outcome) {
	t := &w.Value
	t.decided, t.outcome = now, outcome
	if l := &g.lanes[t.lane()]; outcome == OutcomeAdmitted {
		l.turns++
		t.tenant.turn = l.turns
		g.hold(t, 1)
		l.remove(w, nil)
	} else {
		l.remove(w, ErrOverloaded)
		g.refused(t)
	}
}

func (g *gate) refused(t *ticket) {
	g.lanes[t.lane()].leave(t.tenant)
	if g.tuner != nil {
		g.tuner.burst.refused++
	}
}

// hold changes the slots that t holds by n.
func (g *gate) hold(t *ticket, n int) {
	g.inFlight += n
	t.tenant.inFlight += n
	g.lanes[t.lane()].rank(t.tenant)
}

// A run is one request's time in a slot.
type run struct {
	admitted, started  time.Duration // between them it waited for a CPU
	clientWait         time.Duration // the part in which it waited for its client
	wholeWait          time.Duration // for its client, in the slot or out of it
	succeeded, excused bool          // an excused failure was the client's
}

// finish ends a request that ran.
func (g *gate) finish(now time.Duration, t *ticket, r run) {
	if g.tuner != nil {
		g.tuner.finished(now, r, g.inFlight)
	}
	g.abandon(now, t)
}

// abandon ends a request that holds a slot, and learns nothing from it.
func (g *gate) abandon(now time.Duration, t *ticket) {
	l := &g.lanes[t.lane()]
	l.leave(t.tenant)
	// After a cut, no slot is free until the excess has ended. While one tenant
	// alone holds more than the limit, the others need not wait for that.
	if held := t.tenant.inFlight; held > g.limit && g.highestWaiting() == l && l.next.first().inFlight < held/2 {
		g.admit(now, l, l.next.first())
	}
	g.free(now, t)
}

// setAside frees the slot of a request that has held it for clientWait while it
// waited for its client.
func (g *gate) setAside(now time.Duration, t *ticket, clientWait time.Duration) {
	g.tuner.setAside(now, clientWait, g.inFlight)
	g.aside++
	g.free(now, t)
}

// takeBack gives such a request a slot again, over the limit if need be. It may
// hold a lock or a connection that the others wait for.
func (g *gate) takeBack(now time.Duration, t *ticket) {
	g.tuner.window.track(now, g.inFlight)
	g.aside--
	g.hold(t, 1)
}

func (g *gate) free(now time.Duration, t *ticket) {
	g.hold(t, -1)
	for i := len(g.lanes) - 1; i >= 0 && g.lanes[i].waiting == 0 && g.inFlight < g.limit; i-- {
		g.hurry(&g.lanes[i].hurry, -hurryStep)
		g.hurry(&g.lanes[i].crowd, -hurryStep)
	}
	g.advance(now)
}

// advance refuses those who have waited too long, and gives free slots to the rest.
func (g *gate) advance(now time.Duration) {
	if g.tuner != nil {
		g.limit = g.tuner.current()
	}
	for i := len(g.lanes) - 1; i >= 0; i-- {
		for l := &g.lanes[i]; l.waiting > 0; {
			next, longest := l.next.first(), l.longest.first()
			if g.overdue(now, i, longest) {
				g.timeOut(now, l, longest)
			} else if next != longest && g.overdue(now, i, next) {
				g.timeOut(now, l, next)
			} else if g.room(i) > 0 {
				g.admit(now, l, next)
			} else {
				break
			}
		}
	}
}

func (g *gate) admit(now time.Duration, l *lane, who *tenant) {
	if who.inFlight > 0 { // so the slot was spare to those that hold none
		g.hurry(&l.crowd, -hurryStep)
	}
	g.hurry(&l.crowd, -1)
	g.hurry(&l.hurry, -1)
	g.hurry(&who.hurry, -1)
	g.wake(who.Front(), now, OutcomeAdmitted)
}

func (g *gate) timeOut(now time.Duration, l *lane, who *tenant) {
	if who.inFlight == 0 && who.hurry == 0 {
		g.hurry(&l.crowd, hurryStep)
	}
	g.hurry(&l.hurry, hurryStep)
	g.hurry(&who.hurry, hurryStep)
	g.wake(who.Front(), now, OutcomeTimedOut)
}

// room returns the slots that lane i may take. A probe is at the expense of the
// lowest lane and of hurried ones: the others keep the limit that they had.
func (g *gate) room(i int) int {
	limit := g.limit
	if g.tuner != nil {
		if g.tuner.probeFrom > limit && g.lanes[i].hurry == 0 && !g.lowest(i) {
			limit = g.tuner.probeFrom
		}
		limit = min(limit, g.tuner.max-g.aside)
	}
	return limit - g.inFlight
}

// lowest reports whether no lane below i is waiting or refusing.
func (g *gate) lowest(i int) bool {
	for below := range i {
		if l := &g.lanes[below]; l.hurry > 0 || l.waiting > 0 {
			return false
		}
	}
	return true
}

// overdue reports whether the first in a tenant's line has waited too long.
func (g *gate) overdue(now time.Duration, i int, who *tenant) bool {
	l, waited := &g.lanes[i], now-who.Front().Value.arrived
	switch {
	case g.tuner == nil:
		return false
	case l.waiting <= g.room(i): // never refuse a request and leave a slot empty
		return false
	case l.hurry > 0 && !l.spares(who):
		return waited > g.tuner.shortWait()
	}
	lowest := g.lowest(i) && !l.short(who)
	return g.tuner.outlastsBurst(waited, lowest, g.queued() >= g.maxQueue)
}

func (g *gate) highestWaiting() *lane {
	for i := len(g.lanes) - 1; i >= 0; i-- {
		if g.lanes[i].waiting > 0 {
			return &g.lanes[i]
		}
	}
	return nil
}

func (g *gate) queued() (n int) {
	for i := range g.lanes {
		n += g.lanes[i].waiting
	}
	return n
}
