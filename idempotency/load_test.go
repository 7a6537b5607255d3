package idempotency_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/rig/recordtest"
	inner "github.com/weir/weir/internal/work"
	"github.com/weir/weir/store/memstore"
)

func inMemory(t *testing.T, cfg memstore.Config, test func(*fleet)) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New(cfg)
		test(&fleet{T: t, connect: func() recordtest.Watched { return s }})
	})
}

func numbered(scope string, i int) idempotency.Request {
	return idempotency.Request{Scope: scope, Key: fmt.Sprint(i)}
}

func delayed(d time.Duration) recordtest.Fault {
	return func(_ context.Context, apply func() error) error { time.Sleep(d); return apply() }
}

// oneAtATime is a link that takes d for each call. A call whose time is up leaves its queue.
func oneAtATime(d time.Duration) recordtest.Fault {
	link := make(chan struct{}, 1)
	return func(ctx context.Context, apply func() error) error {
		select {
		case link <- struct{}{}:
			defer func() { <-link }()
			return delayed(d)(ctx, apply)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func TestDuplicatesInOneProcessShareAStoreCall(t *testing.T) {
	inVirtualTime(t, func(f *fleet) {
		r := f.replica(idempotency.Config{})
		r.store.Set(delayed(10*time.Millisecond), "claim")
		crowd := func(gap time.Duration) (claims int) {
			before := len(r.store.Calls())
			var wg sync.WaitGroup
			for range 500 {
				wg.Go(func() {
					if a := r.do(f.Context(), order, takes(400*time.Millisecond, "paid")); a.value != "paid" {
						f.Errorf("a duplicate got %+v", a)
					}
				})
				time.Sleep(gap)
			}
			wg.Wait()
			return strings.Count(strings.Join(r.store.Calls()[before:], " "), "claim")
		}
		// The claim, and the first waiter's look before and after the work.
		if got := crowd(100 * time.Microsecond); got > 4 {
			f.Errorf("500 duplicates of running work made %d claims", got)
		}
		if got := crowd(0); got != 1 {
			f.Errorf("500 replays at once made %d claims, want 1", got)
		}
		f.wantRuns(1)
	})
}

func TestSharedStoreCallServesNoOtherPayloadAndOutlivesItsCaller(t *testing.T) {
	inVirtualTime(t, func(f *fleet) {
		r, other := f.replica(idempotency.Config{}), order
		other.Fingerprint[0]++
		r.want(order, returns("paid", nil), ran(1, "paid"))
		r.store.Set(delayed(time.Second), "claim")

		ctx, leave := context.WithCancel(f.Context())
		go r.do(ctx, order, nil)
		synctest.Wait()
		same, differs := r.start(order, nil), r.start(other, nil)
		synctest.Wait()
		leave()
		f.check(<-same, replayed("paid"))
		f.check(<-differs, answer{err: idempotency.ErrMismatch})
	})
}

func TestLargeResultsThatEndAtOnceAreAllSavedWithinTheMemoryBound(t *testing.T) {
	const handlers, size = 1000, 1 << 20
	large := strings.Repeat("x", size)
	for name, c := range map[string]struct {
		scopes   int
		payload  int64
		mustRun  int64
		mostHeld int64
	}{
		"of one scope":        {1, 0, handlers, 200},
		"of many scopes":      {handlers, 0, handlers, 260},
		"with large payloads": {1, size, 192, 192},
	} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, memstore.Config{MaxRecordBytes: 1 << 40}, func(f *fleet) {
				r := f.replica(idempotency.Config{Timeout: time.Second})
				var held, peak atomic.Int64
				link := oneAtATime(20 * time.Millisecond)
				r.store.Set(func(ctx context.Context, apply func() error) error {
					return link(ctx, func() error { held.Add(-1); return apply() })
				}, "complete")

				var answers []<-chan answer
				request := func(i int) idempotency.Request {
					return idempotency.Request{Scope: fmt.Sprint(i % c.scopes), Key: fmt.Sprint(i), Size: c.payload}
				}
				for i := range handlers {
					answers = append(answers, r.start(request(i), func(ctx context.Context) (string, error) {
						time.Sleep(time.Second + time.Duration(i))
						inner.From(ctx).Grow(size)
						peak.Store(max(peak.Load(), held.Add(1)))
						return large, nil
					}))
				}
				var kept []int
				for i, done := range answers {
					if a := <-done; a.err == nil {
						kept = append(kept, i)
					} else {
						f.check(a, answer{err: idempotency.ErrUnavailable})
					}
				}
				if err := r.Shutdown(f.Context()); err != nil || peak.Load() > c.mostHeld {
					f.Errorf("Shutdown = %v, and %d results were held at once; want at most %d", err, peak.Load(), c.mostHeld)
				}
				for _, i := range kept {
					if a := r.do(f.Context(), request(i), nil); !a.replayed {
						f.Fatalf("result %d was lost: %v", i, a.err)
					}
				}
				f.wantRuns(c.mustRun)
				r.wantLogged("failing", 0)
			})
		})
	}
}

