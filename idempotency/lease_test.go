package idempotency_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/reqstate"
	"github.com/weir/weir/internal/rig/recordtest"
)

const defaultLease = 15 * time.Second

// untilDone is work that returns why its context ended.
func untilDone(ctx context.Context) (string, error) {
	<-ctx.Done()
	return "", context.Cause(ctx)
}

func TestWorkHeldForThreeLeasesRunsOnce(t *testing.T) {
	inVirtualTime(t, func(f *fleet) {
		cfg := idempotency.Config{MaxWait: time.Hour}
		goOn, waiter := f.replica(cfg).hold(order), f.replica(cfg).start(order, returns("second", nil))
		time.Sleep(3*defaultLease + time.Second)
		f.check(goOn(func(ctx context.Context) (string, error) { return "paid", ctx.Err() }), ran(1, "paid"))
		f.check(<-waiter, replayed("paid"))
	})
}

func TestUnrenewedHolderIsCancelledAndItsResultStillSaved(t *testing.T) {
	inVirtualTime(t, func(f *fleet) {
		r, began := f.replica(idempotency.Config{}), time.Now()
		r.store.Set(recordtest.Down, "renew")
		r.want(order, func(ctx context.Context) (string, error) {
			child, cancel := context.WithCancel(ctx)
			defer cancel()
			if _, cause := untilDone(child); !errors.Is(cause, idempotency.ErrLeaseLost) || !errors.Is(ctx.Err(), context.Canceled) {
				f.Errorf("the context ended with %v, caused by %v", ctx.Err(), cause)
			}
			f.wantTook(began, defaultLease)
			time.Sleep(time.Minute)
			return "paid", nil
		}, ran(1, "paid"))
		r.want(order, nil, replayed("paid"))
		if lost := r.eventsOf(idempotency.KindLeaseLost); len(lost) != 1 || len(r.eventsOf(idempotency.KindResultLost)) != 0 {
			f.Errorf("the lease was lost in %+v, want one event and no lost result", lost)
		}
		r.wantLogged("lost its lease", 1)
		r.wantLogged(order.Key, 0)
	})
}

func TestLapsedHolderNeverOverwritesWhatFollowed(t *testing.T) {
	for atMostOnce, want := range map[bool][2]answer{
		false: {ran(2, "second"), replayed("second")},
		true:  {{err: idempotency.ErrUnknown}, {err: idempotency.ErrUnknown}},
	} {
		inVirtualTime(t, func(f *fleet) {
			cfg := idempotency.Config{MaxWait: time.Hour, AtMostOnce: atMostOnce}
			a, b, began := f.replica(cfg), f.replica(cfg), time.Now()
			a.store.Set(recordtest.Down, "renew")
			goOn := a.hold(order)
			time.Sleep(123 * time.Millisecond)
			b.want(order, returns("second", nil), want[0])
			if took := time.Since(began); took < defaultLease || took > defaultLease+time.Millisecond {
				f.Errorf("the waiter went on after %v, want one lease", took)
			}
			f.check(goOn(returns("first", nil)), ran(1, "first"))
			a.want(order, nil, want[1])
			if got := a.eventsOf(idempotency.KindResultLost); len(got) != 1 {
				f.Errorf("the result was lost in %+v, want one event", got)
			}
		})
	}
}

func TestForgottenWorkLosesItsLease(t *testing.T) {
	inVirtualTime(t, func(f *fleet) {
		r, began := f.replica(idempotency.Config{}), time.Now()
		goOn := r.hold(order)
		if _, err := r.Forget(f.Context(), order.Scope, order.Key); err != nil {
			f.Fatal(err)
		}
		f.check(goOn(untilDone), answer{attempt: 1, err: idempotency.ErrLeaseLost})
		f.wantTook(began, defaultLease/3)
	})
}

func TestWorkContextKeepsValuesAndDeadlineButNotCancellation(t *testing.T) {
	type traceKey struct{}
	inVirtualTime(t, func(f *fleet) {
		r, began := f.replica(idempotency.Config{}), time.Now()
		ctx, cancel := context.WithTimeout(context.WithValue(f.Context(), traceKey{}, "trace"), 7*time.Second)
		f.check(r.do(ctx, order, func(ctx context.Context) (string, error) {
			cancel()
			if context.Cause(ctx) != nil || ctx.Err() != nil {
				f.Error("the caller's cancellation reached the work")
			}
			_, err := untilDone(ctx)
			return ctx.Value(traceKey{}).(string), err
		}), answer{value: "trace", attempt: 1, err: context.DeadlineExceeded})
		f.wantTook(began, 7*time.Second)

		f.check(r.do(ctx, order, nil), answer{err: context.DeadlineExceeded})
		var kept context.Context
		r.want(order, func(ctx context.Context) (string, error) { kept = ctx; return "", nil }, ran(2, ""))
		if <-kept.Done(); !errors.Is(kept.Err(), context.Canceled) {
			f.Errorf("after the work, its context has error %v", kept.Err())
		}
	})
}

func TestClientsDeadlineBoundsOnlyTheWait(t *testing.T) {
	inVirtualTime(t, func(f *fleet) {
		r, began := f.replica(idempotency.Config{}), time.Now()
		ctx, cancel := context.WithTimeout(f.Context(), time.Second)
		defer cancel()
		ctx = reqstate.WithShortenedDeadline(ctx, reqstate.ShortenedDeadline{Client: began.Add(time.Second), Server: began.Add(time.Minute)})
		holder := make(chan answer)
		go func() { holder <- r.do(ctx, order, untilDone) }()
		time.Sleep(time.Millisecond)
		f.check(r.do(ctx, order, nil), answer{err: idempotency.ErrInProgress})
		f.wantTook(began, time.Second)
		f.check(<-holder, answer{attempt: 1, err: context.DeadlineExceeded})
		f.wantTook(began, time.Minute)
	})
}

func TestMaxRunEndsTheContextAndThenTheLease(t *testing.T) {
	const maxRun = 32 * time.Second
	inVirtualTime(t, func(f *fleet) {
		r, began := f.replica(idempotency.Config{MaxRun: maxRun, MaxWait: time.Hour}), time.Now()
		r.start(order, func(ctx context.Context) (string, error) {
			if _, err := untilDone(ctx); !errors.Is(err, context.DeadlineExceeded) {
				f.Errorf("the context ended with %v", err)
			}
			f.wantTook(began, maxRun)
			<-f.Context().Done() // it hangs
			return "", nil
		})
		time.Sleep(time.Second)
		r.want(order, returns("second", nil), ran(2, "second"))
		if took := time.Since(began); took <= maxRun || took > maxRun+defaultLease {
			f.Errorf("the work was taken over after %v, want within a lease after MaxRun", took)
		}
	})
}

func TestWorkDoesNotStartOnAClaimThatCameTooLate(t *testing.T) {
	inVirtualTime(t, func(f *fleet) {
		r := f.replica(idempotency.Config{Lease: 2 * time.Second, AtMostOnce: true})
		r.store.Set(func(_ context.Context, apply func() error) error { defer time.Sleep(2 * time.Second); return apply() }, "claim")
		r.want(order, nil, answer{err: idempotency.ErrUnavailable})
		ctx, cancel := context.WithTimeout(f.Context(), time.Second)
		defer cancel()
		f.check(r.do(ctx, order, nil), answer{err: context.DeadlineExceeded})
		r.store.Set(nil)
		r.want(order, returns("paid", nil), ran(1, "paid"))
	})
}
