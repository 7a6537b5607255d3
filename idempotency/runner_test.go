package idempotency_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

func panics(context.Context) (string, error) { panic("boom") }

func otherPayload() idempotency.Request {
	other := order
	other.Fingerprint[0]++
	return other
}

func TestWorkRunsOnceAndIsReplayed(t *testing.T) {
	onEveryStore(t, func(f *fleet) {
		a, b := f.replica(idempotency.Config{}), f.replica(idempotency.Config{})
		a.want(order, returns("paid", nil), ran(1, "paid"))
		b.want(order, returns("again", nil), replayed("paid"))
		b.want(otherPayload(), returns("other", nil), answer{err: idempotency.ErrMismatch})
		if first, later := a.store.Calls(), b.store.Calls(); !slices.Equal(first, []string{"claim", "complete"}) || len(later) != 2 {
			f.Errorf("the first call took %v and two later ones %v; want a claim and a complete, then one claim each", first, later)
		}
	})
}

func TestRecordBelongsToNameScopeAndKey(t *testing.T) {
	onEveryStore(t, func(f *fleet) {
		runners := map[string]*replica{"a": f.replica(idempotency.Config{Name: "a"}), "ab": f.replica(idempotency.Config{Name: "ab"})}
		for _, c := range [][3]string{{"a", "bc", "d"}, {"ab", "c", "d"}, {"a", "b", "cd"}, {"a", "c", "d"}, {"a", "c", "D"}, {"a", idempotency.SharedScope, "d"}} {
			runners[c[0]].want(idempotency.Request{Scope: c[1], Key: c[2]}, returns("", nil), ran(1, ""))
		}
		for name, req := range map[string]idempotency.Request{"scope": {Key: "k"}, "key": {Scope: "s"}} {
			if got := runners["a"].do(f.Context(), req, returns("", nil)); got.attempt != 0 || got.err == nil || !strings.Contains(got.err.Error(), name+" is empty") {
				f.Errorf("an empty %s gave %+v", name, got)
			}
		}
	})
}

func TestFailureIsNotKeptButItsFingerprintAndCountAre(t *testing.T) {
	onEveryStore(t, func(f *fleet) {
		r := f.replica(idempotency.Config{})
		r.want(order, returns("partial", errWork), answer{value: "partial", attempt: 1, err: errWork})
		r.want(order, panics, answer{attempt: 2, err: errPanicked})
		exited := make(chan struct{})
		go func() {
			defer close(exited)
			r.do(f.Context(), order, func(context.Context) (string, error) { runtime.Goexit(); return "", nil })
		}()
		<-exited
		r.want(otherPayload(), returns("", nil), answer{err: idempotency.ErrMismatch})
		r.want(order, returns("paid", nil), ran(4, "paid"))
	})
}

func TestAtMostOnceAnswersUnknownUntilForgotten(t *testing.T) {
	onEveryStore(t, func(f *fleet) {
		r := f.replica(idempotency.Config{AtMostOnce: true})
		for wantErr, fail := range map[error]work{errWork: returns("", errWork), errPanicked: panics} {
			r.want(order, fail, answer{attempt: 1, err: wantErr})
			r.want(order, returns("", nil), answer{err: idempotency.ErrUnknown})
			r.want(order, returns("", nil), answer{err: idempotency.ErrUnknown})
			r.want(otherPayload(), returns("", nil), answer{err: idempotency.ErrMismatch})
			if got, err := r.Lookup(f.Context(), order.Scope, order.Key); err != nil || got.State != store.RecordUnknown || got.Attempts != 1 {
				f.Errorf("Lookup = %+v, %v; want unknown after 1 attempt", got, err)
			}
			for _, want := range []bool{true, false} {
				if got, err := r.Forget(f.Context(), order.Scope, order.Key); err != nil || got != want {
					f.Errorf("Forget = %v, %v; want %v", got, err, want)
				}
			}
		}
		r.want(order, returns("paid", nil), ran(1, "paid"))
	})
}

func TestRefusalFreesTheKeyInBothModes(t *testing.T) {
	refuses := returns("", fmt.Errorf("no funds: %w", idempotency.ErrRefused))
	onEveryStore(t, func(f *fleet) {
		for _, atMostOnce := range []bool{false, true} {
			r := f.replica(idempotency.Config{Name: fmt.Sprint(atMostOnce), AtMostOnce: atMostOnce})
			r.want(otherPayload(), refuses, answer{attempt: 1, err: idempotency.ErrRefused})
			r.want(order, returns("paid", nil), ran(1, "paid"))
		}
		// It cannot vouch for an earlier attempt.
		r := f.replica(idempotency.Config{})
		r.want(order, returns("", errWork), answer{attempt: 1, err: errWork})
		r.want(order, refuses, answer{attempt: 2, err: idempotency.ErrRefused})
		r.want(order, returns("paid", nil), ran(2, "paid"))
	})
}

func TestRecordIsKeptForItsTTL(t *testing.T) {
	inVirtualTime(t, func(f *fleet) {
		r := f.replica(idempotency.Config{})
		r.want(order, takes(time.Minute, "first"), ran(1, "first"))
		time.Sleep(24*time.Hour - time.Millisecond)
		r.want(order, returns("second", nil), replayed("first"))
		time.Sleep(2 * time.Millisecond)
		r.want(otherPayload(), returns("second", nil), ran(1, "second"))
	})
}

