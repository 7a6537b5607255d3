package middleware_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/rig/pgtest"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store/pgstore"
)

// A ledger is a table to which handlers write in the record's transaction.
type ledger struct {
	*idemBed
	pg   *pgstore.Store
	pool *pgxpool.Pool
}

func overALedger(t *testing.T, test func(ledger)) {
	db := pgtest.New(t)
	db.Exec(t, `CREATE TABLE charges (invoice int UNIQUE DEFERRABLE INITIALLY DEFERRED)`)
	pg, pool := db.Store(t), db.Pool(t)
	overBothVersions(t, overPostgres(pg), func(b *idemBed) { test(ledger{b, pg, pool}) })
}

// charging serves a handler that inserts a charge, runs the request's Statement, and goes on with rest.
func (l ledger) charging(s idemSetup, rest http.HandlerFunc) *idemAPI {
	if _, err := l.pool.Exec(l.Context(), `DELETE FROM charges`); err != nil {
		l.Fatal(err)
	}
	return l.serve(s, func(w http.ResponseWriter, r *http.Request) {
		if tx, err := l.pg.Tx(r.Context()); err == nil {
			_, _ = tx.Exec(r.Context(), `INSERT INTO charges VALUES (1);`+r.Header.Get("Statement"))
		}
		rest(w, r)
	})
}

func (l ledger) wantCharges(want int) {
	l.Helper()
	var got int
	if err := l.pool.QueryRow(l.Context(), `SELECT count(*) FROM charges`).Scan(&got); err != nil || got != want {
		l.Errorf("there are %d charges (error %v), want %d", got, err, want)
	}
}

const (
	failsAtCommit = "Statement: INSERT INTO charges VALUES (1)"
	failsAtOnce   = "Statement: SELECT 1 / 0"
	notCommitted  = "500 idempotency_commit_failed"
)

func TestNoWayOfSendingGetsAByteOutAheadOfTheCommit(t *testing.T) {
	overALedger(t, func(l ledger) {
		for name, send := range map[string]func(http.ResponseWriter){
			"a hint":  func(w http.ResponseWriter) { w.WriteHeader(http.StatusEarlyHints) },
			"a flush": func(w http.ResponseWriter) { w.WriteHeader(http.StatusOK); idemFlush(w) },
			"a long write": func(w http.ResponseWriter) {
				_, _ = io.Copy(w, io.LimitReader(strings.NewReader(strings.Repeat(" ", 1<<19)), 1<<19))
			},
			"a hijack": func(w http.ResponseWriter) {
				if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
					l.Error("the connection was handed over")
					conn.Close()
				}
			},
			"nothing": func(http.ResponseWriter) {},
		} {
			a := l.charging(idemSetup{}, func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Location", "/charges/1")
				w.Header().Set("Set-Cookie", "paid=1")
				w.Header().Set(http.TrailerPrefix+"Receipt", "1")
				send(w)
			})
			var hints atomic.Int64
			trace := &httptrace.ClientTrace{Got1xxResponse: func(int, textproto.MIMEHeader) error { hints.Add(1); return nil }}
			r := a.request("POST /pay", "{}", failsAtCommit)
			got := a.want(a.send(r.WithContext(httptrace.WithClientTrace(r.Context(), trace))), notCommitted, "Location:", "Set-Cookie:", headers.NotProcessed+":")
			if l.wantCharges(0); hints.Load() > 0 || len(got.Trailer) > 0 {
				l.Errorf("after %s, the client got %d hints and the trailers %v", name, hints.Load(), got.Trailer)
			}
			a.want(a.post(), "200", "Location: /charges/1")
			a.want(a.post(), "200 replayed")
			l.wantCharges(1)
		}
	})
}

