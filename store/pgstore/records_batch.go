package pgstore

// A batch of record calls holds no lock between round trips, and waits for none
// but that of another batch's insert, in the order of their keys:
//
//  1. Insert the claims on new keys, and read the rest. Most calls end here.
//  2. Work out each change in Go, and write it if its record can be locked at once
//     and is still as it was read. A call whose write missed is sent again.

import (
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/weir/weir/internal/batch"
	"github.com/weir/weir/store"
)

// NOT EXISTS spares the insert from waiting for a record that is being completed.
// A version is the transactions that wrote the record and its lease, or "" for a
// record that this statement made.
const readRecordsSQL = `
WITH clock AS (SELECT clock_timestamp() AS now), inserted AS (
	INSERT INTO @weir_records (key, fingerprint, owner, lease_ends, expires_at, attempts, state, result)
	SELECT key, fingerprint, owner, now + lease * interval '1 microsecond', now + (lease + ttl) * interval '1 microsecond', 1, 'running', ''
	FROM clock, unnest($1::bytea[], $2::bytea[], $3::bytea[], $4::bigint[], $5::bigint[]) AS c (key, fingerprint, owner, lease, ttl)
	WHERE NOT EXISTS (SELECT FROM @weir_records r WHERE r.key = c.key)
	ORDER BY key
	ON CONFLICT DO NOTHING
	RETURNING *
)
SELECT key, '', state, fingerprint, owner, attempts, lease_ends, expires_at, 0, result, now FROM clock, inserted
UNION ALL
SELECT key, concat(r.xmin, ' ', l.xmin), state, fingerprint, owner, attempts,
	CASE WHEN state = 'running' THEN coalesce(l.lease_ends, r.lease_ends) ELSE r.lease_ends END,
	CASE WHEN state = 'running' THEN coalesce(l.expires_at, r.expires_at) ELSE r.expires_at END,
	octet_length(result), CASE WHEN octet_length(result) <= $7::integer THEN result END, now
FROM clock, @weir_records r LEFT JOIN @weir_leases l USING (key)
WHERE key = ANY ($6::bytea[])`

// Locking is a statement of its own, so that the next one's snapshot has every
// lease that was renewed before the lock was taken.
const lockRecordsSQL = `
SELECT set_config('weir.locked', coalesce(array_agg(key), '{}')::text, true)
FROM (SELECT key FROM @weir_records WHERE key = ANY ($1::bytea[]) FOR UPDATE SKIP LOCKED) AS locked`

const writeRecordsSQL = `
WITH change AS (
	SELECT c.*
	FROM unnest($1::bytea[], $2::text[], $3::text[], $4::text[], $5::bytea[], $6::bytea[], $7::bigint[], $8::timestamptz[], $9::timestamptz[], $10::bytea[])
		AS c (key, version, write, state, fingerprint, owner, attempts, lease_ends, expires_at, result)
	JOIN @weir_records r USING (key) LEFT JOIN @weir_leases l USING (key)
	WHERE c.version = concat(r.xmin, ' ', l.xmin) AND key IN (SELECT unnest(current_setting('weir.locked')::bytea[]))
), renewed AS (
	INSERT INTO @weir_leases (key, lease_ends, expires_at) SELECT key, lease_ends, expires_at FROM change WHERE write = 'lease'
	ON CONFLICT (key) DO UPDATE SET lease_ends = excluded.lease_ends, expires_at = excluded.expires_at
), moved AS (
	UPDATE @weir_records r
	SET (state, fingerprint, owner, attempts, lease_ends, expires_at, result) =
		(c.state, c.fingerprint, c.owner, c.attempts, c.lease_ends, c.expires_at, c.result)
	FROM change c WHERE r.key = c.key AND write = 'record'
), unleased AS (
	DELETE FROM @weir_leases l USING change c WHERE l.key = c.key AND write = 'record'
), deleted AS (
	DELETE FROM @weir_records r USING change c WHERE r.key = c.key AND write = 'delete'
)
SELECT key FROM change`

// A recordRow is what a batch knows of one key.
type recordRow struct {
	record
	inserter   *recordCall // the claim that is to make it, if it is new
	writer     *recordCall // the one call that may change it
	present    bool        // there is a row, though it may have expired
	unreadable bool
	version    string
	size       int // of its result, which may not have been read
	now        time.Time
}

type recordRows map[store.RecordKey]*recordRow

func (s *Store) sendRecords(calls []*recordCall) batch.Trip {
	trip, err := s.db.trip(func(ses *session) error {
		ses.committing, ses.repeatable = true, true
		rows, err := s.readRecords(ses, calls)
		if err != nil {
			return err
		}
		var writers []*recordCall
		for _, c := range calls {
			if row := rows[c.claim.Key]; row.decide(c) {
				writers = append(writers, c)
			}
		}
		return s.writeRecords(ses, writers, rows)
	})
	for _, c := range calls {
		if err != nil && !c.answered {
			c.Err = err
		}
	}
	return trip
}

