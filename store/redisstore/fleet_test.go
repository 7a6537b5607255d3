package redisstore_test

import (
	"context"
	"log/slog"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store/redisstore"
)

// A virtualFleet is four replicas of one miniredis in the test's bubble.
type virtualFleet struct {
	t        *testing.T
	redis    *miniredis.Miniredis
	stores   []*redisstore.Store
	limiters []*ratelimit.Limiter
	down     atomic.Bool
}

func newVirtualFleet(t *testing.T, cfg redisstore.Config, limits ...ratelimit.Limit) *virtualFleet {
	f := &virtualFleet{t: t}
	f.redis, _ = redistest.Virtual(t)
	for range 4 {
		client := redistest.VirtualClient(t, f.redis)
		client.AddHook(f)
		s := openLimitStore(t, client, cfg)
		l, err := ratelimit.New(ratelimit.Config{Name: "api", Store: s, Limits: limits, Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			t.Fatal(err)
		}
		f.stores, f.limiters = append(f.stores, s), append(f.limiters, l)
	}
	t.Cleanup(func() { time.Sleep(time.Minute) }) // runs first, and lets the last dials end
	time.Sleep(1500 * time.Millisecond)
	return f
}

func (f *virtualFleet) DialHook(next redis.DialHook) redis.DialHook { return next }

func (f *virtualFleet) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if f.down.Load() {
			return f.refuse(cmd)
		}
		return next(ctx, cmd)
	}
}

func (f *virtualFleet) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if f.down.Load() {
			return f.refuse(cmds...)
		}
		return next(ctx, cmds)
	}
}

// refuse fails as go-redis does with Redis down: only after the Limiter has timed out.
func (f *virtualFleet) refuse(cmds ...redis.Cmder) error {
	time.Sleep(400 * time.Millisecond)
	err := &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
	for _, cmd := range cmds {
		cmd.SetErr(err)
	}
	return err
}

// admitted makes n requests on each replica.
func (f *virtualFleet) admitted(key string, n int, cost int64) (total int) {
	for i := range n * len(f.limiters) {
		d, err := f.limiters[i%len(f.limiters)].AllowN(f.t.Context(), key, cost)
		if err != nil || d.Degraded != f.down.Load() {
			f.t.Fatalf("with Redis down: %t, got %v, %v", f.down.Load(), d, err)
		}
		if d.Allowed {
			total++
		}
	}
	return total
}

func (f *virtualFleet) recover() {
	f.down.Store(false)
	time.Sleep(2 * time.Second)
}

func (f *virtualFleet) remaining(key string) int64 {
	d, err := f.limiters[0].Peek(f.t.Context(), key)
	if err != nil || d.Degraded {
		f.t.Fatalf("Peek = %v, %v", d, err)
	}
	return d.Remaining
}

func TestInAnOutageEachReplicaTakesItsShareAndPaysItBack(t *testing.T) {
	t.Parallel()
	for algorithm := range ratelimit.SlidingLog + 1 {
		synctest.Test(t, func(t *testing.T) {
			f := newVirtualFleet(t, redisstore.Config{LocalFirst: algorithm%2 == 0}, ratelimit.Limit{Count: 10, Period: 24 * time.Hour, Algorithm: algorithm})
			f.admitted("spent", 4, 1)
			f.down.Store(true)
			for _, c := range []struct {
				key     string
				n, want int
				cost    int64
			}{{"some", 2, 8, 1}, {"all", 9, 12, 1}, {"spent", 3, 0, 1}, {"dear", 3, 4, 8}} {
				if got := f.admitted(c.key, c.n, c.cost); got != c.want {
					t.Errorf("%v, key %q: the fleet admitted %d, want %d", algorithm, c.key, got, c.want)
				}
			}
			f.recover()
			if some, all := f.remaining("some"), f.remaining("all"); some != 2 || all != 0 {
				t.Errorf("%v: after recovery %d and %d remain, want 2 and 0", algorithm, some, all)
			}
		})
	}
}

func TestPaybackSkipsAClosedWindowAndCountsSettlements(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		f := newVirtualFleet(t, redisstore.Config{}, ratelimit.Limit{Count: 400, Period: time.Minute, Algorithm: ratelimit.FixedWindow})
		f.down.Store(true)
		f.admitted("key", 5, 1)
		time.Sleep(time.Minute)
		f.admitted("other", 4, 1)
		for _, cost := range []int64{3, 20} {
			d, _ := f.limiters[3].AllowN(t.Context(), "key", 10)
			if err := f.limiters[3].Settle(t.Context(), &d, cost); err != nil || !d.Allowed {
				t.Fatal(d, err)
			}
		}
		f.recover()
		if got := f.remaining("key"); got != 400-23 {
			t.Errorf("%d remain, want %d", got, 400-23)
		}
	})
}