func TestWhatEachAnswerDoesToTheTransaction(t *testing.T) {
	overALedger(t, func(l ledger) {
		for _, c := range []struct {
			atMostOnce        bool
			status, statement string
			first, retry      string
			charges           int // after the first
		}{
			{false, "201", "Statement:", "201 1", "201 replayed 1", 1},
			{false, "303", "Statement:", "303 1", "303 replayed 1", 1},
			{false, "402", "Statement:", "402 1", "402 replayed 1", 1},
			{false, "409", failsAtOnce, "409 1", "409 replayed 1", 0},
			{false, "201", failsAtOnce, notCommitted, "201 2", 0},
			{false, "303", failsAtOnce, notCommitted, "201 2", 0},
			{false, "500", "Statement:", "500 1", "201 2", 0},
			{false, "429", "Statement:", "429 1", "201 1", 0},
			{false, "0", "Statement:", "broken", "201 2", 0},
			{true, "500", "Statement:", "500 1", "500 replayed 1", 0},
			{true, "201", failsAtCommit, notCommitted, "500 idempotency_outcome_unknown", 0},
		} {
			a := l.charging(idemSetup{runner: idempotency.Config{AtMostOnce: c.atMostOnce}}, idemStatus)
			a.want(a.post("Answer: "+c.status, c.statement), c.first)
			l.wantCharges(c.charges)
			a.want(a.post("Answer: 201"), c.retry)
		}

		a := l.charging(idemSetup{config: middleware.Webhook(middleware.ByHeader("Idempotency-Key"))}, idemStatus)
		a.want(a.post("Answer: 404"), "404 1")
		l.wantCharges(0)
		a.want(a.post("Answer: 200"), "200 2")
		l.wantCharges(1)
	})
}

func TestResponseThatCannotBeKeptWholeIsAnErrorBeforeTheCommit(t *testing.T) {
	overALedger(t, func(l ledger) {
		for _, respond := range []http.HandlerFunc{
			func(w http.ResponseWriter, _ *http.Request) {
				if _, err := fmt.Fprint(w, "12345"); err == nil {
					l.Error("a write past the limit succeeded")
				}
			},
			func(w http.ResponseWriter, _ *http.Request) {
				fmt.Fprint(w, "123")
				fmt.Fprint(w, "45")
				idemFlush(w)
				fmt.Fprint(w, "6")
			},
			func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Length", "4")
				fmt.Fprint(w, "12")
			},
		} {
			a := l.charging(idemSetup{config: middleware.IdempotencyConfig{MaxResponseBytes: 4}}, idemFirst(respond))
			a.want(a.post(), "500 internal_error", headers.NotProcessed+":")
			l.wantCharges(0)
			a.want(a.post(), "201 2")
			l.wantCharges(1)
		}
	})
}

func TestHandlerThatLostItsClaimCommitsNothingAndSendsNoSuccess(t *testing.T) {
	overALedger(t, func(l ledger) {
		var a *idemAPI
		a = l.charging(idemSetup{}, func(w http.ResponseWriter, r *http.Request) {
			if forgotten, err := a.runner.Forget(l.Context(), "alice", "k"); !forgotten {
				l.Errorf("there was no claim to take (error %v)", err)
			}
			idemAttempt(w, r)
		})
		a.want(a.post(), notCommitted, headers.NotProcessed+":")
		l.wantCharges(0)
	})
}

func TestErrorThatAFrameworkWritesAfterTheCommitIsSentAndNeverRunsAgain(t *testing.T) {
	overALedger(t, func(l ledger) {
		for _, status := range []int{402, 429, 500} {
			var given http.ResponseWriter
			late := func(next http.Handler) http.Handler {
				return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if next.ServeHTTP(w, r); r.Header.Get("Retry") == "" {
						given.WriteHeader(status)
					}
				})
			}
			a := l.charging(idemSetup{outer: late}, func(w http.ResponseWriter, _ *http.Request) { given = w })
			a.want(a.post(), fmt.Sprint(status))
			a.want(a.post("Retry: 1"), "410 idempotency_response_not_kept", fmt.Sprint("Idempotent-Original-Status: ", status))
			l.wantCharges(1)
		}
	})
}
