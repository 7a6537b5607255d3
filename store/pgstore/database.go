package pgstore

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weir/weir/internal/batch"
	"github.com/weir/weir/store"
)

const (
	// Five lanes, the janitor and a probe hold one connection each, while they are
	// busy. The rest is room for connections that have died and are being closed.
	maxOwnConns = 32
	warmConns   = 2 // so that neither the first call nor its probe has to dial

	tripTimeout  = 5 * time.Second // for one batch, however many round trips it takes
	dialTimeout  = 3 * time.Second
	dialPause    = 50 * time.Millisecond // after a dial has failed
	probeTimeout = 500 * time.Millisecond
	closeTimeout = 2 * time.Second

	// idleLimit is how long a replica that freezes between two round trips keeps
	// its rows locked. The database then ends its session.
	idleLimit = 200 * time.Millisecond
)

// Every statement of the store reaches its rows by an index. Without these
// settings, a plan that was made while a table was small would be kept. The mark
// is that of no claim, which lets the janitor end the transaction if it hangs.
const preludeSQL = `
SELECT set_config('idle_in_transaction_session_timeout', $1::text, true),
	set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', $2::text), true),
	set_config('plan_cache_mode', 'force_generic_plan', true), set_config('jit', 'off', true),
	set_config('enable_seqscan', 'off', true), set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true),
	pg_advisory_xact_lock_shared('@weir_records'::regclass::oid::bigint << 32),
	pg_advisory_xact_lock_shared('@weir_records'::regclass::oid::integer, 0),
	1 / count(*) FROM @weir_schema WHERE version = 1`

var (
	errClosed  = errors.New("the store is closed")
	errSilent  = fmt.Errorf("the database did not answer: %w", context.DeadlineExceeded)
	errVersion = fmt.Errorf("the table weir_schema does not hold version %d; call Migrate, or upgrade Weir if it holds a later one", SchemaVersion)
)

// A database is the store's own connections, and what it knows of their health.
type database struct {
	pool    *pgxpool.Pool
	shard   *batch.Shard
	prefix  string // of a table's name: the quoted schema and a dot, or ""
	prelude string

	life context.Context // ends with close
	end  context.CancelFunc

	era     atomic.Pointer[era]
	dialAt  atomic.Int64 // no dial before this Unix time, in nanoseconds
	stalled atomic.Bool  // a trip has met tripTimeout, and none has come to its commit since
}

// An era ends when the connections made in it are taken for dead.
type era struct {
	ctx context.Context
	end context.CancelFunc
}

func openDatabase(cfg *pgxpool.Config, schema string) (*database, error) {
	d := &database{}
	if schema != "" {
		d.prefix = pgx.Identifier{schema}.Sanitize() + "."
	}
	d.prelude, d.shard = d.qualify(preludeSQL), batch.NewShard(d.probe)
	cfg.MaxConns, cfg.MinConns, cfg.MinIdleConns = maxOwnConns, warmConns, 0
	afterConnect := cfg.AfterConnect
	cfg.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		if d.shard.Heard(); afterConnect == nil {
			return nil
		}
		return afterConnect(ctx, conn)
	}
	cfg.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false } // trip tries again instead
	if cfg.ConnConfig.ConnectTimeout == 0 {
		cfg.ConnConfig.ConnectTimeout = dialTimeout
	}
	var err error
	if d.pool, err = pgxpool.NewWithConfig(context.Background(), cfg); err != nil {
		return nil, err
	}
	d.life, d.end = context.WithCancel(context.Background())
	d.newEra()
	return d, nil
}

// newEra has the trips that wait on a connection try again.
func (d *database) newEra() {
	ctx, end := context.WithCancel(d.life)
	if old := d.era.Swap(&era{ctx, end}); old != nil {
		old.end()
	}
}

// qualify fills in the schema, for which @ stands before a table's name.
func (d *database) qualify(sql string) string {
	return strings.ReplaceAll(sql, "@weir_", d.prefix+"weir_")
}

// close does not wait for long, since pgx takes 15 s over a connection that hangs.
func (d *database) close() {
	d.end()
	ctx, closed := context.WithTimeout(context.Background(), closeTimeout)
	go func() { d.pool.Close(); closed() }()
	<-ctx.Done()
}

// A session is one try at a trip, on one connection.
type session struct {
	db   *database
	ctx  context.Context
	conn *pgx.Conn
	idle time.Duration

	committing bool // a COMMIT may have been sent
	repeatable bool // all the same, it does no harm to try again
}

// What synchronous_commit is to be where the user has turned it off.
const (
	durable     = "on" // a claim that a crash could lose would let its work run twice
	asUserWants = "off"
)