func TestLargeResultDoesNotWaitForAnotherScopeToFallSilent(t *testing.T) {
	large := strings.Repeat("x", 1<<20)
	inMemory(t, memstore.Config{MaxRecordBytes: 1 << 40}, func(f *fleet) {
		r := f.replica(idempotency.Config{MaxBytesInFlight: 64 << 20})
		r.store.Set(delayed(100*time.Millisecond), "complete")
		goOn := r.hold(idempotency.Request{Scope: "alice", Key: "k", Size: 48 << 20})
		var wg sync.WaitGroup
		defer wg.Wait()
		wg.Go(func() {
			for i := range 200 {
				wg.Go(func() { r.want(numbered("bob", i), returns(large, nil), ran(1, large)) })
				time.Sleep(30 * time.Millisecond)
			}
		})
		time.Sleep(time.Second)
		began := time.Now()
		goOn(func(ctx context.Context) (string, error) { inner.From(ctx).Grow(1 << 20); return large, nil })
		if took := time.Since(began); took > 200*time.Millisecond {
			f.Errorf("the result took %v", took)
		}
	})
}

func TestOneScopeCannotTakeEveryWaitersPlace(t *testing.T) {
	for _, c := range []struct{ places, keys, each, alice, bob int }{
		{400, 50, 20, 300, 50}, {100, 1, 200, 75, 19}, {100, 200, 1, 75, 19}, {8, 1, 200, 6, 2}, {2, 1, 9, 1, 1},
	} {
		inMemory(t, memstore.Config{}, func(f *fleet) {
			r := f.replica(idempotency.Config{MaxWaiters: c.places})
			waiting := func(scope string, keys, each int) (n int) {
				var answers []<-chan answer
				for i := range keys {
					r.hold(numbered(scope, i))
					for range each {
						answers = append(answers, r.start(numbered(scope, i), returns("", nil)))
					}
				}
				synctest.Wait()
				for _, done := range answers {
					n += 1 - len(done)
				}
				return n
			}
			if alice, bob := waiting("alice", c.keys, c.each), waiting("bob", 10, 5); alice != c.alice || bob != c.bob {
				f.Errorf("%+v: %d of alice's duplicates wait, and %d of bob's 50", c, alice, bob)
			}
		})
	}
}

func TestOneScopeCannotFillTheMemoryStore(t *testing.T) {
	const room = 1 << 20
	for name, size := range map[string]int{"empty results": 0, "middling results": 28 << 10, "results larger than the store": 2 * room} {
		t.Run(name, func(t *testing.T) {
			result := strings.Repeat("x", size)
			inMemory(t, memstore.Config{MaxRecordBytes: room, Logger: quiet}, func(f *fleet) {
				r := f.replica(idempotency.Config{RunUnprotected: true})
				early := []func(work) answer{r.hold(numbered("alice", -1)), r.hold(numbered("alice", -2))}
				n := 0
				for n < 5000 && r.do(f.Context(), numbered("alice", n), returns(result, nil)).err == nil {
					n++
				}
				for _, goOn := range early { // admitted in time, and so kept
					f.check(goOn(returns(result, nil)), ran(1, result))
				}
				r.want(numbered("alice", n), nil, answer{err: idempotency.ErrUnavailable})
				r.want(numbered("alice", -1), nil, replayed(result))
				for i := range 100 {
					r.want(numbered(fmt.Sprint("account ", i), 0), returns("paid", nil), ran(1, "paid"))
				}
				time.Sleep(25 * time.Hour)
				r.want(numbered("alice", n), returns("paid", nil), ran(1, "paid"))
			})
		})
	}
}
