package retry

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/schedule"
)

// A Retrier repeats functions that fail. It is safe for concurrent use.
type Retrier struct {
	rules     schedule.Rules
	budget    *schedule.Budget
	epoch     time.Time
	retryable func(error) bool
	hooks     []Hook
}

// New returns a Retrier, or an error that names the field to mend.
func New(cfg Config) (*Retrier, error) {
	rules := cfg.Backoff.rules()
	rules.MaxAttempts, rules.MaxRetryAfter = cfg.MaxAttempts, cfg.MaxRetryAfter
	rules.AttemptTimeout, rules.MaxElapsed = cfg.AttemptTimeout, cfg.MaxElapsed
	defaults, profileErr := schedule.Profile(uint8(cfg.Profile))
	b := cfg.Budget
	budget, budgetErr := schedule.BudgetRules{Ratio: b.Ratio, Reserve: b.Reserve, Window: b.Window, Off: b.Off}.Resolve()
	if err := errors.Join(profileErr, rules.Check(), budgetErr); err != nil {
		return nil, fmt.Errorf("retry: Config has %w", err)
	}
	return &Retrier{
		rules:     rules.Over(defaults),
		budget:    schedule.NewBudget(budget),
		epoch:     time.Now(),
		retryable: cfg.Retryable,
		hooks:     slices.DeleteFunc(slices.Clone(cfg.Hooks), func(h Hook) bool { return h == nil }),
	}, nil
}

// Do is [Retrier.Run] for a function with a result. It returns that of the last attempt.
func Do[T any](ctx context.Context, r *Retrier, f func(context.Context) (T, error)) (result T, err error) {
	err = r.Run(ctx, func(ctx context.Context) (err error) {
		result, err = f(ctx)
		return err
	})
	return result, err
}

// Run calls f until it succeeds or a limit is reached, and returns its last
// error. If ctx ends during a wait, the error matches both that one and ctx's.
// The context that f gets may end as soon as f returns.
func (r *Retrier) Run(ctx context.Context, f func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	start := time.Now()
	r.budget.Call(start.Sub(r.epoch))
	for attempt := 1; ; attempt++ {
		err := r.attempt(ctx, start, f)
		if err == nil {
			r.budget.Succeeded()
			return nil
		}
		wait, reason := r.next(ctx, start, attempt, err)
		for _, hook := range r.hooks {
			hook(ctx, Event{Attempt: attempt, Err: err, Wait: wait, Reason: reason})
		}
		if reason != "" {
			return unmarked(err)
		}
		if ended := schedule.Sleep(ctx, wait); ended != nil {
			return fmt.Errorf("retry: %w while waiting after: %w", ended, err)
		}
	}
}

func (r *Retrier) attempt(ctx context.Context, start time.Time, f func(context.Context) error) error {
	if timeout := r.rules.Timeout(time.Since(start), 0); timeout != schedule.Forever {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	return f(ctx)
}

func (r *Retrier) next(ctx context.Context, start time.Time, attempt int, err error) (time.Duration, Reason) {
	var hint time.Duration
	if h, ok := errors.AsType[*hinted](err); ok {
		hint = h.wait
	}
	_, isPermanent := errors.AsType[*permanent](err)
	switch {
	case isPermanent || ctx.Err() != nil || r.retryable != nil && !r.retryable(err):
		return 0, ReasonNotRetryable
	case attempt >= r.rules.MaxAttempts:
		return 0, ReasonAttemptsSpent
	}
	wait, stop := r.rules.Wait(attempt-1, hint, r.rules.Left(ctx, time.Since(start)))
	if stop == "" && !r.rules.Patient && !r.budget.Retry(time.Since(r.epoch)) {
		return 0, ReasonBudgetSpent
	}
	return wait, Reason(stop)
}

// Permanent marks err as not worth another attempt. It returns nil for nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &permanent{err}
}

// After marks err with the least wait before the next attempt. It returns nil for nil.
func After(err error, wait time.Duration) error {
	if err == nil {
		return nil
	}
	return &hinted{err, max(wait, 0)}
}

type permanent struct{ error }

func (e *permanent) Unwrap() error { return e.error }

type hinted struct {
	error
	wait time.Duration
}

func (e *hinted) Unwrap() error { return e.error }

// unmarked takes off an outermost mark, so that the caller gets its own error back.
func unmarked(err error) error {
	switch e := err.(type) { //nolint:errorlint // a mark further in is part of the caller's error
	case *permanent:
		return e.error
	case *hinted:
		return e.error
	}
	return err
}