// begin returns a batch that starts a transaction.
func (s *session) begin(durability string) *pgx.Batch {
	b := &pgx.Batch{}
	b.Queue(`BEGIN ISOLATION LEVEL READ COMMITTED`)
	b.Queue(s.db.prelude, strconv.FormatInt(s.idle.Milliseconds(), 10), durability).Query(asserting(errVersion))
	return b
}

// send makes one round trip.
func (s *session) send(b *pgx.Batch) error {
	err := s.conn.SendBatch(s.ctx, b).Close()
	if err == nil {
		s.db.shard.Heard()
	}
	return err
}

// trip runs f, and again on a new connection if its own has died and that is safe.
// The error wraps store.ErrNotApplied unless a COMMIT may have taken effect.
func (d *database) trip(f func(*session) error) (batch.Trip, error) {
	ctx, cancel := whileRunning(d.life, tripTimeout)
	defer cancel()
	idle, retried, inDoubt := idleLimit, false, false
	for {
		s := session{db: d, ctx: ctx, idle: idle}
		died, err := d.try(&s, f)
		if timedOut := err != nil && ctx.Err() != nil; timedOut || s.committing {
			d.stalled.Store(timedOut)
		}
		slow := sqlState(err) == idleTooLong // of this process, so nothing was committed
		inDoubt = inDoubt || s.committing && !slow && !refused(err)
		switch {
		case err == nil:
			return batch.Trip{Answered: true}, nil
		case slow:
			idle *= 2
		case died && !retried && ctx.Err() == nil && (s.repeatable || !inDoubt):
			retried = true
		case inDoubt:
			return batch.Trip{Answered: refused(err)}, explain(err)
		default:
			return batch.Trip{Answered: refused(err)}, fmt.Errorf("%w: %w", explain(err), store.ErrNotApplied)
		}
	}
}

func (d *database) try(s *session, f func(*session) error) (died bool, err error) {
	conn, err := d.acquire(s.ctx)
	if err != nil {
		return false, err
	}
	defer conn.Release()
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	defer context.AfterFunc(d.era.Load().ctx, cancel)()
	s.ctx, s.conn = ctx, conn.Conn()
	if err = f(s); err != nil && !s.conn.IsClosed() {
		_, _ = s.conn.Exec(s.ctx, `ROLLBACK`) // failing that, the pool closes the connection
	}
	if err == nil {
		return false, nil
	}
	if sqlState(err) == readOnly { // after a failover, a new connection may reach the new primary
		d.dialAt.Store(time.Now().Add(dialPause).UnixNano())
		died = true
	}
	if died = died || s.conn.IsClosed() || ctx.Err() != nil; died && sqlState(err) != idleTooLong {
		d.pool.Reset() // the others have most likely died with it
	}
	if errors.Is(err, context.Canceled) {
		err = errSilent
	}
	return died, err
}

func (d *database) acquire(ctx context.Context) (*pgxpool.Conn, error) {
	if wait := time.Until(time.Unix(0, d.dialAt.Load())); wait > 0 && d.pool.Stat().IdleConns() == 0 {
		pause(ctx, min(wait, dialPause))
	}
	if d.life.Err() != nil {
		return nil, errClosed
	}
	conn, err := d.pool.Acquire(ctx)
	if err != nil {
		d.dialAt.Store(time.Now().Add(dialPause).UnixNano())
	}
	return conn, err
}

// probe tells a database that is down from a trip that waits for the disk, or for
// another replica's rows. One that can answer but finishes no trip is down too.
func (d *database) probe(answered func()) {
	ctx, cancel := whileRunning(d.life, probeTimeout)
	defer cancel()
	conn, err := d.acquire(ctx)
	if err != nil {
		return
	}
	defer conn.Release()
	_, err = conn.Exec(ctx, d.qualify(`SELECT FROM @weir_counters, @weir_records LIMIT 0`))
	if err == nil && !d.stalled.Load() {
		answered()
	} else if conn.Conn().IsClosed() && d.shard.Silent() {
		d.pool.Reset()
		d.newEra()
	}
}

// whileRunning is context.WithTimeout, but a pause of this process, however long,
// uses up only a part of d. The reply may have been waiting since the pause began.
func whileRunning(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	const parts = 5
	ctx, cancel := context.WithCancel(ctx)
	first := time.AfterFunc(d/parts, func() {
		for range parts - 1 {
			pause(ctx, d/parts)
		}
		cancel()
	})
	return ctx, func() { first.Stop(); cancel() }
}

// pause reports whether ctx is still alive after d.
func pause(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
