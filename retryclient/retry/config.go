package retry

import (
	"context"
	"time"

	"github.com/weir/weir/internal/schedule"
)

// A Profile is a set of defaults.
//
//	               Standard        Interactive      Bulk
//	MaxAttempts    4               3                20
//	Backoff        200 ms to 20 s  50 ms to 500 ms  20 ms to 30 s
//	AttemptTimeout 60 s            5 s              60 s
//	MaxElapsed     none            10 s             none
//	MaxRetryAfter  60 s            2 s              1 h
type Profile uint8

const (
	// Standard is for work that matters more than its speed.
	Standard Profile = iota
	// Interactive is for when a person is waiting: short waits, quick to give up.
	Interactive
	// Bulk is for a job that would rather wait than fail. Its retries need no Budget.
	// A retryclient.Transport also paces it, learns from a host's 429s and 503s what
	// rate or concurrency that will take, and waits for an open breaker.
	Bulk
)

// Backoff is the wait between attempts: Base × 2^n up to Max, of which jitter
// picks a random part.
type Backoff struct {
	// Base is the first wait, before jitter. Zero means the profile's.
	Base time.Duration
	// Max caps the wait. Zero means the profile's, or Base if that is longer.
	Max time.Duration
	// NoJitter makes every wait exact. Clients that fail together then retry together.
	NoJitter bool
	// Rand returns a number in [0, 1), and must be safe for concurrent use. Nil
	// means math/rand/v2.
	Rand func() float64

	_ [0]func()
}

// Delay returns the wait after n earlier retries. Unset fields are [Standard]'s.
func (b Backoff) Delay(n int) time.Duration {
	defaults, _ := schedule.Profile(uint8(Standard)) // a known profile
	rules := b.rules().Over(defaults)
	return max(rules.Backoff(n), 0)
}

func (b Backoff) rules() schedule.Rules {
	return schedule.Rules{Base: b.Base, Max: b.Max, NoJitter: b.NoJitter, Rand: b.Rand}
}

// A Budget bounds retries across calls, so that they add little load to
// something that is already failing.
type Budget struct {
	// Ratio is the retries allowed for each call in the last Window. Zero means 0.1.
	Ratio float64
	// Reserve is the retries allowed beyond that, so that a quiet caller can
	// retry. It regains one for a success, at most once a second, and is whole
	// again after a Window with no call. Zero means 30, and negative none.
	Reserve int
	// Window is how long a call counts. Zero means 10 s.
	Window time.Duration
	// Off allows every retry.
	Off bool

	_ [0]func()
}

// Config sets up a [Retrier]. The zero value is the [Standard] profile.
type Config struct {
	// Profile gives each unset limit its value.
	Profile Profile
	// MaxAttempts counts the first attempt too. Zero means the profile's.
	MaxAttempts int
	// AttemptTimeout ends each attempt's context. Zero means the profile's, and negative none.
	AttemptTimeout time.Duration
	// MaxElapsed bounds attempts and waits together. Zero means the profile's, and negative none.
	MaxElapsed time.Duration
	// MaxRetryAfter is the longest wait from [After] to accept. Zero means the profile's.
	MaxRetryAfter time.Duration
	// Backoff is the wait between attempts. Zero means the profile's.
	Backoff Backoff
	// Budget is shared by all of the Retrier's calls. Zero means 10% of recent calls.
	Budget Budget
	// Retryable says whether an error is worth another attempt. Nil means that all are.
	Retryable func(error) bool
	// Hooks are told of each failed attempt.
	Hooks []Hook

	_ [0]func()
}

// A Hook observes a Retrier. It runs on the caller's goroutine.
type Hook func(context.Context, Event)

// An Event reports a failed attempt, and what follows it.
type Event struct {
	// Attempt counts from 1.
	Attempt int
	// Err is what the attempt returned.
	Err error
	// Wait is the pause before the next attempt.
	Wait time.Duration
	// Reason is why there is no next attempt, or empty if there is one.
	Reason Reason

	_ [0]func()
}

// A Reason is why a call got no further attempt.
type Reason string

// The reasons to give up.
const (
	ReasonNotRetryable  Reason = "not_retryable"  // the error is permanent, or the caller's context ended
	ReasonAttemptsSpent Reason = "attempts_spent" // MaxAttempts were made
	ReasonBudgetSpent   Reason = "budget_spent"   // the Budget had no retry left
	ReasonWaitTooLong   Reason = "wait_too_long"  // the wait asked for was over MaxRetryAfter
	ReasonDeadline      Reason = "deadline"       // the wait would pass the deadline or MaxElapsed
)

func (r Reason) String() string { return string(r) }
