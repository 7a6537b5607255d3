package pgstore_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/rig/pgtest"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store/pgstore"
)

func Example() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	st, err := pgstore.New(pool, pgstore.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer st.Close()
	if err := st.Migrate(ctx); err != nil {
		log.Fatal(err)
	}
	runner, err := idempotency.New(idempotency.Config{Name: "payments", Store: st})
	if err != nil {
		log.Fatal(err)
	}
	once := middleware.Idempotency(runner, middleware.IdempotencyConfig{Scope: byAccount, Required: true})
	http.Handle("POST /payments", once(pay(st)))
}

// byAccount stands for your authentication.
var byAccount = middleware.ByHeader("Account")

func pay(st *pgstore.Store) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var id int64
		tx, err := st.Tx(r.Context())
		if err == nil {
			err = tx.QueryRow(r.Context(), `INSERT INTO payments (invoice) VALUES ($1) RETURNING id`, r.FormValue("invoice")).Scan(&id)
		}
		if e, ok := errors.AsType[*pgconn.PgError](err); ok && e.Code == "23505" {
			http.Error(w, "The invoice is paid already.", http.StatusConflict) // kept, with no writes
			return
		}
		if err != nil {
			http.Error(w, "Try again.", http.StatusInternalServerError) // rolled back
			return
		}
		w.WriteHeader(http.StatusCreated) // sent once the row and the record have committed
		_ = json.NewEncoder(w).Encode(map[string]int64{"id": id})
	}
}

func payWithSQL(st *pgstore.Store) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		tx, err := st.SQLTx(r.Context())
		if err == nil {
			_, err = tx.ExecContext(r.Context(), `INSERT INTO payments (invoice) VALUES ($1)`, r.FormValue("invoice"))
		}
		if err != nil {
			http.Error(w, "Try again.", http.StatusInternalServerError)
			return
		}
		w.WriteHeader(http.StatusCreated)
	}
}

// queries has the shape of what sqlc generates for database/sql.
type queries struct {
	db interface {
		QueryRowContext(context.Context, string, ...any) *sql.Row
	}
}

func (*queries) WithTx(tx *sql.Tx) *queries { return &queries{tx} }

func (q *queries) CreatePayment(ctx context.Context, invoice string) (id int64, err error) {
	err = q.db.QueryRowContext(ctx, `INSERT INTO payments (invoice) VALUES ($1) RETURNING id`, invoice).Scan(&id)
	return id, err
}

func payWithSqlc(st *pgstore.Store, queries *queries) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var id int64
		tx, err := st.SQLTx(r.Context())
		if err == nil {
			id, err = queries.WithTx(tx).CreatePayment(r.Context(), r.FormValue("invoice"))
		}
		if err != nil {
			http.Error(w, "Try again.", http.StatusInternalServerError)
			return
		}
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintln(w, id)
	}
}

func TestTheExamplesPayEachInvoiceOnce(t *testing.T) {
	t.Parallel()
	s := shopOn(t, pgtest.New(t))
	s.db.Exec(t, `CREATE TABLE payments (id bigserial, invoice text UNIQUE)`)
	st := s.store()
	once := middleware.Idempotency(s.runner(st, idempotency.Config{}), middleware.IdempotencyConfig{Scope: byAccount, Required: true})
	for _, c := range []struct {
		handler      http.Handler
		key, invoice string
		status       int
	}{
		{pay(st), "a", "1", http.StatusCreated},
		{pay(st), "b", "1", http.StatusConflict},
		{payWithSQL(st), "c", "2", http.StatusCreated},
		{payWithSqlc(st, &queries{}), "d", "3", http.StatusCreated},
	} {
		for range 2 {
			w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/payments?invoice="+c.invoice, strings.NewReader(""))
			r.Header = http.Header{"Account": {"acct_1"}, "Idempotency-Key": {c.key}}
			if once(c.handler).ServeHTTP(w, r); w.Code != c.status {
				t.Errorf("key %s: got %d %s, want %d", c.key, w.Code, w.Body, c.status)
			}
		}
	}
	if n := s.number(`SELECT count(*) FROM payments`); n != 3 {
		t.Errorf("%d payments were made, want 3", n)
	}
}
