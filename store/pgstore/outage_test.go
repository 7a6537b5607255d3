package pgstore_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weir/weir/internal/rig/pgtest"
	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/pgstore"
)

// storeWith returns a store over a pool that configure has changed.
func (s shop) storeWith(configure func(*pgxpool.Config)) *pgstore.Store {
	s.Helper()
	cfg, err := pgxpool.ParseConfig(s.db.URL)
	s.must(err)
	configure(cfg)
	pool, err := pgxpool.NewWithConfig(s.Context(), cfg)
	s.must(err)
	s.Cleanup(pool.Close)
	return s.open(pool, pgstore.Config{})
}

func TestInAnOutageEachReplicaAdmitsItsShareAndPaysItBack(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t, "fsync=off")
	s := shopOn(t, server.Database(t))
	limit := ratelimit.Limit{Count: 20, Period: 1000 * time.Hour}
	stores := []*pgstore.Store{s.store(), s.store()}
	replicas := []*ratelimit.Limiter{s.limiter(stores[0], ratelimit.Config{}, limit), s.limiter(stores[1], ratelimit.Config{}, limit)}
	strict := s.limiter(stores[0], ratelimit.Config{Name: "login", OnOutage: ratelimit.OutageRefuse}, limit)
	s.eventually("the replicas to count each other", func() bool { return stores[0].Replicas("api") == 2 && stores[1].Replicas("api") == 2 })

	server.Stop()
	var admitted int64
	for i := range 60 {
		d, err := replicas[i%2].Allow(t.Context(), "key")
		if err != nil || !d.Degraded {
			t.Fatalf("with the database down, got %v, %v", d, err)
		} else if d.Allowed {
			admitted++
		}
	}
	if d, err := strict.Allow(t.Context(), "key"); admitted != 20 || err != nil || !d.Unavailable() {
		t.Errorf("%d were admitted and OutageRefuse gave %v, %v; want 20 and a refusal", admitted, d, err)
	}

	s.must(server.Restart())
	witness := s.limiter(s.store(), ratelimit.Config{}, limit) // the others are asked nothing more
	s.eventually("the admissions to be charged", func() bool { return s.used(witness, "key") == 20 })
	s.must(errors.Join(stores[0].Close(), stores[1].Close()))
	if used := s.used(witness, "key"); used != 20 {
		t.Errorf("after Close, %d are charged, want 20", used)
	}
}

func TestADebtIsChargedAheadOfTheKeysNextDecisionUnlessItIsReset(t *testing.T) {
	s := stoppedShop(t)
	st, limits := s.store(), perHour(t, 10)
	for key, want := range map[string]int64{"owes": 2, "reset": 9} {
		st.Owe(store.SettleRequest{Limits: limits, Key: key, Cost: 7, Requests: 7, UnixMicro: time.Now().UnixMicro()})
		if key == "reset" {
			s.must(st.Reset(t.Context(), store.ResetRequest{Name: "api", Key: key}))
		}
		if res, err := st.Take(t.Context(), store.TakeRequest{Limits: limits, Key: key, Cost: 1}); err != nil || res.Remaining != want {
			t.Errorf("%s: Take = %+v, %v; want %d left", key, res, err, want)
		}
	}
}

func TestADatabaseThatHasGoneSilentIsAnOutageUntilItAnswers(t *testing.T) {
	s := newShop(t)
	proxy := redistest.NewProxy(t, s.db.Addr)
	st := s.storeAt(s.db.Via(proxy.Addr))
	l := s.limiter(st, ratelimit.Config{Timeout: st.LimitFeatures().DefaultTimeout}, ratelimit.PerDay(1e6))
	for _, silent := range []bool{false, true, false} {
		proxy.Silence(silent)
		s.eventually("decisions to follow the database's state", func() bool {
			d, err := l.Allow(t.Context(), "key")
			return err == nil && d.Allowed && d.Degraded == silent
		})
	}
}

