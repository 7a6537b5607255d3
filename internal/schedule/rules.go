package schedule

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/weir/weir/internal/mend"
)

// Forever is the time left to a call that has no deadline.
const Forever = time.Duration(math.MaxInt64)

// Rules are the limits on one call. In what a user gave, zero means the default.
// In the result of Over every field is set, and a negative timeout means none.
type Rules struct {
	MaxAttempts    int
	AttemptTimeout time.Duration
	MaxElapsed     time.Duration
	MaxRetryAfter  time.Duration
	Base, Max      time.Duration
	NoJitter       bool
	Rand           func() float64

	// Elastic says that AttemptTimeout is a default, and so only a guess. It doubles
	// after each timeout, and gives way to a deadline where no attempt could follow.
	Elastic bool
	// Patient says that the call would rather wait than fail. Its retries need no budget.
	Patient bool
}

// Profile returns the defaults of a retry.Profile.
func Profile(profile uint8) (Rules, error) {
	switch profile {
	case 0:
		return Rules{MaxAttempts: 4, AttemptTimeout: time.Minute, MaxElapsed: -1, MaxRetryAfter: time.Minute,
			Base: 200 * time.Millisecond, Max: 20 * time.Second, Elastic: true}, nil
	case 1:
		return Rules{MaxAttempts: 3, AttemptTimeout: 5 * time.Second, MaxElapsed: 10 * time.Second, MaxRetryAfter: 2 * time.Second,
			Base: 50 * time.Millisecond, Max: 500 * time.Millisecond, Elastic: true}, nil
	case 2:
		return Rules{MaxAttempts: 20, AttemptTimeout: time.Minute, MaxElapsed: -1, MaxRetryAfter: time.Hour,
			Base: 20 * time.Millisecond, Max: 30 * time.Second, Elastic: true, Patient: true}, nil
	}
	return Rules{}, &mend.Error{Field: "Profile", Cause: fmt.Sprint("unknown Profile ", profile), Mend: "use retry.Standard, retry.Interactive or retry.Bulk"}
}

// Check reports the first field of a user's rules that cannot be meant, as a *mend.Error.
func (r Rules) Check() error {
	switch {
	case r.MaxAttempts < 0:
		return &mend.Error{Field: "MaxAttempts", Cause: fmt.Sprintf("negative MaxAttempts (%d)", r.MaxAttempts), Mend: "use 1 for no retries, or 0 for the default"}
	case r.MaxRetryAfter < 0:
		return &mend.Error{Field: "MaxRetryAfter", Cause: fmt.Sprintf("negative MaxRetryAfter (%v)", r.MaxRetryAfter), Mend: "use the longest wait to accept, or 0 for the default"}
	case r.Base < 0 || r.Max < 0:
		return &mend.Error{Field: "Backoff", Cause: "negative Backoff.Base or Backoff.Max", Mend: "use a positive wait, or 0 for the default"}
	case r.Max > 0 && r.Max < r.Base:
		return &mend.Error{Field: "Backoff.Max", Cause: fmt.Sprintf("a Backoff.Max (%v) below Backoff.Base (%v)", r.Max, r.Base), Mend: "raise Max or lower Base"}
	}
	return nil
}

// Over returns r with each unset field taken from defaults.
func (r Rules) Over(defaults Rules) Rules {
	r.MaxAttempts = cmp.Or(r.MaxAttempts, defaults.MaxAttempts)
	if r.AttemptTimeout == 0 {
		r.AttemptTimeout, r.Elastic = defaults.AttemptTimeout, defaults.Elastic
	}
	r.MaxElapsed = cmp.Or(r.MaxElapsed, defaults.MaxElapsed)
	r.MaxRetryAfter = cmp.Or(r.MaxRetryAfter, defaults.MaxRetryAfter)
	r.Base = cmp.Or(r.Base, defaults.Base)
	r.Max = cmp.Or(r.Max, max(defaults.Max, r.Base))
	r.NoJitter, r.Patient = r.NoJitter || defaults.NoJitter, defaults.Patient
	if r.Rand == nil {
		r.Rand = defaults.Rand
	}
	return r
}

// Ceiling returns Base × 2^n, up to Max.
func (r *Rules) Ceiling(n int) time.Duration {
	if n = max(n, 0); r.Base > r.Max>>n {
		return r.Max
	}
	return r.Base << n
}

// Backoff returns the wait after n earlier retries.
func (r *Rules) Backoff(n int) time.Duration {
	if r.NoJitter {
		return r.Ceiling(n)
	}
	return r.jitter(r.Ceiling(n))
}

// jitter returns a random part of d.
func (r *Rules) jitter(d time.Duration) time.Duration {
	random := r.Rand
	if random == nil {
		random = rand.Float64
	}
	switch part := random() * float64(d); {
	case part >= float64(d):
		return d
	case part > 0:
		return time.Duration(part)
	}
	return 0
}

// A Stop is why a call gets no further attempt. Empty means that it gets one.
type Stop string

// The reasons to stop.
const (
	AttemptsSpent Stop = "attempts_spent"
	BudgetSpent   Stop = "budget_spent"
	WaitTooLong   Stop = "wait_too_long"
	Deadline      Stop = "deadline"
	Cancelled     Stop = "cancelled"
	Unsafe        Stop = "unsafe"
	BodySpent     Stop = "body_spent"
	NotRetryable  Stop = "not_retryable"
	BreakerOpen   Stop = "breaker_open"
	NoQuota       Stop = "no_quota"
	Full          Stop = "full"
)

// Wait returns the pause after n earlier retries, given the other side's hint
// and the time left.
func (r *Rules) Wait(n int, hint, left time.Duration) (time.Duration, Stop) {
	if hint > r.MaxRetryAfter {
		return 0, WaitTooLong
	}
	return r.pause(n, hint, left)
}

// pause is the longer of the backoff and the hint. Jitter adds to a hint up to a tenth,
// and at most a second. It takes at most half of the time to spare, which leaves the
// rest to the attempt.
func (r *Rules) pause(n int, hint, left time.Duration) (time.Duration, Stop) {
	least := hint
	if r.NoJitter {
		least = max(hint, r.Ceiling(n))
	}
	switch {
	case least >= left:
		return 0, Deadline
	case r.NoJitter:
		return least, ""
	}
	extra := max(r.Backoff(n)-hint, r.jitter(min(hint/10, time.Second)))
	return hint + min(extra, (left-hint)/2), ""
}

// Left returns the time until ctx's deadline or the end of MaxElapsed, whichever is first.
func (r *Rules) Left(ctx context.Context, elapsed time.Duration) time.Duration {
	left := Forever
	if deadline, ok := ctx.Deadline(); ok {
		left = time.Until(deadline)
	}
	return r.Within(left, elapsed)
}

// Timeout returns the limit on an attempt that starts now, after so many that timed
// out, or Forever.
func (r *Rules) Timeout(elapsed time.Duration, timeouts int) time.Duration {
	const mostDoublings = 4
	switch {
	case r.AttemptTimeout < 0:
		return r.Within(Forever, elapsed)
	case r.Elastic:
		return r.Within(r.AttemptTimeout<<min(timeouts, mostDoublings), elapsed)
	}
	return r.Within(r.AttemptTimeout, elapsed)
}

// Within returns d, or what is left of MaxElapsed if that is less.
func (r *Rules) Within(d, elapsed time.Duration) time.Duration {
	if r.MaxElapsed > 0 {
		return min(d, r.MaxElapsed-elapsed)
	}
	return d
}

// Sleep waits for d, and returns ctx's error if that ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err()
}
