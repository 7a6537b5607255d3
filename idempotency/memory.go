package idempotency

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/weir/weir/internal/shares"
	"github.com/weir/weir/store"
)

const (
	// A result above largeResult waits until fewer than sendWindow bytes of such
	// results are on their way to the store, so that each has its Timeout to itself.
	largeResult = 64 << 10
	sendWindow  = 8 << 20
)

var errNoMemory = fmt.Errorf("%w: Config.MaxBytesInFlight is reached, or this scope's share of it", ErrUnavailable)

// memory accounts for what calls hold: their payloads, and their results until
// those are saved. A result is never dropped for want of room. Instead, work that
// has yet to start is refused, and a result that has yet to be written waits.
type memory struct {
	window  *semaphore.Weighted
	sending atomic.Int64  // large results on their way, or waiting for the window
	saved   chan struct{} // gives a turn to one result that waits

	// expected is a moving average of result sizes, by scope. It is set aside for
	// work that starts. Scopes that share a place only blur each other's guess.
	expected [1024]atomic.Int64

	mu   sync.Mutex
	room shares.Room
}

func (m *memory) init(size int64) {
	m.window, m.room.Size, m.saved = semaphore.NewWeighted(sendWindow), size, make(chan struct{})
}

func (m *memory) expectation(scope uint64) *atomic.Int64 {
	return &m.expected[scope>>1%uint64(len(m.expected))]
}

// take sets n bytes aside, unless the scope has had its share.
func (m *memory) take(scope uint64, n int64) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	ok := m.room.Admits(scope, 1)
	if ok {
		m.room.Add(scope, n)
	}
	return ok
}

// add changes what a scope holds, whether or not there is room.
func (m *memory) add(scope uint64, n int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.room.Add(scope, n)
}

// short reports whether scope has no room, and results that are being saved may make some.
func (m *memory) short(scope uint64) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.sending.Load() > 0 && !m.room.Admits(scope, 1)
}

// Grow implements work.Control. While memory is short, each large result that is
// saved lets one more be written, so none waits for another scope to fall silent.
func (h *holder) Grow(size int64) {
	m := &h.runner.memory
	for size > max(h.reserved, largeResult) && !h.hadTurn && m.short(h.claim.Scope) && !h.runner.failing.Load() {
		select {
		case <-m.saved:
			h.hadTurn = true
		case <-h.Done():
			h.hadTurn = true
		case <-time.After(firstRetry):
		}
	}
	if size > largeResult {
		h.reserve(size)
	}
}

// reserve makes the attempt's room for its result at least size.
func (h *holder) reserve(size int64) {
	if size > h.reserved {
		h.runner.memory.add(h.claim.Scope, size-h.reserved)
		h.reserved = size
	}
}

// send takes a place in the window for a large result, until done is called.
func (r *Runner) send(size int) (done func(), err error) {
	m, weight := &r.memory, int64(min(size, sendWindow))
	m.sending.Add(1)
	ctx, cancel := context.WithTimeout(context.Background(), r.cfg.Timeout)
	defer cancel()
	if m.window.Acquire(ctx, weight) != nil {
		m.sending.Add(-1)
		return nil, store.ErrBusy
	}
	return func() {
		m.window.Release(weight)
		m.sending.Add(-1)
		select {
		case m.saved <- struct{}{}:
		default:
		}
	}, nil
}
