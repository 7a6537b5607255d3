package idempotency_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/rig/pgtest"
	"github.com/weir/weir/internal/rig/recordtest"
	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/store/memstore"
	"github.com/weir/weir/store/redisstore"
)

var (
	order   = idempotency.Request{Scope: "alice", Key: "order-1", Fingerprint: [32]byte{1}}
	errWork = errors.New("the work failed")
)

// A fleet is one back end, and makes replicas over it.
type fleet struct {
	*testing.T
	connect func() recordtest.Watched
	runs    atomic.Int64
}

// inVirtualTime runs test on memory and on miniredis, each in a synctest bubble.
func inVirtualTime(t *testing.T, test func(*fleet)) {
	t.Run("memory", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			s := memstore.New(memstore.Config{})
			test(&fleet{T: t, connect: func() recordtest.Watched { return s }})
		})
	})
	t.Run("miniredis", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			m, _ := redistest.Virtual(t)
			test(&fleet{T: t, connect: func() recordtest.Watched { return newRedisStore(t, redistest.VirtualClient(t, m)) }})
		})
	})
}

// onEveryStore also runs test on a real Redis and a real PostgreSQL, where it cannot count on speed.
func onEveryStore(t *testing.T, test func(*fleet)) {
	inVirtualTime(t, test)
	t.Run("redis", func(t *testing.T) { test(redisFleet(t, redistest.Start(t).Addr)) })
	t.Run("postgres", func(t *testing.T) { test(postgresFleet(t, pgtest.New(t))) })
}

func postgresFleet(t *testing.T, db pgtest.Database) *fleet {
	return &fleet{T: t, connect: func() recordtest.Watched {
		s := db.Store(t)
		return recordtest.Silent{Records: s, Transactor: s}
	}}
}

func redisFleet(t *testing.T, addr string) *fleet {
	return &fleet{T: t, connect: func() recordtest.Watched { return newRedisStore(t, redistest.Client(t, addr)) }}
}

func newRedisStore(t *testing.T, client redis.UniversalClient) *redisstore.Store {
	s, err := redisstore.New(client, redisstore.Config{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// A replica is a Runner with its own connection, log and events.
type replica struct {
	*idempotency.Runner
	f     *fleet
	store *recordtest.Faulty

	mu     sync.Mutex
	log    bytes.Buffer
	events []idempotency.Event
}

func (f *fleet) replica(cfg idempotency.Config) *replica {
	r := &replica{f: f, store: &recordtest.Faulty{Watched: f.connect()}}
	if cfg.Name == "" {
		cfg.Name = "payments"
	}
	if cfg.Timeout == 0 {
		cfg.Timeout = time.Minute // a busy machine is no outage
	}
	cfg.RecordsMayBeLost = true // a test's Redis has no append-only file
	cfg.Store, cfg.Logger = r.store, slog.New(slog.NewTextHandler(r, nil))
	cfg.Hooks = append(cfg.Hooks, func(_ context.Context, e idempotency.Event) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.events = append(r.events, e)
	})
	var err error
	if r.Runner, err = idempotency.New(cfg); err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() {
		r.store.Set(nil)
		if err := r.Shutdown(context.Background()); err != nil {
			f.Error(err)
		}
	})
	return r
}

func (r *replica) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(p)
}

func (r *replica) wantLogged(text string, times int) {
	r.f.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if got := strings.Count(r.log.String(), text); got != times {
		r.f.Errorf("%q was logged %d times, want %d:\n%s", text, got, times, &r.log)
	}
}

func (r *replica) eventsOf(kind idempotency.Kind) (events []idempotency.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.events {
		if e.Kind == kind {
			events = append(events, e)
		}
	}
	return events
}

type work = func(context.Context) (string, error)

func returns(value string, err error) work {
	return func(context.Context) (string, error) { return value, err }
}

func takes(d time.Duration, value string) work {
	return func(context.Context) (string, error) { time.Sleep(d); return value, nil }
}

// An answer is all that one call to Do came to.
type answer struct {
	value    string
	replayed bool
	attempt  int // 0 if the work did not run, and -1 if it ran unprotected
	err      error
}

func ran(attempt int, value string) answer { return answer{value: value, attempt: attempt} }
func replayed(value string) answer         { return answer{value: value, replayed: true} }

var errPanicked = errors.New("the call panicked")

func (r *replica) do(ctx context.Context, req idempotency.Request, w work) (a answer) {
	defer func() {
		if recover() != nil {
			a.err = errPanicked
		}
	}()
	result, err := r.Do(ctx, req, func(ctx context.Context) (string, error) {
		r.f.runs.Add(1)
		attempt, _ := idempotency.AttemptFrom(ctx)
		if a.attempt = attempt.Number; a.attempt == 0 {
			a.attempt = -1
		}
		return w(ctx)
	})
	a.value, a.replayed, a.err = result.Value, result.Replayed, err
	return a
}

func (r *replica) start(req idempotency.Request, w work) <-chan answer {
	done := make(chan answer, 1)
	go func() { done <- r.do(r.f.Context(), req, w) }()
	return done
}

// hold starts work that waits to be told how to go on, and returns once it runs.
func (r *replica) hold(req idempotency.Request) (goOn func(work) answer) {
	running, next := make(chan struct{}), make(chan work)
	done := r.start(req, func(ctx context.Context) (string, error) {
		close(running)
		select {
		case w := <-next:
			return w(ctx)
		case <-r.f.Context().Done():
			return "", errWork
		}
	})
	select {
	case <-running:
	case a := <-done:
		r.f.Fatalf("the work to hold did not run: %+v", a)
	}
	return func(w work) answer { next <- w; return <-done }
}

func (r *replica) want(req idempotency.Request, w work, want answer) {
	r.f.Helper()
	r.f.check(r.do(r.f.Context(), req, w), want)
}

func (f *fleet) check(got, want answer) {
	f.Helper()
	if errors.Is(got.err, want.err) {
		got.err = want.err
	}
	if got != want {
		f.Errorf("got %+v (%v), want %+v (%v)", got, got.err, want, want.err)
	}
}

func (f *fleet) wantRuns(n int64) {
	f.Helper()
	if got := f.runs.Load(); got != n {
		f.Errorf("the work ran %d times, want %d", got, n)
	}
}

func (f *fleet) wantTook(since time.Time, want time.Duration) {
	f.Helper()
	if got := time.Since(since); got != want {
		f.Errorf("it took %v, want %v", got, want)
	}
}

func (f *fleet) await(what string, done func() bool) {
	f.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			f.Fatalf("waited a minute for %s", what)
		}
	}
}

func (r *replica) awaitWaiter() {
	r.f.Helper()
	r.f.await("a waiter", func() bool { return r.store.Watches() > 0 })
}
