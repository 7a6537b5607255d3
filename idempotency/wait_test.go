package idempotency_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

func TestCallersOfOneJobTakeAsLongAsTheJob(t *testing.T) {
	const job = 100 * time.Millisecond
	inVirtualTime(t, func(f *fleet) {
		replicas := []*replica{f.replica(idempotency.Config{}), f.replica(idempotency.Config{})}
		for _, keys := range []int{1, 4} {
			f.runs.Store(0)
			began := time.Now()
			var answers []<-chan answer
			for i := range 8 {
				req := idempotency.Request{Scope: fmt.Sprint(keys), Key: fmt.Sprint(i % keys)}
				answers = append(answers, replicas[i/4].start(req, takes(job, req.Key)))
			}
			for i, done := range answers {
				if got := <-done; got.err != nil || got.value != fmt.Sprint(i%keys) || got.replayed == (got.attempt == 1) {
					f.Errorf("caller %d got %+v", i, got)
				}
			}
			f.wantTook(began, job)
			f.wantRuns(int64(keys))
		}
	})
}

func TestWaitersOnOneReplicaShareOneWatchAndOneAnswer(t *testing.T) {
	inVirtualTime(t, func(f *fleet) {
		a, b := f.replica(idempotency.Config{}), f.replica(idempotency.Config{})
		goOn := a.hold(order)
		var answers []<-chan answer
		for range 50 {
			answers = append(answers, b.start(order, nil))
		}
		time.Sleep(time.Millisecond)
		before := len(b.store.Calls())
		time.Sleep(3200 * time.Millisecond)
		if got := b.store.Watches(); got != 1 {
			f.Errorf("50 waiters have %d watches, want 1", got)
		}
		finished := time.Now()
		goOn(returns("paid", nil))
		for _, done := range answers {
			f.check(<-done, replayed("paid"))
		}
		f.wantTook(finished, 0)
		if calls := len(b.store.Calls()) - before; calls != 7 || b.store.Watches() != 0 {
			f.Errorf("they made %d calls and left %d watches; want 6 polls, 1 call for the result, and no watch", calls, b.store.Watches())
		}
	})
}

// deaf never wakes a watcher.
type deaf struct{ store.Records }

func (deaf) WatchRecord(store.RecordKey, chan<- struct{}) func() { return func() {} }

func TestWaitersPollWhenNothingWakesThem(t *testing.T) {
	for want, wrap := range map[time.Duration]func(store.Records) store.Records{
		100 * time.Millisecond: func(s store.Records) store.Records { return struct{ store.Records }{s} },
		500 * time.Millisecond: func(s store.Records) store.Records { return deaf{s} },
	} {
		synctest.Test(t, func(t *testing.T) {
			runner, err := idempotency.New(idempotency.Config{Name: "a", Store: wrap(memstore.New(memstore.Config{}))})
			if err != nil {
				t.Fatal(err)
			}
			f := &fleet{T: t}
			r, began := &replica{Runner: runner, f: f}, time.Now()
			r.start(order, takes(10*time.Millisecond, "paid"))
			synctest.Wait()
			r.want(order, nil, replayed("paid"))
			f.wantTook(began, want)
		})
	}
}

func TestExactlyOneWaiterTakesOverAfterAFailure(t *testing.T) {
	onEveryStore(t, func(f *fleet) {
		cfg := idempotency.Config{MaxWait: time.Minute}
		a, b := f.replica(cfg), f.replica(cfg)
		for name, fail := range map[string]work{"error": returns("", errWork), "panic": panics} {
			f.runs.Store(0)
			req := idempotency.Request{Scope: "alice", Key: name}
			goOn := a.hold(req)
			var answers []<-chan answer
			for range 5 {
				answers = append(answers, a.start(req, returns("paid", nil)), b.start(req, returns("paid", nil)))
			}
			a.awaitWaiter()
			b.awaitWaiter()
			goOn(fail)
			for _, done := range answers {
				if got := <-done; got != ran(2, "paid") {
					f.check(got, replayed("paid"))
				}
			}
			f.wantRuns(2)
		}
	})
}

func TestWaiterIsToldUnknownUnderAtMostOnce(t *testing.T) {
	onEveryStore(t, func(f *fleet) {
		cfg := idempotency.Config{MaxWait: time.Minute, AtMostOnce: true}
		goOn, b := f.replica(cfg).hold(order), f.replica(cfg)
		waiter := b.start(order, returns("second", nil))
		b.awaitWaiter()
		goOn(panics)
		f.check(<-waiter, answer{err: idempotency.ErrUnknown})
	})
}

