// Package pace holds requests back until a server has room for them, going by what
// its answers say. It knows no protocol, and starts no goroutine.
package pace

import (
	"context"
	"sync"
	"time"

	"github.com/weir/weir/internal/expiring"
	"github.com/weir/weir/internal/waitq"
)

// stateTTL is how long an unused pacer is kept.
const stateTTL = time.Hour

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
	Refused             // it is out of quota
)

// A Result is how a request that was sent ended.
type Result struct {
	Kind Kind
	// Wait is how long a refusal holds the other requests.
	Wait   time.Duration
	Quotas []Report
}

// A Refusal is why a request got no turn.
type Refusal struct {
	// Full says that too many are waiting. Otherwise room would not come in time.
	Full bool
	// RetryAfter is the soonest that there can be room, or zero if that is not known.
	RetryAfter time.Duration
}

// A Set holds a pacer for each key.
type Set struct {
	maxWaiters int

	mu    sync.Mutex
	known expiring.Map[uint64, *pacer]
}

// NewSet returns a Set that remembers maxKeys keys, at each of which maxWaiters may wait.
func NewSet(maxKeys, maxWaiters int) *Set {
	s := &Set{maxWaiters: maxWaiters}
	s.known.Max, s.known.TTL, s.known.Busy = maxKeys, stateTTL, (*pacer).busy
	return s
}

// Acquire returns a turn when key's quotas have room for cost. If wait is set, ctx must
// have a deadline.
func (s *Set) Acquire(ctx context.Context, key uint64, cost int64, wait bool) (*Turn, *Refusal) {
	return s.get(key).acquire(ctx, cost, wait)
}

func (s *Set) get(key uint64) *pacer {
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	p, ok := s.known.Get(key, now)
	if !ok {
		// Until the first answer, a quota that is due makes one request scout ahead.
		p = &pacer{quotas: []*quota{{patience: scoutPatience}}, held: map[*waitq.Waiter[*Turn]]struct{}{}}
		p.queue.Max = s.maxWaiters
		s.known.Set(key, p, now)
	}
	return p
}
