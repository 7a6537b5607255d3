package pgstore

// A batch of limits or slots is one transaction, in two round trips:
//
//  1. Lock each key's row, making it if need be, and read the rows and the clock.
//  2. Write the rows that Go has changed, and commit.
//
// All locks are taken by one statement, in the order of the keys, so batches from
// different replicas cannot deadlock.

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/weir/weir/internal/batch"
	"github.com/weir/weir/store"
)

const (
	lockCountersSQL = `
INSERT INTO @weir_counters (key, keep_until, state)
SELECT key, clock_timestamp() + interval '2 seconds', '' FROM unnest($1::bytea[]) AS key ORDER BY key
ON CONFLICT (key) DO UPDATE SET state = excluded.state WHERE false`

	readCountersSQL = `SELECT key, keep_until, state FROM @weir_counters WHERE key = ANY ($1::bytea[])`

	saveCountersSQL = `
UPDATE @weir_counters AS c SET keep_until = n.keep_until, state = n.state
FROM unnest($1::bytea[], $2::timestamptz[], $3::bytea[]) AS n (key, keep_until, state) WHERE c.key = n.key`
)

const (
	maxBatchCounters = 1024

	// A row's keep_until, when it has to move, goes past the need by as much
	// again, within these bounds.
	leastSlack = 2 * time.Second
	mostSlack  = time.Hour
)

// keyOf names a row of weir_counters: a letter for its kind, and 18 bytes of the
// digest of a namespace and a key, each behind its length.
func keyOf(kind byte, name, key string) string {
	text := make([]byte, 0, 256)
	for _, part := range [...]string{name, key} {
		text = append(binary.AppendUvarint(text, uint64(len(part))), part...)
	}
	sum := sha256.Sum256(text)
	return string(append(append(text[:0], kind), sum[:18]...))
}

// A codec stores a state of type S, whose zero value is a key never seen.
type codec[S any] struct {
	parse func(stored []byte) (S, error)
	// save returns what to store and until which Unix microsecond, if s has changed.
	save func(s *S) (stored []byte, until int64, changed bool)
}

// counters is a lane for the rows whose state is an S.
type counters[S any] struct {
	store *Store
	codec codec[S]
	lane  *batch.Lane[*counterCall[S]]
}

// A counterCall is one atomic step on some keys.
type counterCall[S any] struct {
	batch.Call
	keys []string
	// step gets each key's state. If the transaction is tried again, so is step.
	step func(states []*S, now int64)
	// overwrites says that step does not read the states, which may then be damaged.
	overwrites bool
}

type counterRow[S any] struct {
	state      S
	keepUntil  time.Time
	unreadable bool
}

func (c *counters[S]) open(s *Store, codec codec[S], send func([]*counterCall[S]) batch.Trip) {
	c.store, c.codec = s, codec
	c.lane = batch.NewLane(s.db.shard, batch.Config[*counterCall[S]]{Send: send, Senders: 1, MaxJobs: maxBatchCounters})
}

func (c *counters[S]) do(ctx context.Context, timeout time.Duration, call *counterCall[S]) error {
	if err := c.lane.Do(ctx, call, timeout); err != nil {
		return fmt.Errorf("pgstore: %w", err)
	}
	return nil
}

// stepOn returns a call on one key.
func stepOn[S any](key string, step func(state *S, now int64)) *counterCall[S] {
	return &counterCall[S]{keys: []string{key}, step: func(states []*S, now int64) { step(states[0], now) }}
}

func (c *counters[S]) send(calls []*counterCall[S]) batch.Trip {
	trip, err := c.store.db.trip(func(ses *session) error {
		rows, now, err := c.lock(ses, calls)
		if err != nil {
			return err
		}
		var states []*S
		for _, call := range calls {
			states, call.Err = states[:0], nil
			for _, key := range call.keys {
				row := rows[key]
				if row.unreadable = row.unreadable && !call.overwrites; row.unreadable {
					call.Err = fmt.Errorf("%w: %w", store.ErrUnreadable, store.ErrNotApplied)
				}
				states = append(states, &row.state)
			}
			if call.Err == nil {
				call.step(states, now.UnixMicro())
			}
		}
		return c.save(ses, rows, now)
	})
	if err != nil {
		for _, call := range calls {
			call.Err = err
		}
	}
	return trip
}

func (c *counters[S]) lock(ses *session, calls []*counterCall[S]) (map[string]*counterRow[S], time.Time, error) {
	rows := map[string]*counterRow[S]{}
	var keys [][]byte
	for _, call := range calls {
		for _, key := range call.keys {
			if rows[key] == nil {
				rows[key], keys = &counterRow[S]{}, append(keys, []byte(key))
			}
		}
	}
	var now, keepUntil time.Time
	var key, stored []byte
	b := ses.begin(asUserWants)
	b.Queue(c.store.sql.lockCounters, keys)
	b.Queue(c.store.sql.readCounters, keys).Query(func(from pgx.Rows) error {
		_, err := pgx.ForEachRow(from, []any{&key, &keepUntil, &stored}, func() error {
			state, err := c.codec.parse(stored)
			*rows[string(key)] = counterRow[S]{state: state, keepUntil: keepUntil, unreadable: err != nil}
			return nil
		})
		return err
	})
	b.Queue(`SELECT clock_timestamp()`).QueryRow(func(row pgx.Row) error { return row.Scan(&now) })
	err := ses.send(b)
	return rows, now, err
}

func (c *counters[S]) save(ses *session, rows map[string]*counterRow[S], now time.Time) error {
	var keys, states [][]byte
	var keepUntil []time.Time
	for key, row := range rows {
		stored, micros, changed := c.codec.save(&row.state)
		if !changed {
			continue
		}
		if until := time.UnixMicro(micros); !until.After(now) {
			row.keepUntil = now.Add(leastSlack)
		} else if until.After(row.keepUntil) {
			row.keepUntil = until.Add(min(max(until.Sub(now), leastSlack), mostSlack))
		}
		keys, keepUntil, states = append(keys, []byte(key)), append(keepUntil, row.keepUntil), append(states, stored)
	}
	var b pgx.Batch
	if ses.committing = len(keys) > 0; ses.committing {
		b.Queue(c.store.sql.saveCounters, keys, keepUntil, states)
		b.Queue(`COMMIT`)
	} else {
		b.Queue(`ROLLBACK`) // which, unlike a commit, does not wait for the disk
	}
	return ses.send(&b)
}