func (s *Store) readRecords(ses *session, calls []*recordCall) (recordRows, error) {
	rows, most := make(recordRows, len(calls)), smallResult
	var all, keys, fingerprints, owners [][]byte
	var leases, ttls []int64
	for _, c := range calls {
		row := rows[c.claim.Key]
		if row == nil {
			row = &recordRow{}
			rows[c.claim.Key], all = row, append(all, c.claim.Key[:])
		}
		if c.op == opClaim && row.inserter == nil && !c.answered {
			row.inserter = c
			keys, fingerprints, owners = append(keys, c.claim.Key[:]), append(fingerprints, c.claim.Fingerprint[:]), append(owners, c.claim.Owner[:])
			leases, ttls = append(leases, c.claim.Lease.Microseconds()), append(ttls, c.claim.TTL.Microseconds())
		}
		most = max(most, c.Weight)
	}
	b := ses.begin(durable)
	b.Queue(s.sql.readRecords, keys, fingerprints, owners, leases, ttls, all, most).Query(rows.scan)
	b.Queue(`COMMIT`)
	return rows, ses.send(b)
}

func (rows recordRows) scan(from pgx.Rows) error {
	var key, fingerprint, owner, result []byte
	var state string
	var r recordRow
	into := []any{&key, &r.version, &state, &fingerprint, &owner, &r.attempts, &r.leaseEnds, &r.expires, &r.size, &result, &r.now}
	_, err := pgx.ForEachRow(from, into, func() error {
		row := rows[store.RecordKey(key)]
		r.inserter, r.present, r.state, r.result = row.inserter, true, parseState(state), string(result)
		r.unreadable = r.state == store.RecordNone || len(fingerprint) != len(r.fingerprint) || len(owner) != len(r.owner)
		copy(r.fingerprint[:], fingerprint)
		copy(r.owner[:], owner)
		if *row = r; !r.expires.After(r.now) {
			row.record, row.size, row.unreadable = record{}, 0, false
		}
		return nil
	})
	return err
}

func parseState(name string) store.RecordState {
	for state := store.RecordRunning; state <= store.RecordUnknown; state++ {
		if state.String() == name {
			return state
		}
	}
	return store.RecordNone
}

// decide answers c from the row as it was read, or reports that c has a change to write.
func (row *recordRow) decide(c *recordCall) (writes bool) {
	if c.answered {
		return false
	}
	c.after, c.write = row.next(c.op, c.claim, c.result, row.now)
	c.now = row.now
	inserted := row.present && row.version == ""
	switch {
	case row.unreadable && c.op == opForget:
		c.write = writeDelete
	case row.unreadable:
		c.answered, c.Err = true, fmt.Errorf("%w: %w", store.ErrRecordUnreadable, store.ErrNotApplied)
		return false
	case inserted && row.inserter == c:
		c.answered = true
		return false
	case row.size > len(row.result) && c.wantsResult(row.record):
		c.needs = row.size
		return false
	case c.write == writeNothing:
		c.answered = true
		return false
	}
	if !row.present || inserted || row.writer != nil { // another call came first
		return false
	}
	row.writer = c
	return true
}

func (s *Store) writeRecords(ses *session, calls []*recordCall, rows recordRows) error {
	if len(calls) == 0 {
		return nil
	}
	var keys, fingerprints, owners, results [][]byte
	var versions, writes, states []string
	var attempts []int64
	var leaseEnds, expires []time.Time
	for _, c := range calls {
		r := &c.after
		keys, versions, writes = append(keys, c.claim.Key[:]), append(versions, rows[c.claim.Key].version), append(writes, string(c.write))
		states, attempts = append(states, r.state.String()), append(attempts, int64(r.attempts))
		fingerprints, owners, results = append(fingerprints, r.fingerprint[:]), append(owners, r.owner[:]), append(results, []byte(r.result))
		leaseEnds, expires = append(leaseEnds, r.leaseEnds), append(expires, r.expires)
	}
	var written [][]byte
	b := ses.begin(durable)
	b.Queue(s.sql.lockRecords, keys)
	b.Queue(s.sql.writeRecords, keys, versions, writes, states, fingerprints, owners, attempts, leaseEnds, expires, results).Query(func(from pgx.Rows) (err error) {
		written, err = pgx.CollectRows(from, pgx.RowTo[[]byte])
		return err
	})
	b.Queue(`COMMIT`)
	if err := ses.send(b); err != nil {
		return err
	}
	for _, key := range written {
		rows[store.RecordKey(key)].writer.answered = true
	}
	for _, c := range calls {
		// A transaction whose claim has gone may hold rows that the next attempt needs, or this very record.
		if row := rows[c.claim.Key]; row.state == store.RecordRunning && (c.op == opClaim || c.op == opForget) {
			s.janitor.wake()
		}
	}
	return nil
}
