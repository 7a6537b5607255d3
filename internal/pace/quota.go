package pace

import (
	"strings"
	"time"
)

const (
	maxQuotas = 16
	maxCost   = 1 << 40 // keeps sums of costs from overflowing

	// scoutPatience is how long held requests wait for the answer to the one that
	// went ahead. It halves with each further one, so all go within twice that.
	scoutPatience = time.Second
	// rounding is how far a reset given in whole seconds can be from the truth.
	rounding   = 2 * time.Second
	maxCaution = 5
)

// usage is what requests take from a quota of requests, and from one of tokens.
type usage struct{ requests, tokens int64 }

func (u *usage) add(o usage, sign int64) {
	u.requests += sign * o.requests
	u.tokens += sign * o.tokens
}

// An answer is what a pacer knows of one response.
type answer struct {
	turn    *Turn
	number  uint64
	at      time.Time
	refused bool
	wait    time.Duration
}

// A refill is how a spent quota is believed to come back. Servers say when it is
// whole, but a bucket or a sliding window has room long before.
//
//	unknown → gradual  its reset recedes as it is spent, a request sent early
//	                   passes, or a refusal names a wait well short of the reset
//	gradual → unknown  its reset passes, and it may next be spent another way
//	any     → atReset  a request sent early is told to wait for the reset
type refill uint8

const (
	refillUnknown refill = iota
	refillGradual
	refillAtReset
)

// A quota is what a pacer believes of one of the server's limits.
type quota struct {
	name   string
	tokens bool

	// From the answer with this number.
	number           uint64
	limit, remaining int64
	window           time.Duration
	seen, resetAt    time.Time
	named            bool // resetAt is the wait of a refusal

	refill     refill
	leastReset time.Duration // since remaining last rose
	caution    uint          // each step doubles the pause before an early request

	scoutAt  time.Time // when another may follow a scout that has not been answered
	patience time.Duration
}

func newQuota(name string) *quota {
	// What a request costs says nothing of how much output it will cause.
	lower := strings.ToLower(name)
	return &quota{name: name, tokens: strings.Contains(lower, "token") && !strings.Contains(lower, "output") && !strings.Contains(lower, "completion")}
}

func (q *quota) units(u usage) int64 {
	if q.tokens {
		return u.tokens
	}
	return u.requests
}

func (q *quota) lacks(need, flying usage) int64 { return q.units(need) + q.units(flying) - q.remaining }

func (q *quota) overLimit(need, flying usage) bool {
	return q.limit > 0 && q.units(flying) > 0 && q.units(need)+q.units(flying) > q.limit
}

// dueAt returns when the quota should have room for need, or zero for now.
func (q *quota) dueAt(need, flying usage) time.Time {
	lacks := q.lacks(need, flying)
	if lacks <= 0 {
		return time.Time{}
	}
	from := q.seen
	switch window := q.slidingWindow(); {
	case q.named || q.refill == refillAtReset || q.limit <= q.remaining:
		return q.resetAt
	case q.refill == refillGradual:
	case window > 0:
		from = q.resetAt.Add(-window)
	default:
		return q.resetAt
	}
	// One unit to spare covers a refill that is a little slower than it looks.
	share := float64(lacks+1) / float64(q.limit-q.remaining) * float64(uint(1)<<q.caution)
	return from.Add(time.Duration(min(share, 1) * float64(q.resetAt.Sub(from))))
}

// slidingWindow returns the period, if the reset lies more than one away: such a
// quota starts to refill one period before it. Where the server names no period,
// a minute, an hour and a day are tried.
func (q *quota) slidingWindow() time.Duration {
	reset := q.resetAt.Sub(q.seen)
	periods := []time.Duration{time.Minute, time.Hour, 24 * time.Hour}
	if q.window > 0 {
		periods = []time.Duration{q.window}
	}
	for _, period := range periods {
		// A second too much is only rounding, unless the reset falls on a period's edge.
		onEdge := q.resetAt.Sub(q.resetAt.Truncate(period)) < time.Second && period > rounding
		if over := reset - period; over <= period+rounding && (over > time.Second || over > 0 && onEdge) {
			return period
		}
	}
	return 0
}

// readyAt is dueAt, and later for a request that must wait for another's answer.
func (q *quota) readyAt(need, flying usage) time.Time {
	switch {
	case q.lacks(need, flying) <= 0:
		return time.Time{}
	case q.overLimit(need, flying):
		return time.Now().Add(stateTTL)
	}
	return later(q.dueAt(need, flying), q.scoutAt)
}

// take lets need go, and reports whether that is on a guess, before the reset.
func (q *quota) take(need, flying usage, now time.Time) (early bool) {
	if q.lacks(need, flying) <= 0 {
		return false
	}
	if now.Before(q.resetAt) {
		return true
	}
	q.scoutAt = now.Add(q.patience)
	q.patience /= 2
	return false
}

func (q *quota) learn(said Report, a answer) {
	// Answers to requests that were in flight together come in any order. The
	// lowest was the last, and so counts the others.
	if a.turn.answers < q.number && said.Remaining >= q.remaining && (!a.refused || q.number == a.number) {
		return
	}
	said.ResetAfter = min(said.ResetAfter, 365*24*time.Hour)
	if said.Capacity != q.limit {
		q.refill, q.caution, q.leastReset = refillUnknown, 0, said.ResetAfter
	}
	named := a.refused && said.Remaining < q.units(a.turn.need)
	q.inferRefill(said, a, named)
	if said.Remaining >= q.remaining || said.ResetAfter < q.leastReset {
		q.leastReset = said.ResetAfter
	}
	q.number, q.limit, q.remaining, q.window = a.number, said.Capacity, said.Remaining, said.Period
	q.seen, q.resetAt, q.named = a.at, a.at.Add(said.ResetAfter), named
	if named {
		q.resetAt = a.at.Add(min(a.wait, stateTTL))
	}
	q.scoutAt, q.patience = time.Time{}, scoutPatience
}

func (q *quota) inferRefill(said Report, a answer, named bool) {
	early := a.turn.early && q.lacks(a.turn.need, usage{}) > 0
	switch {
	case q.refill == refillAtReset:
	case named && a.wait < max(said.ResetAfter, q.resetAt.Sub(a.at))-rounding:
		if q.refill = refillGradual; early {
			q.caution = min(q.caution+1, maxCaution)
		}
	case named:
		if early {
			q.refill = refillAtReset
		}
	case early:
		if q.refill = refillGradual; q.caution > 0 && said.Remaining > 2*q.units(a.turn.need) {
			q.caution--
		}
	case !q.named && !a.at.Before(q.resetAt):
		q.refill = refillUnknown
	case said.Remaining < q.remaining && said.ResetAfter > q.leastReset+q.leastReset/2:
		q.refill = refillGradual
	}
}