func TestFingerprintIsCheckedInFlightAndAfterAWait(t *testing.T) {
	onEveryStore(t, func(f *fleet) {
		a, b := f.replica(idempotency.Config{}), f.replica(idempotency.Config{MaxWait: time.Minute})
		goOn := a.hold(order)
		b.want(otherPayload(), nil, answer{err: idempotency.ErrMismatch})

		// While it waits, the key is freed and used for another payload.
		waiter := b.start(order, nil)
		resume := b.pauseWaiter()
		goOn(returns("", idempotency.ErrRefused))
		a.want(otherPayload(), returns("other", nil), ran(1, "other"))
		resume()
		f.check(<-waiter, answer{err: idempotency.ErrMismatch})
	})
}

// pauseWaiter holds up the next claim of the waiter that watches.
func (r *replica) pauseWaiter() (resume func()) {
	r.awaitWaiter()
	held, gate := make(chan struct{}), make(chan struct{})
	r.store.Set(func(_ context.Context, apply func() error) error { close(held); <-gate; return apply() }, "claim")
	<-held
	r.store.Set(nil)
	return func() { close(gate) }
}

func TestWaiterIsNotGivenTheResultOfAnotherPayloadInItsLine(t *testing.T) {
	inVirtualTime(t, func(f *fleet) {
		a, b := f.replica(idempotency.Config{}), f.replica(idempotency.Config{})
		goOn := a.hold(order)
		first := b.start(order, nil)
		resume := b.pauseWaiter()
		goOn(returns("", idempotency.ErrRefused))
		goOn = a.hold(otherPayload())
		second := b.start(otherPayload(), nil)
		synctest.Wait()
		goOn(returns("", idempotency.ErrRefused))
		a.want(order, returns("paid", nil), ran(1, "paid"))
		resume()
		f.check(<-first, replayed("paid"))
		f.check(<-second, answer{err: idempotency.ErrMismatch})
	})
}

func TestWaitEndsWithItsBoundOrItsCaller(t *testing.T) {
	inVirtualTime(t, func(f *fleet) {
		f.replica(idempotency.Config{}).hold(order)
		for maxWait, want := range map[time.Duration]time.Duration{0: 10 * time.Second, time.Second: time.Second, -1: 0} {
			r, began := f.replica(idempotency.Config{MaxWait: maxWait}), time.Now()
			first, behind := r.start(order, nil), r.start(order, nil)
			f.check(<-first, answer{err: idempotency.ErrInProgress})
			f.check(<-behind, answer{err: idempotency.ErrInProgress})
			f.wantTook(began, want)
		}
		r, began := f.replica(idempotency.Config{}), time.Now()
		ctx, cancel := context.WithCancel(f.Context())
		time.AfterFunc(1200*time.Millisecond, cancel)
		if got := r.do(ctx, order, nil); !errors.Is(got.err, context.Canceled) || !errors.Is(got.err, idempotency.ErrInProgress) || r.store.Watches() != 0 {
			f.Errorf("a waiter that left got %v, and %d watches remain", got.err, r.store.Watches())
		}
		f.wantTook(began, 1200*time.Millisecond)
		r.wantLogged("level=", 0)
	})
}

func TestNextWaiterWatchesWhenTheFirstLeaves(t *testing.T) {
	inVirtualTime(t, func(f *fleet) {
		a, b := f.replica(idempotency.Config{}), f.replica(idempotency.Config{})
		goOn := a.hold(order)
		ctx, leave := context.WithCancel(f.Context())
		go b.do(ctx, order, nil)
		b.awaitWaiter()
		second := b.start(order, nil)
		time.Sleep(time.Millisecond)
		leave()
		time.Sleep(time.Millisecond)
		finished := time.Now()
		goOn(returns("paid", nil))
		f.check(<-second, replayed("paid"))
		f.wantTook(finished, 0)
	})
}

func TestWaitersAreBounded(t *testing.T) {
	inVirtualTime(t, func(f *fleet) {
		r, other := f.replica(idempotency.Config{MaxWaiters: 103}), idempotency.Request{Scope: "bob", Key: "k"}
		for _, c := range []struct {
			req    idempotency.Request
			places int
		}{{order, 100}, {other, 3}} {
			r.hold(c.req)
			var waiters []<-chan answer
			for range c.places {
				waiters = append(waiters, r.start(c.req, returns("", nil)))
			}
			time.Sleep(time.Millisecond)
			began := time.Now()
			r.want(c.req, nil, answer{err: idempotency.ErrInProgress})
			f.wantTook(began, 0)
			for _, done := range waiters {
				if len(done) > 0 {
					f.Fatalf("one of %d waiters was turned away: %+v", c.places, <-done)
				}
			}
		}
	})
}
