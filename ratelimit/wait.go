package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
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

// recheckEvery is how soon the head of a line learns of an upgrade, a refund or
// a Reset that nothing on this replica tells it of.
const recheckEvery = time.Second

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
// A change in the key's limits reaches those who wait within a second. Waiting
// starts no lockout, but being turned away with ErrDeadline or ErrQueueFull does.
//
// A caller that gets an error has been charged nothing. [ErrDeadline] and
// [ErrQueueFull] come at once, beside a refusal whose RetryAfter allows for the
// callers ahead. A count of 0 gives [ErrCostTooHigh]. The other errors are AllowN's.
func (l *Limiter) WaitN(ctx context.Context, key string, cost int64) (Decision, error) {
	w := waiter{c: Charge{Limiter: l, Key: key, Cost: cost, Free: true}}
	err := w.giveUp(ctx, w.wait(ctx))
	l.emit(ctx, outcomeOf(&w.d, err), &w.d, cost, &w.call, err)
	return w.d, err
}

// waitAWhile is WaitN within the MaxWait, where giving up is a refusal and no error.
func (w *waiter) waitAWhile(ctx context.Context) error {
	bounded, cancel := context.WithTimeout(ctx, w.c.MaxWait)
	defer cancel()
	switch err := w.giveUp(ctx, w.wait(bounded)); {
	case errors.Is(err, ErrDeadline), errors.Is(err, ErrQueueFull):
		return nil
	case errors.Is(err, context.DeadlineExceeded) && bounded.Err() != nil && ctx.Err() == nil:
		return w.ask(ctx, take) // it has no decision yet to be answered with
	default:
		return err
	}
}

// giveUp makes the end of a wait that was cut short a true refusal, if that starts a lockout.
func (w *waiter) giveUp(ctx context.Context, err error) error {
	if !errors.Is(err, ErrDeadline) && !errors.Is(err, ErrQueueFull) || !w.mayLock() {
		return err
	}
	if last := w.ask(context.WithoutCancel(ctx), take); last != nil || w.d.Allowed {
		return last
	}
	return err
}

// A waiter is one request that may wait.
type waiter struct {
	c    Charge
	d    Decision
	seen time.Time // when d was made; zero if this waiter has not asked yet
	call storeCall // the one behind d, until the hooks have been told

	group  *group // if not nil, it is decided as a whole, and c is its charge at member
	member int
}

func (w *waiter) wait(ctx context.Context) error {
	lines, key := &w.c.Limiter.lines, w.c.Key
	current := w.d.plan // nil unless it has asked, or there is a line
	var ahead backlog
	if lines.Visit(key, func(b *backlog) { ahead = *b }); current == nil && ahead.want.Requests > 0 {
		w.c.begin(&w.d)
		current, _ = w.c.plan(ctx) // ask meets the same error
	}
	// With nobody to overtake, or nothing to wait for, there is no need to queue first.
	if current == nil || !current.needsState(w.d.cost) {
		if err := w.ask(ctx, patient); err != nil || w.d.Allowed {
			return err
		}
		current = w.d.plan
	}

	mine := quota.Request(min(w.d.cost, math.MaxInt64/(2*mostWaiters))) // so that no sum overflows
	place, err := lines.Join(key, func(b *backlog) { ahead = *b; b.add(mine, 1); w.share(b) })
	w.share(&ahead)
	ahead.add(mine, 1)
	if err != nil {
		ahead.refuse(&w.d)
		return ErrQueueFull
	}
	defer place.Leave(func(b *backlog) { b.add(mine, -1); w.share(b) })

	if ahead.last.plan != current { // what the line knows is of other limits
		lines.Nudge(key)
	} else if ahead.want.Requests > 1 && outlasts(ctx, ahead.soonest()) {
		ahead.refuse(&w.d)
		return ErrDeadline
	}
	if err = w.takeTurn(ctx, place); err != nil && err == ctx.Err() { //nolint:errorlint // ErrDeadline matches it too, and keeps its refusal
		w.c.begin(&w.d)
	}
	return err
}

