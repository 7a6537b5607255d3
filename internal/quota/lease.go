package quota

import "slices"

// A lease is credit that one replica may spend without asking. Only Redis hands
// it out; this file is the model that its Lua is tested against, and that the
// fleet's simulation runs on.
//
//	granted   charged to every limit at once, and held
//	returned  the replica says what it used; the rest goes back
//	dropped   never returned: a second after its end, it counts as wholly spent
type lease struct {
	id             string
	amount, at, to int64
}

// MaxLeaseLength bounds the life of every lease, in microseconds.
const MaxLeaseLength = 250_000

const (
	minLeaseLength = 1_000 // a shorter one would end before its reply came
	leaseGrace     = 1_000_000
	reportTime     = 50_000 // from a lease's end until its replica has surely reported
	maxLeases      = 512    // for each limit of a key
)

// LeaseLength returns the longest life of a lease in microseconds, or 0 if these
// limits allow none.
func (s *Set) LeaseLength() int64 { return s.leaseLength }

func leaseLength(rules []Rule) int64 {
	length := int64(MaxLeaseLength)
	for _, r := range rules {
		if r.Algorithm == SlidingLog || r.Lockout > 0 { // credit that lay unused could lock a key out
			return 0
		}
		length = min(length, r.fill.whole/4) // a window's fill time is its period
	}
	if length < minLeaseLength {
		return 0
	}
	return length
}

func (m *Meter) held() (sum int64) {
	for _, l := range m.leases {
		sum += l.amount
	}
	return sum
}

func (m *Meter) dropLeases(now int64) {
	for len(m.leases) > 0 && m.leases[0].to+leaseGrace <= now {
		if r := m.Rule; r.Algorithm == TokenBucket {
			m.State = r.refill(m.State, m.leases[0].to+leaseGrace, r.timeFor(m.held()))
		}
		m.leases = m.leases[1:]
	}
}

// keepUntil returns when the allowance is whole even if no lease is returned.
func (m *Meter) keepUntil() int64 {
	if len(m.leases) == 0 {
		return m.wholeAt()
	}
	until := m.leases[len(m.leases)-1].to + leaseGrace
	if m.Rule.Algorithm == TokenBucket {
		until += m.Rule.timeFor(m.held()).whole + 1
	}
	return max(until, m.wholeAt())
}

// waitFor returns the time until there is room for n, given that there is less
// now. Where held credit is what is missing, that is when it should be back.
func (m *Meter) waitFor(now, room, n int64) int64 {
	at := m.readyAt(n)
	for _, l := range m.leases {
		if m.Rule.Algorithm != TokenBucket && l.at != m.State.A {
			continue // it would go back to an earlier window
		}
		if room += l.amount; room >= n {
			if now < l.to+reportTime {
				return min(at, l.to+reportTime) - now
			}
			return min(at, l.to+leaseGrace) - now
		}
	}
	return at - now
}

// A Report says how much of a lease was used. None of it is spent afterwards.
type Report struct {
	ID   string
	Used Amount
}

// A Grant is the answer to a request for credit.
type Grant struct {
	Amount Amount
	Length int64 // microseconds; 0 if nothing was granted
}

// Lease takes back the reported leases, and then grants up to want under the
// given id. It appends each limit's Standing to out.
func (b *Book) Lease(out []Standing, set *Set, now int64, reports []Report, id string, want Amount) (Grant, []Standing) {
	meters, _ := b.open(set, now)
	grant := Grant{Amount: want, Length: set.leaseLength}
	if b.lock.holds(now) {
		grant.Length = 0
	}
	for i := range meters {
		m := &meters[i]
		for _, report := range reports {
			m.takeBack(report)
		}
		grant = m.narrow(grant, set.shares, now)
	}
	if grant.Length < minLeaseLength {
		grant = Grant{}
	}
	for i := range meters {
		if grant.Length > 0 {
			meters[i].grant(now, id, grant)
		}
		out = append(out, Standing{Room: meters[i].room(now), Reset: max(meters[i].wholeAt()-now, 0)})
	}
	b.save(now)
	return grant, out
}

func (m *Meter) takeBack(report Report) {
	i := slices.IndexFunc(m.leases, func(l lease) bool { return l.id == report.ID })
	if i < 0 {
		return
	}
	l := m.leases[i]
	m.leases = slices.Concat(m.leases[:i], m.leases[i+1:])
	m.State = m.Rule.giveBack(m.State, l.at, max(l.amount-m.Rule.Of(report.Used), 0))
}

// narrow cuts g down to what this limit can lend: half its room, so that other
// replicas find some, and no further than its window's edge. The room ends at a
// share that is still to be reported, which only Take can do.
func (m *Meter) narrow(g Grant, shares []int, now int64) Grant {
	r, amount := m.Rule, &g.Amount.Cost
	if r.PerRequest {
		amount = &g.Amount.Requests
	}
	*amount = min(*amount, max(m.nextShare(shares)-m.used(now), 0)/2)
	if *amount < 2 || len(m.leases) >= maxLeases {
		g.Length = 0
	}
	if r.Algorithm != TokenBucket {
		g.Length = min(g.Length, m.State.A+r.Period-now)
	}
	return g
}

func (m *Meter) grant(now int64, id string, g Grant) {
	l := lease{id: id, amount: m.Rule.Of(g.Amount), at: now, to: now + g.Length}
	if m.Rule.Algorithm != TokenBucket {
		l.at = m.State.A
	}
	m.charge(now, l.amount)
	i := len(m.leases)
	for i > 0 && m.leases[i-1].to > l.to {
		i--
	}
	m.leases = slices.Concat(m.leases[:i], []lease{l}, m.leases[i:])
}
