// Package pace holds requests back until a server has room for them, going by what
// its answers say. It knows no protocol, and starts no goroutine.
//
// A pacer lets a request go when all of these agree:
//
//	quota     what the server has said of its limits
//	block     the wait that a refusal named
//	outage    whether the server answers at all
//	throttle  what its refusals have shown, for patient requests
package pace

import (
	"context"
	"hash/maphash"
	"sync"
	"time"

	"github.com/weir/weir/internal/expiring"
	"github.com/weir/weir/internal/waitq"
)

// stateTTL is how long an unused pacer is kept.
const stateTTL = time.Hour

// A Request asks for a turn.
type Request struct {
	// Account is the same for requests that share quotas.
	Account uint64
	// Route is a coarse and a finer name for the part of the API that is called. A server
	// says which resource a request drew on only afterwards, so that is guessed from this.
	Route [2]string
	Cost  int64
	// Patient requests are throttled, and wait out a long hold to see it checked.
	Patient bool
	// Wait says that it may wait, among at most MaxWaiters. Its context must then have a deadline.
	Wait       bool
	MaxWaiters int
}

// A Report is what an answer says of one of the server's quotas, as in headers.Quota.
type Report struct {
	Name                string
	Capacity, Remaining int64
	ResetAfter, Period  time.Duration
}

// A Kind is what an answer shows of the server.
type Kind uint8

// The kinds of Result.
const (
	Unknown Kind = iota // nothing
	Served              // it took the request
	Cached              // a cache answered for it
	Refused             // it has no room
	Failed              // it may be down
)

// A Result is how a request that was sent ended.
type Result struct {
	Kind Kind
	// Wait is how long a refusal, or a failure in an outage, holds the other requests.
	Wait time.Duration
	// Resource names the group of quotas that the request drew on, if the server has several.
	Resource string
	Quotas   []Report
}

// A Refusal is why a request got no turn.
type Refusal struct {
	// Full says that too many are waiting. Otherwise room would not come in time.
	Full bool
	// Down says that the server keeps failing.
	Down bool
	// RetryAfter is the soonest that there can be room, or zero if that is not known.
	RetryAfter time.Duration
}

// A Set holds a pacer for each account and resource.
type Set struct {
	seed maphash.Seed

	mu        sync.Mutex
	pacers    expiring.Map[pacerKey, *pacer]
	resources expiring.Map[uint64, uint64] // by route
}

type pacerKey struct {
	account, resource uint64
	patient           bool
}

// NewSet returns a Set that remembers maxKeys pacers, and as many routes.
func NewSet(maxKeys int) *Set {
	s := &Set{seed: maphash.MakeSeed()}
	s.pacers.Max, s.pacers.TTL, s.pacers.Busy = maxKeys, stateTTL, (*pacer).busy
	s.resources.Max, s.resources.TTL = maxKeys, stateTTL
	return s
}

// Acquire returns a turn when there is room for r.
func (s *Set) Acquire(ctx context.Context, r Request) (*Turn, *Refusal) {
	coarse := r.Account + maphash.String(s.seed, r.Route[0])
	routes := [2]uint64{coarse, r.Account + maphash.Comparable(s.seed, r.Route)}
	for p := s.find(r.Account, r.Patient, routes, ""); ; {
		t := &Turn{set: s, pacer: p, routes: routes, need: usage{1, min(r.Cost, maxCost)}}
		if no := p.acquire(ctx, t, r); no != nil {
			return nil, no
		}
		// An answer that came meanwhile may have named the resource.
		if p = s.find(r.Account, r.Patient, routes, ""); p.key == t.pacer.key {
			return t, nil
		}
		t.GiveBack()
	}
}

// find returns the pacer for a route, after noting its resource if one is named.
func (s *Set) find(account uint64, patient bool, routes [2]uint64, named string) *pacer {
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	route := routes[0]
	resource, known := s.resources.Get(route, now)
	if known {
		route = routes[1]
		if finer, ok := s.resources.Get(route, now); ok {
			resource = finer
		}
	}
	if said := maphash.String(s.seed, named); named != "" && said != resource {
		resource = said
		s.resources.Set(route, resource, now)
	}
	key := pacerKey{account, resource, patient}
	p, ok := s.pacers.Get(key, now)
	if !ok {
		p = &pacer{key: key, trust: leastTrust, checked: now, held: map[*waitq.Waiter[*Turn]]struct{}{}}
		if patient {
			p.throttle = &throttle{before: assumedRate}
		} else { // until the first answer, a quota that is due makes one request scout ahead
			p.quotas = []*quota{{patience: scoutPatience}}
		}
		s.pacers.Set(key, p, now)
	}
	return p
}

// A Turn is leave for one request to go. It ends with Done or GiveBack.
type Turn struct {
	set      *Set
	pacer    *pacer
	routes   [2]uint64
	need     usage
	deadline time.Time

	// Guarded by pacer.mu.
	answers    uint64    // the pacer's, when it went
	blocked    time.Time // the pacer's blockedUntil, when it went
	early      bool      // it went before a spent quota's reset
	probe      bool      // it went to check a long hold
	flight     flight
	retryAfter time.Duration
}

// Overtaken reports whether a refusal has blocked the pacer since t was given. It accepts nil.
func (t *Turn) Overtaken() bool {
	if t == nil {
		return false
	}
	p := t.pacer
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.blockedUntil.After(t.blocked) && time.Now().Before(p.blockedUntil)
}

// GiveBack ends a turn whose request was not sent. It accepts nil.
func (t *Turn) GiveBack() {
	if t != nil {
		t.pacer.giveBack(t)
	}
}

// Done ends a turn whose request was sent. It reports whether the server counts as down,
// so that the pacer bounds the load on it.
func (t *Turn) Done(r Result) (down bool) {
	if key := t.pacer.key; r.Resource != "" {
		if p := t.set.find(key.account, key.patient, t.routes, r.Resource); p != t.pacer {
			defer t.pacer.done(t, Result{Kind: Cached}) // once those that it holds can see the news
			t = p.adopt(t.need)
		}
	}
	return t.pacer.done(t, r)
}
