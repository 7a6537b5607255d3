package idempotency_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/rig/recordtest"
	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

func TestWorkDoesNotRunWhileTheStoreIsDown(t *testing.T) {
	onEveryStore(t, func(f *fleet) {
		r := f.replica(idempotency.Config{})
		r.store.Set(recordtest.Down)
		r.want(order, nil, answer{err: idempotency.ErrUnavailable})
		r.want(order, nil, answer{err: recordtest.ErrInjected})
		r.store.Set(nil)
		r.want(order, returns("paid", nil), ran(1, "paid"))
		if calls := r.eventsOf(idempotency.KindStoreCall); len(calls) != 4 || calls[0].StoreErr == nil || calls[1].StoreErr == nil || calls[2].StoreErr != nil {
			f.Errorf("the hook saw %+v, want two failed calls and two good ones", calls)
		}
		r.wantLogged("is failing", 1)
		r.wantLogged("works again", 1)
	})
}

func TestSilentStoreCostsOneTimeout(t *testing.T) {
	inVirtualTime(t, func(f *fleet) {
		r, began := f.replica(idempotency.Config{Timeout: time.Second}), time.Now()
		r.store.Set(func(ctx context.Context, _ func() error) error { <-ctx.Done(); return ctx.Err() })
		r.want(order, nil, answer{err: idempotency.ErrUnavailable})
		f.wantTook(began, time.Second)
	})
}

func TestRunUnprotectedAppliesOnlyToAnOutageBeforeTheClaim(t *testing.T) {
	onEveryStore(t, func(f *fleet) {
		r := f.replica(idempotency.Config{RunUnprotected: true, MaxWait: time.Minute})
		r.store.Set(recordtest.Down)
		r.want(order, returns("a", nil), ran(-1, "a"))
		r.want(order, returns("b", nil), ran(-1, "b"))
		for _, cause := range []error{store.ErrRecordsFull, store.ErrRecordUnreadable} {
			r.store.Set(func(context.Context, func() error) error { return errors.Join(cause, store.ErrNotApplied) })
			r.want(order, nil, answer{err: idempotency.ErrUnavailable})
		}
		r.wantLogged("refuses some keys", 1)

		r.store.Set(nil)
		f.replica(idempotency.Config{}).hold(order)
		waiter := r.start(order, nil)
		r.awaitWaiter()
		r.store.Set(recordtest.Down)
		f.check(<-waiter, answer{err: idempotency.ErrUnavailable})
	})
}

func TestClaimWhoseReplyWasLostDoesNotBlockTheRetry(t *testing.T) {
	late := func(ctx context.Context, apply func() error) error {
		<-ctx.Done()
		time.AfterFunc(100*time.Millisecond, func() { _ = apply() }) // after the first attempts to withdraw it
		return ctx.Err()
	}
	inVirtualTime(t, func(f *fleet) {
		cfg := idempotency.Config{AtMostOnce: true, Timeout: time.Second}
		a, b := f.replica(cfg), f.replica(cfg)
		for name, fault := range map[string]recordtest.Fault{"lost": recordtest.LoseReply, "late": late} {
			req := idempotency.Request{Scope: "alice", Key: name}
			a.store.Set(fault, "claim")
			a.want(req, nil, answer{err: idempotency.ErrUnavailable})
			time.Sleep(101 * time.Millisecond)
			began := time.Now()
			b.want(req, returns("paid", nil), ran(1, "paid"))
			if took := time.Since(began); took > 200*time.Millisecond {
				f.Errorf("%s: the retry waited %v", name, took)
			}
		}
	})
}

