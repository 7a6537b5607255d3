package retryclient

import (
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/expiring"
	"github.com/weir/weir/internal/schedule"
)

const (
	// stateTTL is how long unused state is kept for a host.
	stateTTL = time.Hour
	// idleClosePause keeps one silent host from forever emptying the pool of the others.
	idleClosePause = 10 * time.Second
)

type hosts struct {
	budget schedule.BudgetRules

	mu         sync.Mutex
	known      expiring.Map[string, *host]
	idleClosed time.Time
}

type host struct {
	budget  *schedule.Budget
	answers atomic.Uint64
	http1   atomic.Bool // its latest answer was HTTP/1, where a timeout ends the connection
	silent  atomic.Bool // an attempt timed out with no answer to any other meanwhile
}

func (hs *hosts) init(size int, budget schedule.BudgetRules) {
	hs.budget = budget
	hs.known.Max, hs.known.TTL = size, max(stateTTL, budget.Window)
}

func (hs *hosts) get(name string) *host {
	now := time.Now()
	hs.mu.Lock()
	defer hs.mu.Unlock()
	h, ok := hs.known.Get(name, now)
	if !ok {
		h = &host{budget: schedule.NewBudget(hs.budget)}
		hs.known.Set(strings.Clone(name), h, now) // name is a slice of the whole URL
	}
	return h
}

func (h *host) answered(resp *http.Response) {
	h.answers.Add(1)
	h.http1.Store(resp.ProtoMajor == 1)
}

// timedOut records a timeout of an attempt that began after that many answers.
func (h *host) timedOut(answers uint64) {
	if !h.http1.Load() && h.answers.Load() == answers {
		h.silent.Store(true)
	}
}

// leaveSilentConnection gets off an HTTP/2 connection that has gone silent, which
// net/http would go on using. It reports whether req must have Close set.
//
// Closing the connection could cut other requests. So it is closed only if it is
// idle, and otherwise Close on this request retires it for all later ones.
func (t *Transport) leaveSilentConnection(h *host, inner http.RoundTripper, req *http.Request) bool {
	if !h.silent.Load() || req.Header["Upgrade"] != nil || !h.silent.Swap(false) {
		return false
	}
	hs := &t.hosts
	hs.mu.Lock()
	due := time.Since(hs.idleClosed) >= idleClosePause
	if due {
		hs.idleClosed = time.Now()
	}
	hs.mu.Unlock()
	if due {
		closeIdle(inner)
	}
	return true
}
