package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/internal/waitq"
)

var (
	// ErrDeadline reports that a wait would outlast the context's deadline, and was
	// given up early. It also matches context.DeadlineExceeded.
	ErrDeadline = fmt.Errorf("ratelimit: the wait would outlast the deadline: %w", context.DeadlineExceeded)

	// ErrQueueFull reports that too many callers are waiting already.
	ErrQueueFull = errors.New("ratelimit: too many callers are waiting")
)

// A backlog is what the callers in one key's line know together.
type backlog struct {
	want quota.Amount // by all of them
	last Decision     // the latest that any of them got
	seen time.Time    // when
}

// Wait is WaitN with a cost of 1.
func (l *Limiter) Wait(ctx context.Context, key string) (Decision, error) {
	return l.WaitN(ctx, key, 1)
}

// WaitN blocks until key is charged cost, or ctx ends: the context is what bounds
// the wait. On one replica, callers with the same key pass in order of arrival;
// AllowN does not queue behind them. With a Burst of 1 this is the leaky bucket.
//
// A caller that gets an error has been charged nothing. [ErrDeadline] and
// [ErrQueueFull] come at once, beside a refusal whose RetryAfter allows for the
// callers ahead. A count of 0 gives [ErrCostTooHigh]. The other errors are AllowN's.
func (l *Limiter) WaitN(ctx context.Context, key string, cost int64) (Decision, error) {
	w := waiter{l: l, key: key, cost: cost}
	err := w.wait(ctx)
	if err != nil && !errors.Is(err, ErrDeadline) && !errors.Is(err, ErrQueueFull) && !errors.Is(err, ErrCostTooHigh) {
		w.d = Decision{}
	}
	l.emit(ctx, outcomeOf(&w.d, err), &w.d, cost, w.call, err)
	return w.d, err
}

// A waiter is one call of WaitN.
type waiter struct {
	l    *Limiter
	key  string
	cost int64

	d    Decision
	seen time.Time // when d was made; zero if this waiter has not asked yet
	call storeCall // the one behind d, until the hooks have been told
}

func (w *waiter) wait(ctx context.Context) error {
	var ahead backlog
	w.l.lines.Visit(w.key, func(b *backlog) { ahead = *b })
	// With nobody to overtake, or a cost that is an error, there is no need to queue first.
	if p := ahead.last.plan; p == nil || w.cost < 0 || w.cost > p.maxCost {
		if err := w.ask(ctx); err != nil || w.d.Allowed {
			return err
		}
	}

	mine := quota.Request(min(w.cost, math.MaxInt64/(2*mostWaiters))) // so that no sum overflows
	place, err := w.l.lines.Join(w.key, func(b *backlog) { ahead = *b; b.add(mine, 1); w.share(b) })
	w.share(&ahead)
	ahead.add(mine, 1)
	if err != nil {
		w.d = ahead.refusal(time.Now())
		return ErrQueueFull
	}
	defer place.Leave(func(b *backlog) { b.add(mine, -1); w.share(b) })

	if now := time.Now(); ahead.want.Requests > 1 && outlasts(ctx, ahead.soonest(now)) {
		w.d = ahead.refusal(now)
		return ErrDeadline
	}
	return w.takeTurn(ctx, place)
}

// takeTurn waits for the head of the line, and then until the store admits it.
func (w *waiter) takeTurn(ctx context.Context, place *waitq.Place[backlog]) error {
	if err := place.Turn(ctx); err != nil {
		return err
	}
	for {
		if !w.seen.IsZero() {
			if err := w.sleep(ctx); err != nil {
				return err
			}
		}
		if err := w.ask(ctx); err != nil || w.d.Allowed {
			return err
		}
		w.l.lines.Visit(w.key, w.share)
	}
}

func (w *waiter) sleep(ctx context.Context) error {
	// A store that names no wait must not be asked in a tight loop.
	pause := time.Until(w.seen.Add(max(w.d.RetryAfter, 50*time.Microsecond)))
	if outlasts(ctx, pause) {
		return ErrDeadline
	}
	w.l.emit(ctx, OutcomeDelayed, &w.d, w.cost, w.call, nil)
	w.call = storeCall{}
	timer := time.NewTimer(pause)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// ask makes one decision. Once begun it is seen through, so that a cancellation
// cannot leave a charge behind.
func (w *waiter) ask(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	w.d = Decision{}
	err := w.l.decide(ctx, &w.d, &w.call, w.key, w.cost, takeUninterrupted)
	w.seen = time.Now()
	if err == nil && w.d.source == impossible {
		return fmt.Errorf("%w: the count is 0", ErrCostTooHigh)
	}
	return err
}

// share tells the line of this waiter's decision, if that is the latest.
func (w *waiter) share(b *backlog) {
	if w.d.plan != nil && !w.seen.IsZero() && !w.seen.Before(b.seen) {
		b.last, b.seen = w.d, w.seen
	}
}

func outlasts(ctx context.Context, wait time.Duration) bool {
	deadline, ok := ctx.Deadline()
	return ok && wait > 0 && wait >= time.Until(deadline)
}

func (b *backlog) add(a quota.Amount, sign int64) {
	b.want.Cost += sign * a.Cost
	b.want.Requests += sign * a.Requests
}

// soonest returns a wait before which the last of the line cannot pass.
func (b *backlog) soonest(now time.Time) time.Duration {
	d := &b.last
	if d.source < fromStore {
		return 0
	}
	var micros int64
	for i, r := range d.plan.rules() {
		st := quota.Standing{Room: r.Capacity} // of the others, only the best case is known
		if i == int(d.index) {
			st = quota.Standing{Room: d.Remaining, Reset: d.ResetAfter.Microseconds()}
			if len(d.plan.limits) == 1 && r.Of(quota.Request(d.cost)) == d.Remaining+1 {
				st.Wait = d.RetryAfter.Microseconds()
			}
		}
		micros = max(micros, r.Soonest(st, r.Of(b.want)))
	}
	return quota.Duration(micros) - now.Sub(b.seen)
}

// refusal returns the Decision for a caller who gives up at the end of the line.
func (b *backlog) refusal(now time.Time) Decision {
	d, age := b.last, now.Sub(b.seen)
	// The margin is for what Soonest rounds down.
	d.Allowed, d.RetryAfter = false, max(d.RetryAfter-age, b.soonest(now)+3*time.Microsecond, time.Millisecond)
	age = min(age, d.ResetAfter).Truncate(time.Microsecond)
	d.at, d.ResetAfter = d.at+age.Microseconds(), d.ResetAfter-age
	return d
}
