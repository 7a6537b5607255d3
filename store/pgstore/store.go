package pgstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql/driver"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/weir/weir/internal/batch"
	"github.com/weir/weir/internal/fleet"
	"github.com/weir/weir/internal/quota"
)

// Config configures a Store. The zero value is ready to use.
type Config struct {
	// Schema holds the store's tables, and must exist. Empty means that they are
	// found on the connection's search path. Set it if work changes that path.
	Schema string

	// IsoLevel is that of the work's transaction. Empty means the connection's
	// default. The store's own statements always run at READ COMMITTED.
	IsoLevel pgx.TxIsoLevel

	// Logger hears of background work that failed, and of each transaction that
	// was ended because it had outlived its lease. Nil means slog.Default().
	Logger *slog.Logger

	_ [0]func()
}

// Store keeps records, limits and slots in PostgreSQL. It is safe for concurrent
// use, and one Store can serve any number of runners and limiters.
type Store struct {
	cfg       Config
	pool      *pgxpool.Pool    // the user's, for Migrate and the work's transactions
	connector driver.Connector // over pool
	db        *database
	sql       statements

	claims, settles, bulk *batch.Lane[*recordCall]

	limits counters[quota.Book]
	slots  counters[slotSet]

	fleet   *fleet.Fleet
	replica uint64 // as which the fleet counts this Store
	janitor *janitor

	closeOnce sync.Once
	closeErr  error
}

// statements are the package's SQL, with the tables' schema filled in.
type statements struct {
	mark, complete                           string
	readRecords, lockRecords, writeRecords   string
	lockCounters, readCounters, saveCounters string
}

// New returns a Store. It does not wait for the database, so it succeeds while
// that is down.
//
// Only [Store.Migrate] and the work's transactions use pool. For all else the
// Store opens a few connections of its own, with pool's configuration, so that
// work which holds the whole pool cannot hold up a renewal or a decision.
func New(pool *pgxpool.Pool, cfg Config) (*Store, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	if pool == nil {
		return nil, errors.New("pgstore: the pool is nil; pass one from pgxpool.New")
	}
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	db, err := openDatabase(pool.Config(), cfg.Schema)
	if err != nil {
		return nil, fmt.Errorf("pgstore: %w", err)
	}
	s := &Store{cfg: cfg, pool: pool, connector: stdlib.GetPoolConnector(pool), db: db, sql: statements{
		mark: db.qualify(markSQL), complete: db.qualify(completeSQL),
		readRecords: db.qualify(readRecordsSQL), lockRecords: db.qualify(lockRecordsSQL), writeRecords: db.qualify(writeRecordsSQL),
		lockCounters: db.qualify(lockCountersSQL), readCounters: db.qualify(readCountersSQL), saveCounters: db.qualify(saveCountersSQL),
	}}
	s.claims, s.settles, s.bulk = s.newRecordLane(), s.newRecordLane(), s.newRecordLane()
	s.limits.open(s, bookCodec, s.sendWithDebts)
	s.slots.open(s, slotCodec, s.slots.send)
	s.fleet, s.replica = fleet.New(fleet.Config{Report: s.report, Repay: s.repay, Logger: cfg.Logger}), holderOf(rand.Text())
	s.janitor = startJanitor(db, cfg.Logger)
	return s, nil
}

func (cfg Config) check() error {
	const longestName = 63
	if len(cfg.Schema) > longestName || strings.ContainsAny(cfg.Schema, "\x00\"'\\") || strings.TrimSpace(cfg.Schema) != cfg.Schema {
		return fmt.Errorf("pgstore: Config.Schema is %q; give the bare name, of up to %d bytes, with no quotes", cfg.Schema, longestName)
	}
	if !slices.Contains([]pgx.TxIsoLevel{"", pgx.ReadUncommitted, pgx.ReadCommitted, pgx.RepeatableRead, pgx.Serializable}, cfg.IsoLevel) {
		return fmt.Errorf("pgstore: Config.IsoLevel is %q; use one of pgx's constants, such as pgx.Serializable", cfg.IsoLevel)
	}
	return nil
}

// Close charges what was admitted during an outage, or says that it could not,
// and closes the Store's own connections, all within a few seconds. It leaves the
// pool open. Calls made afterwards fail, so shut runners down first. It is safe to
// call more than once.
func (s *Store) Close() error {
	s.closeOnce.Do(func() {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		if err := s.fleet.Close(ctx); err != nil {
			s.closeErr = fmt.Errorf("pgstore: %w", err)
		}
		s.db.close()
		<-s.janitor.done
	})
	return s.closeErr
}
