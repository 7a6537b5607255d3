package schedule

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/rolling"
)

// BudgetRules mirror retry.Budget.
type BudgetRules struct {
	Ratio   float64
	Reserve int
	Window  time.Duration
	Off     bool
}

// Resolve checks a user's rules and fills in the defaults.
func (r BudgetRules) Resolve() (BudgetRules, error) {
	switch {
	case !(r.Ratio >= 0 && r.Ratio <= 1):
		return r, fmt.Errorf("a Budget.Ratio of %v; use a share from 0 to 1, such as 0.1 for 10%%", r.Ratio)
	case r.Window < 0:
		return r, fmt.Errorf("negative Budget.Window (%v); use 0 for the default", r.Window)
	}
	r.Ratio, r.Window = cmp.Or(r.Ratio, 0.1), cmp.Or(r.Window, 10*time.Second)
	r.Reserve = max(cmp.Or(r.Reserve, 30), 0)
	return r, nil
}

// A Budget allows retries as a share of recent calls, and then from a reserve.
//
// Time alone does not refill the reserve, or a slow stream of calls to a dead
// host would all be retried. It regains one for a success, at most once a
// second, and is whole again after a window with no call or retry.
type Budget struct {
	rules     BudgetRules
	tickEnd   atomic.Int64 // until then, calls are counted without the lock
	uncounted atomic.Int64 // calls of the latest tick that are not yet in calls
	borrowed  atomic.Int64 // from the reserve; written under mu
	successes atomic.Int64 // since refilled

	mu              sync.Mutex
	calls, retries  rolling.Counter
	asked, refilled time.Duration
}

// NewBudget returns a budget for resolved rules. Its methods take the time
// since any fixed moment.
func NewBudget(rules BudgetRules) *Budget { return &Budget{rules: rules} }

// Call counts a first attempt.
func (b *Budget) Call(now time.Duration) {
	if int64(now) >= b.tickEnd.Load() {
		b.mu.Lock()
		b.advance(now)
		b.mu.Unlock()
	}
	b.uncounted.Add(1)
}

// advance moves to the tick that holds now, and returns it.
func (b *Budget) advance(now time.Duration) int64 {
	b.calls.Add(0, b.uncounted.Swap(0)) // to the latest tick
	tick := rolling.Tick(now, b.rules.Window)
	if b.calls.Sum(tick) == 0 && now-b.asked >= b.rules.Window {
		b.borrowed.Store(0)
	}
	b.tickEnd.Store(int64(rolling.End(tick, b.rules.Window)))
	return tick
}

// Succeeded counts an attempt that needs no retry.
func (b *Budget) Succeeded() {
	if b.borrowed.Load() > 0 {
		b.successes.Add(1)
	}
}

// Retry takes one retry from the budget, if it has one.
func (b *Budget) Retry(now time.Duration) bool {
	if b.rules.Off {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	tick := b.advance(now)
	b.asked = now
	if float64(b.retries.Sum(tick)+1) <= b.rules.Ratio*float64(b.calls.Sum(tick)) {
		b.retries.Add(tick, 1)
		return true
	}
	if seconds := int64((now - b.refilled) / time.Second); seconds > 0 {
		b.borrowed.Store(max(b.borrowed.Load()-min(b.successes.Swap(0), seconds), 0))
		b.refilled = now
	}
	if b.borrowed.Load() >= int64(b.rules.Reserve) {
		return false
	}
	b.borrowed.Add(1)
	return true
}
