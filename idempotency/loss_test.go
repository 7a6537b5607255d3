package idempotency_test

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/rig/recordtest"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

var quiet = slog.New(slog.DiscardHandler)

// A lossy store says what a back end that can lose records would.
type lossy struct {
	*memstore.Store
	evicts, volatile bool
	lostAt           time.Time
}

func (s *lossy) ClaimRecord(ctx context.Context, c store.RecordClaim) (store.Record, error) {
	if !c.MayBeLost && (s.evicts || s.volatile && c.AtMostOnce) {
		return store.Record{}, fmt.Errorf("the mend: %w: %w", store.ErrRecordsAtRisk, store.ErrNotApplied)
	}
	record, err := s.Store.ClaimRecord(ctx, c)
	record.LostAt = s.lostAt
	return record, err
}

func TestStoreThatMayLoseRecordsNeedsTheOptIn(t *testing.T) {
	for _, c := range []struct {
		store lossy
		cfg   idempotency.Config
		runs  bool
	}{
		{lossy{evicts: true}, idempotency.Config{}, false},
		{lossy{evicts: true}, idempotency.Config{RunUnprotected: true}, false},
		{lossy{evicts: true}, idempotency.Config{RecordsMayBeLost: true}, true},
		{lossy{volatile: true}, idempotency.Config{}, true},
		{lossy{volatile: true}, idempotency.Config{AtMostOnce: true}, false},
		{lossy{volatile: true}, idempotency.Config{AtMostOnce: true, RecordsMayBeLost: true}, true},
	} {
		r := &replica{f: &fleet{T: t}}
		c.store.Store = memstore.New(memstore.Config{})
		c.cfg.Name, c.cfg.Store, c.cfg.Logger = "payments", &c.store, slog.New(slog.NewTextHandler(r, nil))
		var err error
		if r.Runner, err = idempotency.New(c.cfg); err != nil {
			t.Fatal(err)
		}
		want, lines := answer{err: idempotency.ErrUnavailable}, 1
		if c.runs {
			want, lines = ran(1, "paid"), 0
		}
		for i := range 3 {
			r.want(numbered("alice", i), returns("paid", nil), want)
		}
		r.wantLogged("the mend", lines)
	}
}

func TestLostRecordsReachTheLogTheHookAndForOneTTLTheAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &lossy{Store: memstore.New(memstore.Config{})}
		r := (&fleet{T: t, connect: func() recordtest.Watched { return s }}).replica(idempotency.Config{TTL: time.Hour})
		keys := 0
		want := func(minTTL time.Duration, mayHaveRun bool, losses int) {
			t.Helper()
			keys++
			req := idempotency.Request{Scope: "alice", Key: fmt.Sprint(keys), MinTTL: minTTL}
			r.want(req, func(ctx context.Context) (string, error) {
				attempt, _ := idempotency.AttemptFrom(ctx)
				return fmt.Sprint(attempt.MayHaveRun), nil
			}, ran(1, fmt.Sprint(mayHaveRun)))
			if r.wantLogged("lost records", losses); len(r.eventsOf(idempotency.KindRecordsLost)) != losses {
				t.Errorf("the hook saw %d losses, want %d", len(r.eventsOf(idempotency.KindRecordsLost)), losses)
			}
		}
		want(0, false, 0)
		s.lostAt = time.Now()
		want(0, true, 1)
		time.Sleep(time.Hour - 1)
		want(0, true, 1)
		time.Sleep(time.Nanosecond)
		want(0, false, 1)
		want(2*time.Hour, true, 1)
		s.lostAt = time.Now()
		want(0, true, 2)
	})
}

func TestEarlierRunCannotBeRuledOutAfterAFailureOrWithNoClaim(t *testing.T) {
	inVirtualTime(t, func(f *fleet) {
		r := f.replica(idempotency.Config{RunUnprotected: true})
		tell := func(ctx context.Context) (string, error) {
			attempt, _ := idempotency.AttemptFrom(ctx)
			return fmt.Sprint(attempt.MayHaveRun), nil
		}
		r.want(order, returns("", errWork), answer{attempt: 1, err: errWork})
		r.want(order, tell, ran(2, "true"))
		r.want(numbered("alice", 1), tell, ran(1, "false"))
		r.store.Set(recordtest.Down)
		r.want(numbered("alice", 2), tell, ran(-1, "true"))
	})
}
