package redisstore_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/redisstore"
)

// eventually waits, in real time, for what background work must bring about.
func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// A wire counts a client's round trips and calls of the limit script, and can delay them.
type wire struct {
	trips, calls, keys atomic.Int64
	latency            atomic.Int64
}

func tap(client *redis.Client) *wire {
	w := new(wire)
	client.AddHook(w)
	return w
}

func (w *wire) note(cmds ...redis.Cmder) {
	var calls int64
	for _, cmd := range cmds {
		if args := cmd.Args(); cmd.Name() == "evalsha" && args[3].(string)[:10] == "weir:v1:l:" {
			calls++
			w.keys.Add(int64(args[2].(int)))
		}
	}
	if calls > 0 {
		w.calls.Add(calls)
		w.trips.Add(1)
		time.Sleep(time.Duration(w.latency.Load()))
	}
}

func (w *wire) DialHook(next redis.DialHook) redis.DialHook { return next }

func (w *wire) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { w.note(cmd); return next(ctx, cmd) }
}

func (w *wire) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error { w.note(cmds...); return next(ctx, cmds) }
}

// virtualLimiter returns a limiter on a miniredis in the test's bubble.
func virtualLimiter(t *testing.T, cfg redisstore.Config, limit ratelimit.Limit) (*ratelimit.Limiter, *wire) {
	_, client := redistest.Virtual(t)
	w := tap(client)
	return patientLimiter(t, openLimitStore(t, client, cfg), "api", limit), w
}

func TestConcurrentDecisionsShareARoundTripAndALoneOneWaitsForNothing(t *testing.T) {
	for _, keys := range []int{1, 50} {
		synctest.Test(t, func(t *testing.T) {
			l, w := virtualLimiter(t, redisstore.Config{}, ratelimit.PerHour(1000))
			w.latency.Store(int64(time.Millisecond))
			start := time.Now()
			if exactly(t, l, "lone", 1); time.Since(start) != time.Millisecond {
				t.Errorf("a lone caller took %v, want the 1ms of its round trip", time.Since(start))
			}
			var wg sync.WaitGroup
			for i := range 50 {
				wg.Go(func() { exactly(t, l, strconv.Itoa(i%keys), 1) })
			}
			wg.Wait()
			if calls, steps := w.calls.Load()-1, w.keys.Load()-1; calls > 3 || steps > int64(3*keys) {
				t.Errorf("50 callers of %d keys made %d calls with %d steps, want at most 3 calls with a step for each key", keys, calls, steps)
			}
		})
	}
}

func TestStepsOfOneCallSeeEachOthersCharges(t *testing.T) {
	t.Parallel()
	s := openLimitStore(t, redistest.Start(t).Client(t), redisstore.Config{})
	set, _ := store.NewLimitSet("api", store.Limit{Count: 10, Period: 24 * time.Hour})
	for _, c := range []struct{ costs, want []int64 }{
		{[]int64{1, 2}, []int64{1, 1}},                   // the key is new
		{[]int64{4, 5, 2, 0, 2}, []int64{1, 0, 1, 1, 0}}, // a cost of 0 leaves the script's short way
	} {
		if got, err := s.TakeEach((*quota.Set)(set), "k", c.costs...); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("the costs %v admitted %v, %v; want %v", c.costs, got, err, c.want)
		}
	}
}

// wantNextCallPrompt ends w's delay, and checks that the calls still hanging do not hold up one on key.
func wantNextCallPrompt(t *testing.T, l *ratelimit.Limiter, w *wire, key string) {
	t.Helper()
	w.latency.Store(0)
	start := time.Now()
	if exactly(t, l, key, 1); time.Since(start) > 2*time.Millisecond {
		t.Errorf("the next call took %v, want at most 2ms", time.Since(start))
	}
}

func TestABusyKeysCallThatHangsDoesNotHoldUpTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, w := virtualLimiter(t, redisstore.Config{}, ratelimit.PerHour(1000))
		w.latency.Store(int64(time.Millisecond))
		var wg sync.WaitGroup
		for range 100 {
			wg.Go(func() { exactly(t, l, "busy", 1) })
		}
		wg.Wait()
		w.latency.Store(int64(time.Second))
		wg.Go(func() { exactly(t, l, "busy", 1) })
		synctest.Wait()
		wantNextCallPrompt(t, l, w, "busy")
		wg.Wait()
	})
}

func TestCallsThatHangDoNotHoldUpTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, w := virtualLimiter(t, redisstore.Config{}, ratelimit.PerHour(1000))
		w.latency.Store(int64(time.Second))
		var wg sync.WaitGroup
		for range 2 {
			wg.Go(func() { exactly(t, l, "slow", 1) })
			synctest.Wait()
		}
		wantNextCallPrompt(t, l, w, "next")
		wg.Wait()
	})
}

func TestACallerWhoLeavesTheQueueIsNotCharged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, w := virtualLimiter(t, redisstore.Config{}, ratelimit.PerHour(10))
		w.latency.Store(int64(time.Millisecond))
		var wg sync.WaitGroup
		for range 2 {
			wg.Go(func() { exactly(t, l, "key", 1) })
			synctest.Wait()
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Microsecond)
		defer cancel()
		if d, err := l.Allow(ctx, "key"); d.Allowed || d.Degraded || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, %v; want no decision and the context's error", d, err)
		}
		wg.Wait()
		if d := exactly(t, l, "key", 1); d.Remaining != 7 {
			t.Errorf("got %v, want 7 remaining", d)
		}
	})
}

