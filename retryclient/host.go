package retryclient

import (
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/expiring"
	"github.com/weir/weir/internal/schedule"
)

const (
	// stateTTL is how long unused state is kept for a host or a paced quota.
	stateTTL = time.Hour
	// idleClosePause keeps one silent host from forever emptying the pool of the others.
	idleClosePause = 10 * time.Second
)

type hosts struct {
	budget schedule.BudgetRules
	latest atomic.Pointer[host] // spares a run of calls to one host the lock

	mu         sync.Mutex
	known      expiring.Map[string, *host]
	idleClosed time.Time
}

type host struct {
	name     string
	plain    bool         // name is its own spelling under either scheme
	lookedUp atomic.Int64 // on the Transport's clock
	budget   *schedule.Budget
	answers  atomic.Uint64
	http1    atomic.Bool // its latest answer was HTTP/1, where a timeout ends the connection
	silent   atomic.Bool // an attempt timed out with no answer to any other meanwhile
}

func (hs *hosts) init(size int, budget schedule.BudgetRules) {
	hs.budget = budget
	hs.known.Max, hs.known.TTL = size, max(stateTTL, budget.Window)
}

// nameOf is hostOf, and quicker for the latest host.
func (hs *hosts) nameOf(u *url.URL) string {
	if h := hs.latest.Load(); h != nil && h.plain && h.name == u.Host {
		return h.name
	}
	return hostOf(u)
}

// call counts a call's first attempt at a host, and returns the host.
func (hs *hosts) call(name string, now time.Duration) *host {
	h := hs.latest.Load()
	if h == nil || h.name != name || now-time.Duration(h.lookedUp.Load()) > time.Second {
		h = hs.lookUp(name, time.Now())
		h.lookedUp.Store(int64(now))
	}
	h.budget.Call(now)
	return h
}

func (hs *hosts) lookUp(name string, now time.Time) *host {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	h, ok := hs.known.Get(name, now)
	if !ok {
		h = &host{name: strings.Clone(name), budget: schedule.NewBudget(hs.budget)} // name is a slice of the whole URL
		h.plain = !strings.HasSuffix(name, ":80") && !strings.HasSuffix(name, ":443")
		hs.known.Set(h.name, h, now)
	}
	hs.latest.Store(h)
	return h
}

func (h *host) answered(resp *http.Response) {
	h.answers.Add(1)
	if http1 := resp.ProtoMajor == 1; h.http1.Load() != http1 {
		h.http1.Store(http1)
	}
}

// timedOut records a timeout of an attempt that began after that many answers.
func (h *host) timedOut(answers uint64) {
	if !h.http1.Load() && h.answers.Load() == answers {
		h.silent.Store(true)
	}
}

// leaveSilentConnection returns req, changed if need be to get off an HTTP/2
// connection that has gone silent, which net/http would go on using.
//
// Closing the connection could cut other requests. So it is closed only if it is
// idle, and otherwise Close on this request retires it for all later ones.
func (t *Transport) leaveSilentConnection(h *host, req *http.Request) *http.Request {
	if !h.silent.Load() || req.Header["Upgrade"] != nil || !h.silent.Swap(false) {
		return req
	}
	hs := &t.hosts
	hs.mu.Lock()
	due := time.Since(hs.idleClosed) >= idleClosePause
	if due {
		hs.idleClosed = time.Now()
	}
	hs.mu.Unlock()
	if due {
		t.CloseIdleConnections()
	}
	last := *req
	last.Close = true
	return &last
}