// takeTurn waits for the head of the line, and then until the store admits it.
func (w *waiter) takeTurn(ctx context.Context, place *waitq.Place[backlog]) error {
	if err := place.Turn(ctx); err != nil {
		return err
	}
	for {
		if !w.seen.IsZero() {
			// A store that names no wait must not be asked in a tight loop.
			pause := time.Until(w.seen.Add(max(w.d.RetryAfter, 50*time.Microsecond)))
			if outlasts(ctx, pause) {
				return ErrDeadline
			}
			w.tellDelayed(ctx)
			_ = place.Sleep(ctx, min(pause, recheckEvery)) // ask returns its error
		}
		if err := w.ask(ctx, patient); err != nil || w.d.Allowed {
			return err
		}
		w.c.Limiter.lines.Visit(w.c.Key, w.share)
	}
}

func (w *waiter) tellDelayed(ctx context.Context) {
	if w.group == nil {
		w.c.Limiter.emit(ctx, OutcomeDelayed, &w.d, w.d.cost, &w.call, nil)
		w.call = storeCall{}
		return
	}
	for i, c := range w.group.charges {
		c.Limiter.emit(ctx, OutcomeDelayed, &w.group.ds[i], w.group.ds[i].cost, &w.group.calls[i], nil)
	}
	clear(w.group.calls)
}

// mayLock reports whether a refusal of w can start a lockout.
func (w *waiter) mayLock() bool {
	locks := func(d Decision) bool { return d.plan != nil && d.plan.locks }
	return !w.d.Locked && (locks(w.d) || w.group != nil && slices.ContainsFunc(w.group.ds, locks))
}

// ask makes one decision. Once begun it is seen through, so that a cancellation
// cannot leave a charge behind.
func (w *waiter) ask(ctx context.Context, how mode) (err error) {
	if w.c.begin(&w.d); ctx.Err() != nil {
		return ctx.Err()
	}
	if g := w.group; g == nil {
		err = w.c.decide(ctx, &w.d, &w.call, how)
	} else {
		err = g.decide(ctx, how)
		w.d = g.ds[w.member]
		w.d.RetryAfter = g.ds[Tightest(g.ds)].RetryAfter
	}
	if w.seen = time.Now(); err == nil && w.d.source == impossible {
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
func (b *backlog) soonest() time.Duration {
	d := &b.last
	if d.Locked {
		return d.RetryAfter - time.Since(b.seen)
	} else if d.source < fromStore {
		return 0
	}
	var micros int64
	for i, r := range (*quota.Set)(d.plan.set).Rules() {
		st := quota.Standing{Room: r.Capacity} // of the others, only the best case is known
		if i == int(d.index) {
			st = quota.Standing{Room: d.Remaining, Reset: d.ResetAfter.Microseconds()}
			if len(d.plan.limits) == 1 && r.Of(quota.Request(d.cost)) == d.Remaining+1 {
				st.Wait = d.RetryAfter.Microseconds()
			}
		}
		micros = max(micros, r.Soonest(st, r.Of(b.want)))
	}
	return quota.Duration(micros) - time.Since(b.seen)
}

// refuse answers in d a caller who gives up at the end of the line.
func (b *backlog) refuse(d *Decision) {
	last, age := &b.last, time.Since(b.seen)
	d.plan, d.source, d.index, d.Degraded, d.Remaining = last.plan, last.source, last.index, last.Degraded, last.Remaining
	d.Locked, d.Blocked = last.Locked, last.Blocked
	// The margin is for what Soonest rounds down.
	d.RetryAfter = max(last.RetryAfter-age, b.soonest()+3*time.Microsecond, time.Millisecond)
	age = min(age, last.ResetAfter).Truncate(time.Microsecond)
	d.at, d.ResetAfter = last.at+age.Microseconds(), last.ResetAfter-age
}