func TestReplicasAreCountedUntilTheyCloseAndAnIdleStoreGoesQuiet(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		f := newVirtualFleet(t, redisstore.Config{}, ratelimit.PerSecond(1))
		if api, other := f.stores[0].Replicas("api"), f.stores[0].Replicas("other"); api != 4 || other != 1 {
			t.Errorf("got %d and %d replicas, want 4 and 1", api, other)
		}
		if err := f.stores[3].Close(); err != nil {
			t.Fatal(err)
		}
		time.Sleep(4 * time.Second)
		if got := f.stores[0].Replicas("api"); got != 3 {
			t.Errorf("after one closed, got %d replicas, want 3", got)
		}
		time.Sleep(time.Minute)
		commands := f.redis.CommandCount()
		if time.Sleep(24 * time.Hour); f.redis.CommandCount() != commands || len(f.redis.Keys()) != 0 {
			t.Errorf("an idle day cost %d commands and left %q", f.redis.CommandCount()-commands, f.redis.Keys())
		}
	})
}

func TestLocalFirstSpendsCreditAndReturnsWhatIsLeft(t *testing.T) {
	t.Parallel()
	for algorithm := range ratelimit.SlidingLog {
		for _, end := range []string{"idle", "close"} {
			synctest.Test(t, func(t *testing.T) {
				m, client := redistest.Virtual(t)
				w := tap(client)
				limits := []ratelimit.Limit{
					{Count: 100_000, Period: 3650 * 24 * time.Hour, Algorithm: algorithm},
					{Count: 500_000, Period: 3650 * 24 * time.Hour, PerRequest: true},
				}
				s := openLimitStore(t, client, redisstore.Config{LocalFirst: true})
				local := patientLimiter(t, s, "api", limits...)
				exact := patientLimiter(t, openLimitStore(t, redistest.VirtualClient(t, m), redisstore.Config{}), "api", limits...)
				for i := range int64(1000) {
					// The end of a lease, too small for the cost, counts as spent until it is returned.
					d, want := exactly(t, local, "key", 3), 100_000-3*(i+1)
					if !d.Allowed || d.Remaining > want || d.Remaining < want-2 {
						t.Fatalf("%v, request %d: got %v, want %d remaining, or up to 2 fewer", algorithm, i, d, want)
					}
					synctest.Wait()
				}
				if calls, d := w.calls.Load(), exactly(t, exact, "key", 0); calls > 40 || d.Remaining >= 97_000 {
					t.Errorf("%v: %d calls left %v; want at most 40, and some credit out", algorithm, calls, d)
				}
				if end == "idle" {
					time.Sleep(300 * time.Millisecond)
				} else if err := s.Close(); err != nil {
					t.Fatal(err)
				}
				if d := exactly(t, exact, "key", 0); d.Remaining != 97_000 {
					t.Errorf("%v, after %s: got %v, want 97000 remaining", algorithm, end, d)
				}
			})
		}
	}
}

func TestQuietKeysAndSlidingLogsHoldNoCredit(t *testing.T) {
	t.Parallel()
	for keys, limit := range map[int]ratelimit.Limit{10: ratelimit.PerHour(1000), 1: {Count: 1000, Period: time.Hour, Algorithm: ratelimit.SlidingLog}} {
		synctest.Test(t, func(t *testing.T) {
			l, w := virtualLimiter(t, redisstore.Config{LocalFirst: true}, limit)
			for i := range 70 {
				exactly(t, l, strconv.Itoa(i%keys), 1)
			}
			if time.Sleep(time.Second); w.keys.Load() != 70 {
				t.Errorf("%v: 70 decisions took %d steps in Redis", limit, w.keys.Load())
			}
		})
	}
}

// offer has four callers on each replica make a request at every interval, and
// counts the admissions by the window that each decision names.
func offer(t *testing.T, limiters []*ratelimit.Limiter, interval, length time.Duration) map[int64]int {
	var (
		wg       sync.WaitGroup
		mu       sync.Mutex
		admitted = map[int64]int{}
		start    = time.Now()
		callers  = 4 * len(limiters)
	)
	for i := range callers {
		wg.Go(func() {
			for at := interval * time.Duration(i) / time.Duration(callers); at < length; at += interval {
				time.Sleep(time.Until(start.Add(at)))
				if d := exactly(t, limiters[i%len(limiters)], "key", 1); d.Allowed {
					mu.Lock()
					admitted[d.ResetAt().UnixMicro()]++
					mu.Unlock()
				}
			}
		})
	}
	wg.Wait()
	return admitted
}

func TestFourLocalFirstReplicasFillEachWindowAndNeverPassIt(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for count, least := range map[int]int{50: 48, 3: 3} {
		t.Run(strconv.Itoa(count), func(t *testing.T) {
			t.Parallel()
			var limiters []*ratelimit.Limiter
			for range 4 {
				s := openLimitStore(t, server.Client(t), redisstore.Config{LocalFirst: true})
				limiters = append(limiters, patientLimiter(t, s, t.Name(), ratelimit.Limit{Count: int64(count), Period: time.Second, Algorithm: ratelimit.FixedWindow}))
			}
			start := time.Now()
			admitted := offer(t, limiters, 64*time.Millisecond, 4*time.Second)
			for edge, n := range admitted {
				if n > count || edge%1e6 != 0 {
					t.Errorf("the window that ends at %d admitted %d, want at most %d", edge, n, count)
				}
			}
			for second := start.Unix() + 2; second <= start.Unix()+4; second++ {
				if n := admitted[second*1e6]; n < least {
					t.Errorf("a whole second admitted %d, want at least %d; all: %v", n, least, admitted)
				}
			}
		})
	}
}
