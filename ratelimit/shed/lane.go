package shed

import (
	"container/heap"

	"github.com/weir/weir/internal/waitq"
)

// A lane holds the requests of one priority, in a line for each tenant. It
// keeps a tenant only while that has a request, so the slots and the queue bound
// its state.
type lane struct {
	waiting int
	hurry   int // zero while patient
	crowd   int // as hurry, for refusals that no tenant's backlog explains

	unnamed       tenant
	named         map[string]*tenant
	next, longest ranking // of the tenants that wait
	turns         uint64
}

type tenant struct {
	waitq.Queue[ticket]
	name     string
	requests int    // from their arrival to their end
	inFlight int    // those that hold a slot
	turn     uint64 // when it last got a slot, or began to wait
	hurry    int    // as lane.hurry, for its own refusals
	ranks    [2]int // its index in lane.next and lane.longest
}

func (l *lane) init(maxQueue int) {
	l.unnamed.Max, l.named = maxQueue, map[string]*tenant{}
	// Serving whoever holds the fewest shares the slots' time, whatever a request costs.
	l.next = ranking{id: 0, before: func(a, b *tenant) bool {
		return a.inFlight < b.inFlight || a.inFlight == b.inFlight && a.turn < b.turn
	}}
	l.longest = ranking{id: 1, before: func(a, b *tenant) bool {
		return a.Len() > b.Len() || a.Len() == b.Len() && a.turn < b.turn
	}}
}

// join counts one more request of the tenant with this name.
func (l *lane) join(name string) *tenant {
	who := &l.unnamed
	if name != "" {
		if who = l.named[name]; who == nil {
			who = &tenant{name: name}
			who.Max, l.named[name] = l.unnamed.Max, who
		}
	}
	who.requests++
	return who
}

func (l *lane) leave(who *tenant) {
	if who.requests--; who.requests == 0 {
		delete(l.named, who.name)
	}
}

func (l *lane) push(t ticket) *waitq.Waiter[ticket] {
	who := t.tenant
	w, _ := who.Push(0, t) // the gate's bound is the tighter
	if l.waiting++; who.Len() == 1 {
		l.turns++
		who.turn = l.turns
		heap.Push(&l.next, who)
		heap.Push(&l.longest, who)
	}
	l.rank(who)
	return w
}

// remove wakes w with err.
func (l *lane) remove(w *waitq.Waiter[ticket], err error) {
	who := w.Value.tenant
	w.Wake(err)
	if l.waiting--; who.Len() == 0 {
		heap.Remove(&l.next, who.ranks[l.next.id])
		heap.Remove(&l.longest, who.ranks[l.longest.id])
	}
	l.rank(who)
}

// rank moves a tenant to its place after a change.
func (l *lane) rank(who *tenant) {
	if who.Len() > 0 {
		heap.Fix(&l.next, who.ranks[l.next.id])
		heap.Fix(&l.longest, who.ranks[l.longest.id])
	}
}

// spares reports whether who is not to blame for a queue, and so may be patient
// in a hurried lane. One that was refused in a bad moment is forgiven while its line
// is short, or each refusal would bring on the next.
func (l *lane) spares(who *tenant) bool {
	return who != &l.unnamed && l.crowd == 0 && (who.hurry == 0 || l.short(who))
}

// short reports whether who's line is far from the longest.
func (l *lane) short(who *tenant) bool { return 4*who.Len() <= l.longest.first().Len() }

// A ranking is a heap of tenants.
type ranking struct {
	id      int // which of tenant.ranks it keeps
	before  func(a, b *tenant) bool
	tenants []*tenant
}

func (r *ranking) first() *tenant { return r.tenants[0] }

func (r *ranking) Len() int           { return len(r.tenants) }
func (r *ranking) Less(i, j int) bool { return r.before(r.tenants[i], r.tenants[j]) }

func (r *ranking) Swap(i, j int) {
	r.tenants[i], r.tenants[j] = r.tenants[j], r.tenants[i]
	r.tenants[i].ranks[r.id], r.tenants[j].ranks[r.id] = i, j
}

func (r *ranking) Push(x any) {
	who := x.(*tenant)
	who.ranks[r.id], r.tenants = len(r.tenants), append(r.tenants, who)
}

func (r *ranking) Pop() any {
	last := len(r.tenants) - 1
	who := r.tenants[last]
	r.tenants[last], r.tenants = nil, r.tenants[:last]
	return who
}