func TestWaitingForAnotherReplicasRowsIsNoOutage(t *testing.T) {
	s := newShop(t)
	const timeout = 2 * time.Second
	l := s.limiter(s.store(), ratelimit.Config{Timeout: timeout}, ratelimit.PerDay(1))
	s.allowed(l, "key")
	time.AfterFunc(timeout*5/4, s.lockRows(`SELECT FROM weir_counters FOR UPDATE`))
	if s.allowed(l, "key") {
		t.Error("the limit gave way")
	}
}

// A freezer stops a replica before it first writes a counter.
type freezer struct {
	freeze func()
}

func (f freezer) TraceBatchStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceBatchStartData) context.Context {
	if strings.HasPrefix(strings.TrimSpace(data.Batch.QueuedQueries[0].SQL), "UPDATE") {
		f.freeze()
	}
	return ctx
}

func (freezer) TraceBatchQuery(context.Context, *pgx.Conn, pgx.TraceBatchQueryData) {}
func (freezer) TraceBatchEnd(context.Context, *pgx.Conn, pgx.TraceBatchEndData)     {}
func (freezer) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData)     {}

func (freezer) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	return ctx
}

func TestAReplicaThatFreezesOnALockedRowHoldsUpNobodyAndThenDecidesAfresh(t *testing.T) {
	for _, through := range []string{"a direct connection", "PgBouncer"} {
		t.Run(through, func(t *testing.T) {
			s := stoppedShop(t)
			if through == "PgBouncer" {
				s.db = s.db.Bouncer(t).With(execMode)
			}
			frozen, thawed := make(chan struct{}), make(chan struct{})
			slow := s.storeWith(func(cfg *pgxpool.Config) {
				cfg.ConnConfig.Tracer = freezer{freeze: sync.OnceFunc(func() { close(frozen); <-thawed })}
			})
			take := store.TakeRequest{Limits: perHour(t, 1), Key: "key", Cost: 1}
			go func() {
				defer close(thawed)
				<-frozen
				if res, err := s.store().Take(t.Context(), take); err != nil || !res.Allowed {
					t.Errorf("the other replica got %+v, %v; want it allowed", res, err)
				}
			}()
			if res, err := slow.Take(t.Context(), take); err != nil || res.Allowed {
				t.Errorf("once thawed, Take = %+v, %v; want a refusal", res, err)
			}
		})
	}
}

func TestConnectionsToAServerThatIsNowReadOnlyAreReplaced(t *testing.T) {
	s := newShop(t)
	var promoted atomic.Bool
	st := s.storeWith(func(cfg *pgxpool.Config) {
		cfg.BeforeConnect = func(_ context.Context, c *pgx.ConnConfig) error {
			if !promoted.Load() {
				c.RuntimeParams["default_transaction_read_only"] = "on"
			}
			return nil
		}
	})
	if _, err := st.ClaimRecord(t.Context(), newClaim()); !errors.Is(err, store.ErrNotApplied) {
		t.Errorf("on a standby, ClaimRecord = %v; want ErrNotApplied", err)
	}
	promoted.Store(true)
	s.attempt(st, newClaim())
}

func TestAClaimIsDurableWhereCommitsByDefaultAreNot(t *testing.T) {
	s := newShop(t)
	s.db.Exec(t, `ALTER TABLE weir_records ADD durability text DEFAULT current_setting('synchronous_commit')`)
	for _, setting := range []string{"off", "remote_apply"} {
		s.attempt(s.storeAt(s.db.With("synchronous_commit="+setting)), newClaim())
	}
	if n := s.number(`SELECT count(DISTINCT durability) FROM weir_records WHERE durability IN ('on', 'remote_apply')`); n != 2 {
		t.Error("want synchronous_commit raised from off, and a stronger setting left alone")
	}
}

func TestAPoolThatPgBouncerCannotServeGivesAnErrorThatNamesTheMend(t *testing.T) {
	s := newShop(t)
	db := s.db.Bouncer(t)
	var err error
	s.eventually("an error", func() bool {
		st := s.storeAt(db)
		defer st.Close()
		_, err = st.ClaimRecord(t.Context(), newClaim())
		return err != nil
	})
	if !strings.Contains(err.Error(), execMode) {
		t.Errorf("got %v, want it to name %s", err, execMode)
	}
}