func TestAFloodOfRefusalsStaysOnTheReplicaFor100Milliseconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, w := virtualLimiter(t, redisstore.Config{}, ratelimit.PerHour(2))
		expect := func(what string, n int, cost, calls int64) (d ratelimit.Decision) {
			t.Helper()
			before := w.calls.Load()
			for range n {
				d = exactly(t, l, "key", cost)
			}
			if got := w.calls.Load() - before; got != calls {
				t.Errorf("%s: got %d calls, want %d", what, got, calls)
			}
			return d
		}
		expect("the admission and 100 refusals", 101, 2, 101)
		time.Sleep(99 * time.Millisecond)
		if d := expect("the flood", 500, 2, 0); d.Allowed || d.RetryAfter != time.Hour-99*time.Millisecond {
			t.Errorf("a remembered refusal is %v, want its wait to have counted down", d)
		}
		time.Sleep(time.Millisecond)
		expect("after 100ms", 500, 2, 1)
		if err := l.Reset(t.Context(), "key"); err != nil {
			t.Fatal(err)
		}
		if d := expect("after Reset", 1, 2, 1); !d.Allowed {
			t.Errorf("after Reset got %v, want it allowed", d)
		}
		expect("a new run", 150, 2, 100)
		expect("another cost", 1, 1, 1)
	})
}

func TestARememberedRefusalEndsWithItsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, _ := virtualLimiter(t, redisstore.Config{}, ratelimit.Limit{Count: 1, Period: 10 * time.Millisecond})
		for range 110 {
			exactly(t, l, "key", 1)
		}
		time.Sleep(exactly(t, l, "key", 1).RetryAfter)
		if d := exactly(t, l, "key", 1); !d.Allowed {
			t.Errorf("at its RetryAfter got %v, want it allowed", d)
		}
	})
}

func TestALostReplyChargesOnce(t *testing.T) {
	t.Parallel()
	proxy := redistest.NewProxy(t, redistest.Start(t).Addr)
	l := patientLimiter(t, openLimitStore(t, redistest.Client(t, proxy.Addr), redisstore.Config{}), "api", ratelimit.PerDay(10))
	exactly(t, l, "key", 1)
	proxy.CutReplies(":l:{", 1)
	if d, err := l.Allow(t.Context(), "key"); err != nil || !d.Degraded {
		t.Errorf("with its reply lost, got %v, %v; want the outage policy's decision", d, err)
	}
	if d := exactly(t, l, "key", 1); d.Remaining != 7 {
		t.Errorf("after three requests got %v, want 7 remaining", d)
	}
}

func TestScriptFlushAndRestartNeedNoHelp(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	client := server.Client(t)
	for _, cfg := range []redisstore.Config{{}, {Proxied: true, Prefix: "proxied"}} {
		l := patientLimiter(t, openLimitStore(t, client, cfg), "api", ratelimit.PerDay(100))
		for range 3 {
			client.ScriptFlush(t.Context())
			var wg sync.WaitGroup
			for i := range 30 {
				wg.Go(func() { exactly(t, l, strconv.Itoa(i%3), 1) })
			}
			wg.Wait()
		}
		if d := exactly(t, l, "0", 1); d.Remaining != 69 {
			t.Errorf("after 31 requests got %v, want 69 remaining", d)
		}
		if err := server.Restart(); err != nil {
			t.Fatal(err)
		}
		if d := exactly(t, l, "0", 1); d.Remaining != 99 {
			t.Errorf("after a restart got %v, want 99 remaining", d)
		}
	}
}

// Hosted clusters often show one address, and refuse a script with keys in several slots.
func TestAPlainClientWorksOnAServerThatChecksSlots(t *testing.T) {
	t.Parallel()
	bus, err := redistest.FreeAddr()
	if err != nil {
		t.Fatal(err)
	}
	client := redistest.Start(t, "--cluster-enabled", "yes", "--cluster-port", bus[len("127.0.0.1:"):]).Client(t)
	if err := client.ClusterAddSlotsRange(t.Context(), 0, 16383).Err(); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the cluster is up", func() bool { return client.Set(t.Context(), "up", 1, 0).Err() == nil })
	tap(client).latency.Store(int64(time.Millisecond))
	l := patientLimiter(t, openLimitStore(t, client, redisstore.Config{}), "api", ratelimit.PerDay(10))
	var wg sync.WaitGroup
	for i := range 100 {
		wg.Go(func() {
			if d := exactly(t, l, strconv.Itoa(i), 1); d.Remaining != 9 {
				t.Errorf("got %v, want 9 remaining", d)
			}
		})
	}
	wg.Wait()
}

func TestAKeyThatCannotBeReadIsAnErrorAndIsKept(t *testing.T) {
	t.Parallel()
	golden, client := readTestdata[goldenLimits](t, "limits-v1.json"), redistest.Start(t).Client(t)
	s := openLimitStore(t, client, redisstore.Config{})
	set, _ := store.NewLimitSet(golden.Name, store.Limit{Count: 5, Period: time.Hour})
	for _, write := range [][]any{{"SET", golden.RedisKey, "not ours"}, {"LPUSH", golden.RedisKey, "a list"}} {
		client.Del(t.Context(), golden.RedisKey)
		client.Do(t.Context(), write...)
		if res, err := s.Take(t.Context(), store.TakeRequest{Limits: set, Key: golden.Key, Cost: 1}); err == nil || res.Allowed {
			t.Errorf("after %v got %+v, %v; want an error", write, res, err)
		}
		if ttl := client.TTL(t.Context(), golden.RedisKey).Val(); ttl != -1 {
			t.Errorf("after %v the key has the TTL %v, want it untouched", write, ttl)
		}
	}
}
