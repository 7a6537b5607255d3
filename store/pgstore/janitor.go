package pgstore

import (
	"context"
	"encoding/binary"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	janitorEvery = time.Second
	janitorRest  = 20 * time.Millisecond // between rounds, however much there is to do
	sweepBatch   = 1000
)

// markSQL names the claim of the work's transaction where other sessions can see
// it: in two advisory locks, which being shared never wait. The first half of each
// is the table's OID, and the second the start of the key or of the owner.
const markSQL = `
SELECT pg_advisory_xact_lock_shared('@weir_records'::regclass::oid::bigint << 32 | $1::bigint),
	pg_advisory_xact_lock_shared('@weir_records'::regclass::oid::integer, $2::bigint::bit(32)::integer)`

func markOf(id []byte) int64 { return int64(binary.BigEndian.Uint32(id)) }

// reapSQL ends each marked transaction whose claim has lapsed or gone, and each
// batch of the store's own that has outlasted tripTimeout. It returns their
// number, and the microseconds until the next could be due.
//
// A claim commits before its transaction begins. So this statement's snapshot has
// the claim of any transaction that began before this one, and it judges no other.
const reapSQL = `
WITH marked AS MATERIALIZED (
	SELECT pid, int4send(max(objid::integer) FILTER (WHERE objsubid = 1)) AS key, int4send(max(objid::integer) FILTER (WHERE objsubid = 2)) AS owner
	FROM pg_locks
	WHERE locktype = 'advisory' AND mode = 'ShareLock' AND classid = '@weir_records'::regclass
		AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
	GROUP BY pid HAVING count(*) = 2 AND sum(objsubid) = 3
), open AS MATERIALIZED (
	SELECT m.pid, CASE WHEN m.key || m.owner = int8send(0) THEN a.xact_start + $1::bigint * interval '1 microsecond' - now() ELSE coalesce((
		SELECT max(CASE r.state WHEN 'done' THEN r.expires_at ELSE coalesce(l.lease_ends, r.lease_ends) END) - clock_timestamp()
		FROM @weir_records r LEFT JOIN @weir_leases l USING (key)
		WHERE r.key BETWEEN m.key AND m.key || decode(repeat('ff', 28), 'hex') AND substr(r.owner, 1, 4) = m.owner
	), '0') END AS time_left
	FROM marked m, pg_stat_get_activity(m.pid) a
	WHERE a.xact_start < now()
)
SELECT count(pg_terminate_backend(pid)) FILTER (WHERE time_left <= '0'),
	(extract(epoch FROM least(min(time_left) FILTER (WHERE time_left > '0'), '1 minute')) * 1e6)::bigint
FROM open`

const (
	sweepRecordsSQL = `
DELETE FROM @weir_records WHERE key = ANY (ARRAY(
	SELECT key FROM @weir_records r
	WHERE expires_at <= (SELECT clock_timestamp())
		AND NOT EXISTS (SELECT FROM @weir_leases l WHERE l.key = r.key AND r.state = 'running' AND l.expires_at > clock_timestamp())
	ORDER BY expires_at LIMIT $1::integer FOR UPDATE SKIP LOCKED))`

	sweepCountersSQL = `
DELETE FROM @weir_counters WHERE key = ANY (ARRAY(
	SELECT key FROM @weir_counters WHERE keep_until <= (SELECT clock_timestamp())
	ORDER BY keep_until LIMIT $1::integer FOR UPDATE SKIP LOCKED))`
)

// A janitor deletes rows that have expired, and ends transactions that have
// outlived their lease. Every replica has one, and they never wait for each other.
type janitor struct {
	db    *database
	log   *slog.Logger
	woken chan struct{}
	done  chan struct{} // closed once db is

	worked bool  // the last round did; only then is a failure news
	batch  int64 // halved by a failure, since large results may be too slow to delete by the thousand
}

func startJanitor(db *database, log *slog.Logger) *janitor {
	j := &janitor{db: db, log: log, batch: sweepBatch, woken: make(chan struct{}, 1), done: make(chan struct{})}
	go j.run()
	return j
}

// wake asks for a round now.
func (j *janitor) wake() {
	select {
	case j.woken <- struct{}{}:
	default:
	}
}

func (j *janitor) run() {
	defer close(j.done)
	for life := j.db.life; life.Err() == nil; {
		next := j.round()
		pause(life, janitorRest)
		ctx, cancel := context.WithTimeout(life, next-janitorRest)
		select {
		case <-j.woken:
		case <-ctx.Done():
		}
		cancel()
	}
}

// round returns how soon the next one is wanted.
func (j *janitor) round() time.Duration {
	var reaped, soonest, swept int64
	_, err := j.db.trip(func(s *session) error {
		b := s.begin(asUserWants)
		b.Queue(j.db.qualify(reapSQL), tripTimeout.Microseconds()).QueryRow(func(row pgx.Row) error { return row.Scan(&reaped, &soonest) })
		for _, sql := range []string{sweepRecordsSQL, sweepCountersSQL} {
			b.Queue(j.db.qualify(sql), j.batch).Exec(func(tag pgconn.CommandTag) error {
				swept = max(swept, tag.RowsAffected())
				return nil
			})
		}
		b.Queue(`COMMIT`)
		return s.send(b)
	})
	if reaped > 0 {
		j.log.Warn("pgstore: ended transactions that had outlived their lease", "count", reaped)
	}
	if err != nil && j.worked && j.db.life.Err() == nil {
		j.log.Warn("pgstore: cannot delete expired rows or end stale transactions", "error", err)
	}
	if j.worked = err == nil; !j.worked {
		j.batch = max(j.batch/2, 1)
		return janitorEvery
	}
	if swept == j.batch {
		j.batch = min(j.batch+j.batch/8+1, sweepBatch)
		return 0
	}
	return min(janitorEvery, time.Duration(soonest)*time.Microsecond)
}
