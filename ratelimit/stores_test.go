package ratelimit_test

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/rig/pgtest"
	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
	"github.com/weir/weir/store/redisstore"
)

// A backEnd holds limits and slots.
type backEnd interface {
	store.Limiter
	store.Slots
}

func overRedis(t *testing.T, client redis.UniversalClient) backEnd {
	t.Helper()
	st, err := redisstore.New(client, redisstore.Config{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = st.Close() })
	return st
}

// onEveryStore runs test on each back end. Each call of connect is one more
// replica's way to it. The real servers' clocks run, so use long periods.
func onEveryStore(t *testing.T, test func(t *testing.T, connect func() backEnd)) {
	t.Run("memory", func(t *testing.T) {
		st := memstore.New(memstore.Config{})
		test(t, func() backEnd { return st })
	})
	t.Run("miniredis", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			server, _ := redistest.Virtual(t)
			test(t, func() backEnd { return overRedis(t, redistest.VirtualClient(t, server)) })
		})
	})
	t.Run("redis", func(t *testing.T) {
		server := redistest.Start(t)
		test(t, func() backEnd { return overRedis(t, server.Client(t)) })
	})
	t.Run("postgres", func(t *testing.T) {
		db := pgtest.New(t)
		test(t, func() backEnd { return db.Store(t) })
	})
}

// onMovableClocks runs test on the back ends whose clock can be set. It starts with the year 2000.
func onMovableClocks(t *testing.T, test func(t *testing.T, st store.Limiter, set func(time.Time))) {
	start := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
	t.Run("memory", func(t *testing.T) {
		now := start
		test(t, memstore.New(memstore.Config{Now: func() time.Time { return now }}), func(to time.Time) { now = to })
	})
	t.Run("miniredis", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			server, client := redistest.Virtual(t)
			server.SetTime(start)
			test(t, overRedis(t, client), server.SetTime)
		})
	})
	t.Run("postgres", func(t *testing.T) {
		db := pgtest.New(t)
		set := db.StopClock(t, start)
		test(t, db.Store(t), set)
	})
}

// named returns a Limiter that no slow machine degrades, with limits as text.
func named(t *testing.T, name string, st store.Limiter, limits string) *ratelimit.Limiter {
	t.Helper()
	return build(t, ratelimit.Config{Name: name, Store: st, Limits: parse(t, limits), Timeout: time.Minute})
}

func build(t *testing.T, cfg ratelimit.Config) *ratelimit.Limiter {
	t.Helper()
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	l, err := ratelimit.New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func parse(t *testing.T, text string) []ratelimit.Limit {
	t.Helper()
	limits, err := ratelimit.ParseLimits(text)
	if err != nil {
		t.Fatal(err)
	}
	return limits
}

func wantUsed(t *testing.T, l *ratelimit.Limiter, key string, want int64) {
	t.Helper()
	if usage, err := l.Usage(t.Context(), key); err != nil || usage[0].Used != want {
		t.Errorf("%s: Usage(%q) = %+v, %v; want %d used", l.Name(), key, usage, err, want)
	}
}

// A link is one replica's way to a memory store, as if over a network. It counts
// its calls, keeps what it is owed, and fails as its fault says.
type link struct {
	*memstore.Store
	replicas int

	mu    sync.Mutex
	fault fault
	calls int
	owed  int64
}

// A fault returns the error of a call about key, or nil to let it through.
type fault func(ctx context.Context, key string, writes bool) error

func failing(err error) fault { return func(context.Context, string, bool) error { return err } }

func frozen(ctx context.Context, _ string, _ bool) error {
	<-ctx.Done()
	return ctx.Err()
}

func slowBy(d time.Duration) fault {
	return func(ctx context.Context, _ string, _ bool) error {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
		return ctx.Err()
	}
}

func newLink(replicas int) *link {
	return &link{Store: memstore.New(memstore.Config{}), replicas: replicas}
}

func (l *link) fail(f fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fault = f
}

func (l *link) carry(ctx context.Context, key string, writes bool) error {
	l.mu.Lock()
	l.calls++
	f := l.fault
	l.mu.Unlock()
	if f == nil {
		return nil
	}
	return f(ctx, key, writes)
}

func (l *link) LimitFeatures() store.LimitFeatures {
	f := l.Store.LimitFeatures()
	f.KeepsTimeout, f.InProcess, f.DefaultTimeout = false, false, 200*time.Millisecond
	return f
}

func (l *link) Join(string)         {}
func (l *link) Replicas(string) int { return l.replicas }

func (l *link) Owe(req store.SettleRequest) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.owed += req.Cost
}

func (l *link) Take(ctx context.Context, req store.TakeRequest) (store.TakeResult, error) {
	look := req
	look.Peek = true
	res, _ := l.Store.Take(ctx, look)
	if err := l.carry(ctx, req.Key, res.Allowed && !req.Peek); err != nil {
		return store.TakeResult{}, err
	}
	return l.Store.Take(ctx, req)
}

func (l *link) TakeAll(ctx context.Context, charges []store.Charge) ([]store.TakeResult, error) {
	for i := range charges {
		if charges[i].Store != store.Limiter(l) {
			return nil, store.ErrApart
		}
		charges[i].Store = l.Store
	}
	if err := l.carry(ctx, charges[0].Key, true); err != nil {
		return nil, err
	}
	return l.Store.TakeAll(ctx, charges)
}

func (l *link) Usage(ctx context.Context, req store.UsageRequest) (store.UsageResult, error) {
	if err := l.carry(ctx, req.Key, false); err != nil {
		return store.UsageResult{}, err
	}
	return l.Store.Usage(ctx, req)
}

func (l *link) Block(ctx context.Context, req store.BlockRequest) error {
	if err := l.carry(ctx, req.Key, true); err != nil {
		return err
	}
	return l.Store.Block(ctx, req)
}

func (l *link) AcquireSlot(ctx context.Context, req store.SlotRequest) (store.SlotResult, error) {
	if err := l.carry(ctx, req.Key, true); err != nil {
		return store.SlotResult{}, err
	}
	return l.Store.AcquireSlot(ctx, req)
}

func (l *link) RenewSlot(ctx context.Context, req store.SlotRequest) (store.SlotResult, error) {
	if err := l.carry(ctx, req.Key, true); err != nil {
		return store.SlotResult{}, err
	}
	return l.Store.RenewSlot(ctx, req)
}

func (l *link) ReleaseSlot(ctx context.Context, req store.SlotRequest) (store.SlotResult, error) {
	if err := l.carry(ctx, req.Key, false); err != nil {
		return store.SlotResult{}, err
	}
	return l.Store.ReleaseSlot(ctx, req)
}
