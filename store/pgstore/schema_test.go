package pgstore_test

import (
	"crypto/sha256"
	"errors"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weir/weir/internal/rig/pgtest"
	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/pgstore"
)

func golden(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile("../../testdata/postgres/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestTheSchemaIsThatOfItsVersionsGoldenFile(t *testing.T) {
	if pgstore.SchemaVersion != 1 || pgstore.SchemaSQL() != golden(t, "schema_v1.sql") {
		t.Error("the schema has changed; give it a new version, a new golden file and a migration")
	}
}

func TestRowsOfVersion1AreWrittenAndReadAsTheGoldenFileHasThem(t *testing.T) {
	t.Parallel()
	claim := store.RecordClaim{Key: sha256.Sum256([]byte("key")), Owner: [16]byte{1}, Fingerprint: [32]byte{2}, Lease: time.Minute, TTL: time.Hour}
	take := store.TakeRequest{Limits: perHour(t, 10), Key: "key", Cost: 3}
	slot := store.SlotRequest{Name: "api", Key: "key", Holder: "holder", Max: 1, Lease: time.Minute}
	open := func() (shop, *pgstore.Store) {
		db := pgtest.New(t).With("timezone=UTC")
		stoppedClock(t, db)
		s := shopOn(t, db)
		return s, s.store()
	}

	s, st := open()
	s.must(s.attempt(st, claim).charge().commit())
	_, takeErr := st.Take(t.Context(), take)
	_, slotErr := st.AcquireSlot(t.Context(), slot)
	s.must(errors.Join(takeErr, slotErr))
	var dump string
	s.must(s.look.QueryRow(t.Context(), `SELECT string_agg(line, '' ORDER BY line COLLATE "C") FROM (
		SELECT format(E'INSERT INTO weir_records SELECT (%L::weir_records).*;\n', r) FROM weir_records r UNION ALL
		SELECT format(E'INSERT INTO weir_counters SELECT (%L::weir_counters).*;\n', c) FROM weir_counters c) AS lines (line)`).Scan(&dump))
	if dump != golden(t, "rows_v1.sql") {
		t.Errorf("the rows differ from the golden file's:\n%s", dump)
	}

	s, st = open()
	s.db.Exec(t, golden(t, "rows_v1.sql"))
	slot.Holder = "another"
	record, claimErr := st.ClaimRecord(t.Context(), retryOf(claim))
	taken, takeErr := st.Take(t.Context(), take)
	held, slotErr := st.AcquireSlot(t.Context(), slot)
	if s.must(errors.Join(claimErr, takeErr, slotErr)); record.Result != "paid" || taken.Remaining != 4 || held.Held {
		t.Errorf("the golden rows read as %+v, %+v and %+v", record, taken, held)
	}
}

func TestManyReplicasCanMigrateAtOnce(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t).With("default_transaction_isolation=serializable")
	s := shop{t, db, db.Pool(t)}
	var wg sync.WaitGroup
	for range 8 {
		st := s.store()
		wg.Go(func() {
			migrateErr := st.Migrate(t.Context())
			if _, err := st.ClaimRecord(t.Context(), newClaim()); migrateErr != nil || err != nil {
				t.Errorf("Migrate = %v, and then ClaimRecord = %v", migrateErr, err)
			}
		})
	}
	wg.Wait()
}

func TestMigrateWaitsForNoOpenTransactionOnceTheTablesExist(t *testing.T) {
	s := newShop(t)
	s.must(pgx.BeginFunc(t.Context(), s.look, func(tx pgx.Tx) error {
		_, err := tx.Exec(t.Context(), `LOCK weir_records, weir_counters IN ROW EXCLUSIVE MODE`)
		return errors.Join(err, s.store().Migrate(t.Context()))
	}))
}

func TestAMissingTableGivesAnErrorThatNamesMigrateWhichMendsIt(t *testing.T) {
	s := newShop(t)
	st := s.store()
	use := func() error {
		_, claimErr := st.ClaimRecord(t.Context(), newClaim())
		_, takeErr := st.Take(t.Context(), store.TakeRequest{Limits: perHour(t, 10), Cost: 1})
		return errors.Join(claimErr, takeErr)
	}
	for _, tables := range []string{"weir_schema", "weir_leases", "weir_counters", "weir_records, weir_leases", "weir_records"} {
		s.db.Exec(t, "DROP TABLE "+tables+" CASCADE")
		if err := use(); !errors.Is(err, store.ErrNotApplied) || !strings.Contains(err.Error(), "Migrate") {
			t.Errorf("without %s: got %v, want ErrNotApplied and the mend", tables, err)
		}
		s.must(st.Migrate(t.Context()))
		s.must(use())
	}
}

func TestTablesOfALaterVersionAreLeftAlone(t *testing.T) {
	s := newShop(t)
	s.db.Exec(t, `UPDATE weir_schema SET version = 2`)
	st := s.store()
	_, claimErr := st.ClaimRecord(t.Context(), newClaim())
	for _, err := range []error{claimErr, st.Migrate(t.Context())} {
		if err == nil || !strings.Contains(err.Error(), "version") {
			t.Errorf("got %v, want an error about the version", err)
		}
	}
	if n := s.number(`SELECT count(*) FROM weir_records`); n != 0 {
		t.Errorf("%d records were written", n)
	}
}

