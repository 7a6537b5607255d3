package pgstore_test

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/weir/weir/store"
	"github.com/weir/weir/store/pgstore"
)

func TestWritesAndRecordCommitTogetherAtEveryIsolationLevel(t *testing.T) {
	for _, level := range []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.RepeatableRead, pgx.Serializable} {
		t.Run(string(level), func(t *testing.T) {
			s := newShop(t)
			s.db.Exec(t, `ANALYZE weir_records`) // so that a scan of the whole table looks cheap
			st := s.open(s.db.Pool(t), pgstore.Config{IsoLevel: level})
			var open []attempt
			for range 4 {
				a := s.attempt(st, newClaim()).charge()
				var got string
				if s.must(a.tx().QueryRow(a.ctx, `SHOW transaction_isolation`).Scan(&got)); got != string(level) {
					t.Errorf("the transaction is %s", got)
				}
				if held, err := st.RenewRecord(a.ctx, a.claim); !held || err != nil {
					t.Fatalf("RenewRecord = %v, %v", held, err)
				}
				if record, err := st.ClaimRecord(a.ctx, retryOf(a.claim)); record.Granted || err != nil {
					t.Fatalf("a duplicate got %+v, %v", record, err)
				}
				open = append(open, a)
			}
			for i, a := range open {
				s.wantCharges(i)
				a.wantRecord(store.RecordRunning)
				s.must(a.commit())
				a.wantRecord(store.RecordDone)
			}
			s.wantCharges(4)
		})
	}
}

func TestTheWorkCanSetTheIsolationLevelByItsFirstStatement(t *testing.T) {
	const set = `SET TRANSACTION ISOLATION LEVEL SERIALIZABLE`
	for _, through := range []string{"pgx", "database/sql", "PgBouncer"} {
		t.Run(through, func(t *testing.T) {
			s := newShop(t)
			db := s.db
			if through == "PgBouncer" {
				db = db.Bouncer(t).With(execMode)
			}
			st := s.storeAt(db)
			begin := func() attempt {
				a := s.attempt(st, newClaim())
				if through == "database/sql" {
					tx, err := st.SQLTx(a.ctx)
					s.must(err)
					_, err = tx.Exec(set)
					s.must(err)
				} else {
					a.exec(set)
				}
				return a.charge()
			}
			a := begin()
			var got string
			if s.must(a.tx().QueryRow(a.ctx, `SHOW transaction_isolation`).Scan(&got)); got != "serializable" {
				t.Errorf("the transaction is %s", got)
			}
			if marks := s.number(`SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND classid = 'weir_records'::regclass AND objid <> 0
				AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`); marks != 2 {
				t.Errorf("the transaction has %d marks by which to end it if it freezes, want 2", marks)
			}
			s.must(a.commit())
			a.wantRecord(store.RecordDone)

			a = begin()
			if _, err := a.tx().Exec(a.ctx, `COMMIT`); err == nil {
				t.Error("the work committed by itself")
			}
			s.wantCharges(1)
		})
	}
}

func TestSettingTheIsolationLevelTooLateDropsNoWriteInSilence(t *testing.T) {
	s := newShop(t)
	st := s.store()
	for name, write := range map[string]func(attempt){
		"Exec": func(a attempt) { a.charge() },
		"Conn": func(a attempt) {
			_, err := a.tx().Conn().Exec(a.ctx, `INSERT INTO charges (id) VALUES ('1')`)
			s.must(err)
		},
		"LargeObjects": func(a attempt) {
			objects := a.tx().LargeObjects()
			_, err := objects.Create(a.ctx, 0)
			s.must(err)
		},
	} {
		a := s.attempt(st, newClaim())
		write(a)
		if _, err := a.tx().Exec(a.ctx, `SET TRANSACTION ISOLATION LEVEL SERIALIZABLE`); err == nil || a.commit() == nil {
			t.Errorf("after a write by %s, the transaction began again", name)
		}
	}
}
