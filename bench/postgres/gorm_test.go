package main

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/jackc/pgx/v5/stdlib"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/internal/rig/pgtest"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store/pgstore"
)

type Payment struct {
	ID      int64
	Invoice string
}

// gormTx returns db as it runs in the attempt's transaction.
func gormTx(r *http.Request, st *pgstore.Store, db *gorm.DB) (*gorm.DB, error) {
	tx, err := st.SQLTx(r.Context())
	if err != nil {
		return nil, err
	}
	db = db.WithContext(r.Context())
	db.Statement.ConnPool = tx
	return db, nil
}

func TestGORMWritesInTheRecordsTransaction(t *testing.T) {
	database := pgtest.New(t)
	st := database.Store(t)
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: stdlib.OpenDBFromPool(database.Pool(t))}))
	if err != nil {
		t.Fatal(err)
	}
	database.Exec(t, `CREATE TABLE payments (id bigserial, invoice text)`)
	runner, err := idempotency.New(idempotency.Config{Name: "payments", Store: st})
	if err != nil {
		t.Fatal(err)
	}

	for _, c := range []struct{ answers, status, rows int }{{502, 502, 0}, {201, 201, 2}, {502, 201, 2}} {
		pay := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			tx, err := gormTx(r, st, db)
			if err == nil {
				err = tx.Create(&Payment{Invoice: "1"}).Error
			}
			if err == nil { // GORM's own Transaction becomes a savepoint
				err = tx.Transaction(func(tx *gorm.DB) error { return tx.Create(&Payment{Invoice: "2"}).Error })
			}
			if err != nil {
				t.Error(err)
			}
			w.WriteHeader(c.answers)
		})
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/payments", nil)
		r.Header.Set("Idempotency-Key", "key")
		middleware.Idempotency(runner, middleware.IdempotencyConfig{Scope: middleware.SharedScope()})(pay).ServeHTTP(w, r)
		var rows int64
		if err := db.Model(&Payment{}).Count(&rows).Error; err != nil || w.Code != c.status || rows != int64(c.rows) {
			t.Errorf("a handler that answers %d gave %d and left %d rows, %v; want %d and %d", c.answers, w.Code, rows, err, c.status, c.rows)
		}
	}
}