func TestTheTablesCanHaveASchemaOfTheirOwn(t *testing.T) {
	s := newShop(t)
	schema := "Weir; " + time.Now().Format(time.StampNano)
	st := s.open(s.db.Pool(t), pgstore.Config{Schema: schema})
	if err := st.Migrate(t.Context()); err == nil || !strings.Contains(err.Error(), "create the schema") {
		t.Errorf("without the schema, Migrate = %v", err)
	}
	s.db.Exec(t, `CREATE SCHEMA "`+schema+`"`)
	s.must(st.Migrate(t.Context()))
	a := s.attempt(st, newClaim()).charge()
	a.exec(`SET LOCAL search_path = pg_catalog`)
	s.must(a.commit())
	if n := s.number(`SELECT count(*) FROM "` + schema + `".weir_records`); n != 1 {
		t.Errorf("the schema has %d records, want 1", n)
	}
}

func TestExpiredRowsAreDeletedWithNoJobToSetUp(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	advance := stoppedClock(t, db)
	s := shopOn(t, db)
	st := s.store()
	db.Exec(t, `INSERT INTO weir_records SELECT sha256(int4send(n)), clock_timestamp(), clock_timestamp() + '1 hour', 1, 'done', '', '', '' FROM generate_series(1, 2500) n`)
	_, err := st.Take(t.Context(), store.TakeRequest{Limits: perHour(t, 10), Cost: 1})
	s.must(err)
	renewed := s.attempt(st, newClaim())
	advance(110 * time.Minute)
	_, err = st.RenewRecord(t.Context(), renewed.claim)
	s.must(err)
	rows := func() int {
		return s.number(`SELECT count(*) FROM (SELECT key FROM weir_records UNION ALL SELECT key FROM weir_leases UNION ALL SELECT key FROM weir_counters) AS k`)
	}

	advance(20 * time.Minute)
	s.eventually("only the renewed record and its lease to be left", func() bool { return rows() == 2 })
	renewed.wantRecord(store.RecordRunning)
	advance(2 * time.Hour)
	s.eventually("nothing to be left", func() bool { return rows() == 0 })
}

func TestSweepingGetsOnWhereAWholeBatchTakesTooLong(t *testing.T) {
	s := newShop(t)
	s.db.Exec(t, `INSERT INTO weir_records SELECT sha256(int4send(n)), now(), now(), 1, 'done', '', '', '' FROM generate_series(1, 1200) n;
		CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN ASSERT (SELECT count(*) FROM gone) < 700, ''timed out''; RETURN NULL; END';
		CREATE TRIGGER slow AFTER DELETE ON weir_records REFERENCING OLD TABLE AS gone EXECUTE FUNCTION slow()`)
	s.store()
	s.eventually("nothing to be left", func() bool { return s.number(`SELECT count(*) FROM weir_records`) == 0 })
}

func TestADamagedRowIsAnErrorForItsOwnKeyOnly(t *testing.T) {
	s := newShop(t)
	st := s.store()
	a, take := s.attempt(st, newClaim()), store.TakeRequest{Limits: perHour(t, 10), Key: "damaged", Cost: 1}
	_, err := st.Take(t.Context(), take)
	s.must(err)
	s.db.Exec(t, `UPDATE weir_records SET state = 'odd'; UPDATE weir_counters SET state = 'odd'`)
	_, claimErr := st.ClaimRecord(t.Context(), retryOf(a.claim))
	if _, takeErr := st.Take(t.Context(), take); !errors.Is(claimErr, store.ErrRecordUnreadable) || !errors.Is(takeErr, store.ErrUnreadable) {
		t.Errorf("got %v and %v, want both unreadable", claimErr, takeErr)
	}
	_, err = st.ForgetRecord(t.Context(), a.claim.Key)
	s.must(errors.Join(err, st.Reset(t.Context(), store.ResetRequest{Name: "api", Key: take.Key})))
	s.attempt(st, retryOf(a.claim))
	_, err = st.Take(t.Context(), take)
	s.must(err)
}

func TestNewSucceedsWhileTheDatabaseIsDownAndRefusesABadConfig(t *testing.T) {
	addr, _ := redistest.FreeAddr()
	s := shop{T: t}
	pool, err := pgxpool.New(t.Context(), "postgres://weir:hunter2@"+addr)
	s.must(err)
	defer pool.Close()
	_, err = s.open(pool, pgstore.Config{}).ClaimRecord(t.Context(), newClaim())
	if !errors.Is(err, store.ErrNotApplied) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("ClaimRecord = %v, want ErrNotApplied and no password", err)
	}
	for want, cfg := range map[string]pgstore.Config{"Config.Schema": {Schema: `"weir"`}, "Config.IsoLevel": {IsoLevel: "snapshot"}, "pool is nil": {}} {
		if _, err := pgstore.New(nil, cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("New = %v, want it to say %q", err, want)
		}
	}
}

func TestCloseLeavesThePoolOpen(t *testing.T) {
	s := newShop(t)
	st := s.open(s.look, pgstore.Config{})
	s.must(errors.Join(st.Close(), st.Close()))
	if _, err := st.ClaimRecord(t.Context(), newClaim()); !errors.Is(err, store.ErrNotApplied) {
		t.Errorf("after Close, ClaimRecord = %v", err)
	}
	s.wantCharges(0)
}
