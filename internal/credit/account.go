// Package credit is a replica's side of local-first limiting: it spends leases
// that the store has charged in advance. It does no I/O and reads no clock, so
// that a simulation can run it. Times are microseconds on the replica's monotonic
// clock, unless they say otherwise.
//
//	asked    → open      the reply grants it
//	asked    → closed    no reply in time; reported as unused, and a late one is ignored
//	open     → closed    it ends, is used up, or a cost does not fit; nothing is spent after this
//	closed   → reported  with the next call, by its end at the latest, until one is answered
//
// A lease ends its length after the call was sent, which is before the store began to count.
package credit

import (
	"slices"
	"strconv"

	"github.com/weir/weir/internal/quota"
)

const (
	callTimeout = 250_000
	retryPause  = 100_000
	// reportLife is how long after its lease a report is worth sending. By then
	// the store has dropped the lease as spent, so giving up is safe.
	reportLife = 1_500_000
)

// A Call is one exchange with the store.
type Call struct {
	ID      string // of the lease that it may grant
	Want    quota.Amount
	Reports []quota.Report

	sent int64
}

type lease struct {
	id           string
	amount, used quota.Amount
	end          int64
	offset       int64 // from the replica's clock to the store's, at most
}

// An Account is one key's credit on one replica. Its owner guards it with a lock,
// and calls Next after any other method, or after Spend only if Due.
type Account struct {
	set     *quota.Set
	counted quota.Amount // 1 for each field that some limit reads
	demand  Demand

	open     []lease      // oldest first
	left     quota.Amount // in all open leases
	low      quota.Amount // half the last grant
	closed   []lease
	reportBy int64 // when closed must be sent, if it is not empty

	name    string
	calls   uint64
	pending *Call
	pause   int64 // no call before this

	hungry  bool // a request has found credit low since the last call
	dry     bool // the store had too little room when last heard from
	due     bool
	stopped bool
	gaveUp  bool // stopped, and its last call failed

	// The tightest limit, as of the last answer.
	limit   int
	room    int64
	resetAt int64 // on the store's clock
}

// Open starts an Account. name must be unique among all replicas and their
// restarts, and be letters and digits.
func (a *Account) Open(set *quota.Set, name string, demand Demand) {
	*a = Account{set: set, name: name, demand: demand}
	for _, r := range set.Rules() {
		one := r.Only(1)
		a.counted = quota.Amount{Cost: a.counted.Cost | one.Cost, Requests: a.counted.Requests | one.Requests}
	}
}

// An Estimate describes the tightest limit to a request that passed on credit.
type Estimate struct {
	Limit     int
	Remaining int64
	Reset     int64
	At        int64 // on the store's clock
}

// Spend admits a request from credit, or reports false if the store must decide it.
func (a *Account) Spend(e *Estimate, now, cost int64, peek bool) bool {
	n := quota.Amount{Cost: cost * a.counted.Cost, Requests: a.counted.Requests}
	if !peek {
		a.demand.Add(now, a.set.LeaseLength(), cost)
	}
	for len(a.open) > 0 {
		l := &a.open[0]
		if now >= l.end || l.used.Cost+n.Cost > l.amount.Cost || l.used.Requests+n.Requests > l.amount.Requests {
			if peek {
				return false
			}
			a.closeOldest(now)
			continue
		}
		if !peek {
			l.used.Cost, l.used.Requests = l.used.Cost+n.Cost, l.used.Requests+n.Requests
			a.left.Cost, a.left.Requests = a.left.Cost-n.Cost, a.left.Requests-n.Requests
			if a.left.Cost < a.low.Cost || a.left.Requests < a.low.Requests {
				a.noteHunger()
			}
		}
		e.Limit, e.Remaining, e.At = a.limit, a.room+a.set.Rules()[a.limit].Of(a.left), now+l.offset
		e.Reset = max(a.resetAt-e.At, 0)
		return true
	}
	if !peek {
		a.noteHunger()
	}
	return false
}

func (a *Account) noteHunger() {
	if !a.hungry && !a.dry && a.pending == nil && a.demand.Busy() {
		a.hungry, a.due = true, true
	}
}

// Due reports whether Spend has left work for Next.
func (a *Account) Due() bool { return a.due }

// Decided takes note of a decision that the store made for this key.
func (a *Account) Decided(allowed bool, remaining, cost int64) {
	// Half the room is lent, and a lease is not worth a call for under two requests.
	a.dry = !allowed || remaining/4 < max(cost, 1) && a.counted.Requests == 0 || remaining < 4
	if len(a.open) == 0 {
		a.noteHunger()
	}
}