func TestFastForwardPassesARecordsTTL(t *testing.T) {
	m := miniredis.RunT(t)
	r := redisFleet(t, m.Addr()).replica(idempotency.Config{TTL: time.Hour})
	r.want(order, returns("first", nil), ran(1, "first"))
	m.FastForward(59 * time.Minute)
	r.want(order, returns("second", nil), replayed("first"))
	m.FastForward(time.Minute)
	r.want(order, returns("second", nil), ran(1, "second"))
}

func TestNestedDoPassesThroughOnlyForItsOwnKey(t *testing.T) {
	onEveryStore(t, func(f *fleet) {
		r, item := f.replica(idempotency.Config{}), idempotency.Request{Scope: "alice", Key: "item"}
		var kept context.Context
		r.want(order, func(ctx context.Context) (string, error) {
			kept = ctx
			f.check(r.do(ctx, item, func(ctx context.Context) (string, error) {
				return r.do(ctx, order, returns("inner", nil)).value, nil
			}), ran(1, "inner"))
			f.check(r.do(ctx, item, returns("again", nil)), replayed("inner"))
			return "outer", nil
		}, ran(1, "outer"))
		f.check(r.do(kept, order, returns("late", nil)), replayed("outer"))
	})
}

func TestScopedKeyIsPinned(t *testing.T) {
	var golden struct {
		Cases []struct{ Name, Scope, Key, ScopedKey string }
	}
	text, err := os.ReadFile("../testdata/scoped-keys.json")
	if err := errors.Join(err, json.Unmarshal(text, &golden)); err != nil || len(golden.Cases) == 0 {
		t.Fatal("no cases:", err)
	}
	for _, c := range golden.Cases {
		runner, err := idempotency.New(idempotency.Config{Name: c.Name})
		if err != nil {
			t.Fatal(err)
		}
		got, err := runner.Do(t.Context(), idempotency.Request{Scope: c.Scope, Key: c.Key}, func(ctx context.Context) (string, error) {
			attempt, _ := idempotency.AttemptFrom(ctx)
			return attempt.ScopedKey(), nil
		})
		if err != nil || got.Value != c.ScopedKey {
			t.Errorf("%+v: got %s, %v", c, got.Value, err)
		}
	}
	if attempt, ok := idempotency.AttemptFrom(t.Context()); ok || attempt.ScopedKey() != "" {
		t.Errorf("outside any work, AttemptFrom = %v with the key %q; want false and none", ok, attempt.ScopedKey())
	}
}

func TestNewNamesTheFieldAtFault(t *testing.T) {
	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	for want, cfg := range map[string]idempotency.Config{
		"Config.Name":           {Store: memstore.New(memstore.Config{})},
		"Config.Store is a nil": {Name: "a", Store: (*memstore.Store)(nil)},
		"Ring":                  {Name: "a", Store: newRedisStore(t, ring)},
		"Config.Timeout":        {Timeout: -time.Second},
		"Config.TTL is 3.6µs":   {TTL: 3600},
		"Config.Lease":          {Lease: -1},
		"Config.MaxRun":         {MaxRun: -1},
		"Config.MaxSave":        {MaxSave: -1},
		"Config.MaxWaiters":     {MaxWaiters: -1},
		"Config.RunUnprotected": {RunUnprotected: true, AtMostOnce: true},
		"Config.Hooks":          {Hooks: []idempotency.Hook{nil}},
	} {
		if _, err := idempotency.New(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that holds %q", err, want)
		}
	}
}

func TestLongestDurationsDoNotOverflow(t *testing.T) {
	const forever = 1<<63 - 1
	onEveryStore(t, func(f *fleet) {
		r := f.replica(idempotency.Config{TTL: forever, Lease: forever, MaxRun: forever, MaxWait: forever, MaxSave: forever})
		r.want(order, func(ctx context.Context) (string, error) { return "paid", ctx.Err() }, ran(1, "paid"))
		r.want(order, returns("again", nil), replayed("paid"))
	})
}

func TestHooksSeeEachOutcomeAndStoreCall(t *testing.T) {
	inVirtualTime(t, func(f *fleet) {
		r := f.replica(idempotency.Config{})
		r.do(f.Context(), order, returns("", idempotency.ErrRefused))
		r.do(f.Context(), order, panics)
		goOn := r.hold(order)
		r.do(f.Context(), order, nil)
		goOn(returns("paid", nil))
		r.do(f.Context(), order, nil)
		r.do(f.Context(), otherPayload(), nil)
		var got []string
		for _, e := range r.eventsOf(idempotency.KindOutcome) {
			got = append(got, fmt.Sprint(e.Name, " ", e.Kind, " ", e.Outcome, " ", e.Attempt, " ", e.Waited))
		}
		want := []string{
			"payments outcome refused 1 0s", "payments outcome failed 1 0s", "payments outcome in_progress 0 10s",
			"payments outcome completed 2 0s", "payments outcome replayed 0 0s", "payments outcome mismatch 0 0s",
		}
		if !slices.Equal(got, want) {
			f.Errorf("the outcomes are %q, want %q", got, want)
		}
		synctest.Wait() // a renewal falls due at the same instant as the wait ends
		var operations []string
		for _, e := range r.eventsOf(idempotency.KindStoreCall) {
			operations = append(operations, e.Operation)
		}
		calls := r.store.Calls()
		slices.Sort(operations)
		if slices.Sort(calls); !slices.Equal(operations, calls) {
			f.Errorf("the hook saw %v, but the store %v", operations, calls)
		}
	})
}
