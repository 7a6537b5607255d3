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
// second, and is whole again after a window with no call.
type Budget struct {
	rules     BudgetRules
	successes atomic.Int64 // since refilled

	mu             sync.Mutex
	calls, retries rolling.Counter
	borrowed       int64 // from the reserve
	refilled       time.Duration
}

// NewBudget returns a budget for resolved rules. Its methods take the time
// since any fixed moment.
func NewBudget(rules BudgetRules) *Budget { return &Budget{rules: rules} }

// Call counts a first attempt.
func (b *Budget) Call(now time.Duration) {
	if b.rules.Off {
		return
	}
	tick := rolling.Tick(now, b.rules.Window)
	b.mu.Lock()
	if b.borrowed > 0 && b.calls.Sum(tick) == 0 {
		b.borrowed = 0
	}
	b.calls.Add(tick, 1)
	b.mu.Unlock()
}

// Succeeded counts an attempt that needs no retry.
func (b *Budget) Succeeded() { b.successes.Add(1) }

// Retry takes one retry from the budget, if it has one.
func (b *Budget) Retry(now time.Duration) bool {
	if b.rules.Off {
		return true
	}
	tick := rolling.Tick(now, b.rules.Window)
	b.mu.Lock()
	defer b.mu.Unlock()
	if float64(b.retries.Sum(tick)+1) <= b.rules.Ratio*float64(b.calls.Sum(tick)) {
		b.retries.Add(tick, 1)
		return true
	}
	if seconds := int64((now - b.refilled) / time.Second); seconds > 0 {
		b.borrowed = max(b.borrowed-min(b.successes.Swap(0), seconds), 0)
		b.refilled = now
	}
	if b.borrowed >= int64(b.rules.Reserve) {
		return false
	}
	b.borrowed++
	return true
}