func (a *Account) closeOldest(now int64) {
	l := a.open[0]
	a.open = slices.Delete(a.open, 0, 1)
	a.left = quota.Amount{Cost: a.left.Cost - l.amount.Cost + l.used.Cost, Requests: a.left.Requests - l.amount.Requests + l.used.Requests}
	by := l.end
	if l.used != l.amount {
		by = now // another request can use the rest
	} else if len(a.open) == 0 && a.set.Shares() != nil {
		by = now // a share is passed only by what is known to be spent
	}
	a.queueReport(l, by)
}

func (a *Account) queueReport(l lease, by int64) {
	if len(a.closed) == 0 || by < a.reportBy {
		a.reportBy = by
	}
	a.closed, a.due = append(a.closed, l), true
}

// Next returns the call to make now, or nil. Its result goes to Answered or Failed.
func (a *Account) Next(now int64) *Call {
	if a.pending != nil && now >= a.pending.sent+callTimeout {
		a.Failed(a.pending, now)
	}
	for len(a.open) > 0 && (now >= a.open[0].end || a.stopped) {
		a.closeOldest(now)
	}
	a.due = false
	if a.pending != nil || a.gaveUp || now < a.pause && !a.stopped {
		return nil
	}
	a.closed = slices.DeleteFunc(a.closed, func(l lease) bool { return now > l.end+reportLife })
	ask := a.hungry && !a.dry && !a.stopped
	a.hungry = false
	if !ask && (len(a.closed) == 0 || now < a.reportBy && !a.stopped) {
		return nil
	}

	a.calls++
	a.pending = &Call{ID: a.name + "." + strconv.FormatUint(a.calls, 36), sent: now}
	if want := a.demand.want(); ask {
		a.pending.Want = quota.Amount{Cost: max(want.Cost, 2) * a.counted.Cost, Requests: want.Requests * a.counted.Requests}
	}
	for _, l := range a.closed {
		a.pending.Reports = append(a.pending.Reports, quota.Report{ID: l.id, Used: l.used})
	}
	return a.pending
}

// Answered takes the store's answer to call, made when its clock read at.
func (a *Account) Answered(call *Call, at int64, grant quota.Grant, standings []quota.Standing) {
	if call != a.pending {
		return
	}
	a.pending, a.closed = nil, slices.Delete(a.closed, 0, len(call.Reports))
	limit, st := quota.Tightest(standings)
	a.limit, a.room, a.resetAt = limit, st.Room, at+st.Reset
	if grant.Length == 0 {
		a.dry = a.dry || call.Want != quota.Amount{}
		return
	}
	a.open = append(a.open, lease{
		// A thousandth is left for the two clocks' drift.
		id: call.ID, amount: grant.Amount, end: call.sent + grant.Length*999/1000, offset: at - call.sent,
	})
	a.left = quota.Amount{Cost: a.left.Cost + grant.Amount.Cost, Requests: a.left.Requests + grant.Amount.Requests}
	a.low = quota.Amount{Cost: grant.Amount.Cost/2 + a.counted.Cost, Requests: grant.Amount.Requests/2 + a.counted.Requests}
}

// Failed gives up on call, which may or may not have reached the store.
func (a *Account) Failed(call *Call, now int64) {
	if call != a.pending {
		return
	}
	a.pending, a.pause, a.dry, a.gaveUp = nil, now+retryPause, true, a.stopped
	if call.Want != (quota.Amount{}) {
		a.queueReport(lease{id: call.ID, end: now + a.set.LeaseLength()}, now)
	}
}

// Stop ends all spending at the next call of Next, and has the credit returned.
func (a *Account) Stop() { a.stopped = true }

// Holds reports whether the store may be counting a lease of this Account's.
func (a *Account) Holds() bool { return len(a.open) > 0 || len(a.closed) > 0 || a.pending != nil }

// Unreported reports whether the store has yet to hear of a closed lease.
func (a *Account) Unreported() bool { return len(a.closed) > 0 }

// WakeAt returns when Next is needed again, or false if the Account can be dropped.
func (a *Account) WakeAt(now int64) (at int64, live bool) {
	at = a.demand.end + a.set.LeaseLength() // with no more requests, the key is quiet by then
	live = at > now && !a.stopped
	sooner := func(t int64) {
		if !live || t < at {
			at, live = t, true
		}
	}
	if len(a.open) > 0 {
		sooner(a.open[0].end)
	}
	if a.pending != nil {
		sooner(a.pending.sent + callTimeout)
	} else if len(a.closed) > 0 && !a.gaveUp {
		sooner(max(a.reportBy, a.pause))
	}
	return at, live
}