func TestEachLostReplyFromRedisIsSurvived(t *testing.T) {
	server := redistest.Start(t)
	proxy := redistest.NewProxy(t, server.Addr)
	f := redisFleet(t, proxy.Addr)
	r := f.replica(idempotency.Config{AtMostOnce: true, Lease: time.Hour, MaxWait: time.Minute})
	r.want(order, returns("loads the script", nil), ran(1, "loads the script"))
	for i, c := range []struct {
		operation string
		cuts      int
		first     answer
		retry     answer
	}{
		{"claim", 1, ran(1, "paid"), replayed("paid")},
		{"claim", 2, answer{err: idempotency.ErrUnavailable}, ran(1, "paid")},
		{"complete", 1, ran(1, "paid"), replayed("paid")},
		{"complete", 3, ran(1, "paid"), replayed("paid")},
	} {
		req := idempotency.Request{Scope: "alice", Key: strconv.Itoa(i)}
		proxy.CutReplies(c.operation, c.cuts)
		r.want(req, returns("paid", nil), c.first)
		r.want(req, returns("paid", nil), c.retry)
	}
	if err := r.Shutdown(t.Context()); err != nil || len(r.eventsOf(idempotency.KindResultLost)) > 0 {
		t.Errorf("Shutdown = %v, and results were lost: %+v", err, r.eventsOf(idempotency.KindResultLost))
	}
}

func TestFailedSaveKeepsTheClaimAndIsRetried(t *testing.T) {
	inVirtualTime(t, func(f *fleet) {
		a, b, began := f.replica(idempotency.Config{}), f.replica(idempotency.Config{MaxWait: time.Hour}), time.Now()
		a.store.Set(recordtest.Down, "complete")
		a.want(order, returns("paid", nil), ran(1, "paid"))
		f.wantTook(began, 0)
		waiter := b.start(order, returns("second", nil))
		time.AfterFunc(3*defaultLease, func() { a.store.Set(nil) })
		if err := a.Shutdown(f.Context()); err != nil || time.Since(began) < 3*defaultLease {
			f.Errorf("Shutdown returned %v after %v, before the save", err, time.Since(began))
		}
		f.check(<-waiter, replayed("paid"))
	})
}

func TestSaveOutlastsARedisRestart(t *testing.T) {
	server := redistest.Start(t, "--appendonly", "yes", "--appendfsync", "always")
	f := redisFleet(t, server.Addr)
	r := f.replica(idempotency.Config{Lease: time.Hour})
	r.want(order, func(context.Context) (string, error) { server.Stop(); return "paid", nil }, ran(1, "paid"))
	if err := errors.Join(server.Restart(), r.Shutdown(t.Context())); err != nil {
		t.Fatal(err)
	}
	f.replica(idempotency.Config{}).want(order, nil, replayed("paid"))
}

func TestSaveIsGivenUpAfterMaxSave(t *testing.T) {
	inVirtualTime(t, func(f *fleet) {
		r, began := f.replica(idempotency.Config{MaxWait: time.Hour}), time.Now()
		r.store.Set(recordtest.Down, "complete")
		r.want(order, returns("paid", nil), ran(1, "paid"))
		if err := r.Shutdown(f.Context()); err != nil {
			f.Error(err)
		}
		f.wantTook(began, time.Minute)
		r.wantLogged("was not saved", 1)
		r.store.Set(nil)
		r.want(order, returns("second", nil), ran(2, "second"))
	})
}

func TestShutdownWaitsForWorkAndGivesUpWithItsContext(t *testing.T) {
	inVirtualTime(t, func(f *fleet) {
		r, began := f.replica(idempotency.Config{}), time.Now()
		r.start(order, takes(time.Second, "paid"))
		synctest.Wait()
		if err := r.Shutdown(f.Context()); err != nil {
			f.Error(err)
		}
		f.wantTook(began, time.Second)

		r.store.Set(recordtest.Down, "complete")
		r.want(idempotency.Request{Scope: "bob", Key: "k"}, returns("paid", nil), ran(1, "paid"))
		ctx, cancel := context.WithTimeout(f.Context(), time.Second)
		defer cancel()
		if err := r.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
			f.Errorf("Shutdown = %v, want its context's error", err)
		}
		synctest.Wait()
		r.wantLogged("was not saved", 1)
	})
}

func TestPendingSavesAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New(memstore.Config{MaxRecordBytes: 1 << 40})
		r := (&fleet{T: t, connect: func() recordtest.Watched { return s }}).replica(idempotency.Config{MaxBytesInFlight: 16 << 20})
		r.store.Set(recordtest.Down, "complete")
		large := strings.Repeat("x", 1<<20)
		for i := range 20 {
			r.do(t.Context(), idempotency.Request{Scope: "alice", Key: fmt.Sprint(i)}, returns(large, nil))
		}
		r.f.wantRuns(12) // three quarters of the room
		r.want(idempotency.Request{Scope: "alice", Key: "more"}, nil, answer{err: idempotency.ErrUnavailable})
		r.want(idempotency.Request{Scope: "bob", Key: "k"}, returns("paid", nil), ran(1, "paid"))
		r.wantLogged("MaxBytesInFlight", 1)

		r.store.Set(nil)
		if err := r.Shutdown(t.Context()); err != nil || len(r.eventsOf(idempotency.KindResultLost)) > 0 {
			t.Errorf("Shutdown = %v, and results were lost: %+v", err, r.eventsOf(idempotency.KindResultLost))
		}
		r.want(idempotency.Request{Scope: "alice", Key: "19"}, returns("paid", nil), ran(1, "paid"))
	})
}

func TestNothingIsLeftOfExpiredKeys(t *testing.T) {
	const keys = 100_000
	measure := func() (heap int64, goroutines int) {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc), runtime.NumGoroutine()
	}
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New(memstore.Config{})
		runner, err := idempotency.New(idempotency.Config{Name: "a", Store: s, TTL: time.Hour})
		if err != nil {
			t.Fatal(err)
		}
		heapBefore, goroutinesBefore := measure()
		for i := range keys {
			req := idempotency.Request{Scope: "alice", Key: strconv.Itoa(i)}
			_, _ = runner.Do(t.Context(), req, func(context.Context) (string, error) {
				if i%100 == 0 { // a duplicate waits for this one
					go func() { _, _ = runner.Do(t.Context(), req, returns("", nil)) }()
					synctest.Wait()
				}
				return "paid", []error{nil, nil, errWork}[i%3]
			})
		}
		if got := s.RecordStats().Records; got != keys {
			t.Fatalf("the store holds %d records, want %d", got, keys)
		}
		time.Sleep(2 * time.Hour)
		if _, err := runner.Lookup(t.Context(), "any", "call"); err != nil {
			t.Fatal(err)
		}
		heap, goroutines := measure()
		if stats := s.RecordStats(); stats.Records != 0 || stats.Bytes != 0 || heap-heapBefore > 500<<10 || goroutines > goroutinesBefore {
			t.Errorf("left: %+v, %d bytes of heap and %d goroutines", stats, heap-heapBefore, goroutines-goroutinesBefore)
		}
		runtime.KeepAlive(runner)
	})
}

func TestNothingIsLeftInRedisOfExpiredKeys(t *testing.T) {
	server := redistest.Start(t)
	f, client := redisFleet(t, server.Addr), server.Client(t)
	r := f.replica(idempotency.Config{TTL: 50 * time.Millisecond, MaxWait: time.Minute})
	for i := range 300 {
		r.do(t.Context(), idempotency.Request{Scope: "alice", Key: strconv.Itoa(i)}, returns("paid", []error{nil, errWork, idempotency.ErrRefused}[i%3]))
	}
	goOn := r.hold(order)
	waiter := r.start(order, returns("", nil))
	f.await("the subscription", func() bool { return len(client.PubSubChannels(t.Context(), "*").Val()) == 1 })
	goOn(returns("paid", nil))
	<-waiter
	f.await("the keys and the subscription to end", func() bool {
		time.Sleep(20 * time.Millisecond)
		return len(client.Keys(t.Context(), "weir:v1:r:*").Val()) == 0 && len(client.PubSubChannels(t.Context(), "*").Val()) == 0
	})
}
