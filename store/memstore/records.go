package memstore

import (
	"context"
	"fmt"
	"time"

	"github.com/weir/weir/store"
)

var (
	_ store.Records       = (*Store)(nil)
	_ store.RecordWatcher = (*Store)(nil)
)

var errRecordsFull = fmt.Errorf("memstore: Config.MaxRecordBytes is reached, or this scope's share of it: %w: %w", store.ErrRecordsFull, store.ErrNotApplied)

// RecordStats describes a Store's idempotency records.
type RecordStats struct {
	// Records is how many are held.
	Records int
	// Bytes is what they count for against Config.MaxRecordBytes.
	Bytes int64
	// Refused counts the claims that were refused because the store was full.
	Refused int64

	_ [0]func()
}

// RecordStats drops the records whose TTL has passed, and describes the rest.
func (s *Store) RecordStats() RecordStats {
	t := s.records
	for {
		now := t.lock()
		stats, swept := RecordStats{Records: len(t.queue), Bytes: t.bytes, Refused: t.refused}, !t.due(now)
		t.mu.Unlock()
		if swept {
			return stats
		}
	}
}

// ClaimRecord implements [store.Records].
func (s *Store) ClaimRecord(ctx context.Context, c store.RecordClaim) (store.Record, error) {
	t := s.records
	now := t.lock()
	r := t.find(c.Key, now)
	if r == nil && !t.room.Admits(c.Scope, recordOverhead) {
		t.refused++
		tell := now >= t.quietUntil
		if tell {
			t.quietUntil = now + time.Minute
		}
		t.mu.Unlock()
		if tell {
			t.log.ErrorContext(ctx, "memstore: refusing new idempotency keys, of one scope or of all, until records expire; raise Config.MaxRecordBytes or shorten the TTL",
				"max_record_bytes", t.room.Size)
		}
		return store.Record{}, errRecordsFull
	}
	defer t.mu.Unlock()
	switch {
	case r == nil:
		r = &record{key: c.Key, fingerprint: c.Fingerprint, owner: c.Owner, scope: c.Scope, attempts: 1, state: store.RecordRunning}
		r.leaseEnds, r.expires = now+c.Lease, now+c.Lease+c.TTL
		t.add(r)
	case r.fingerprint != c.Fingerprint:
		other := r.view(now)
		other.Result = ""
		return other, nil
	case r.heldBy(c):
		t.move(r, store.RecordRunning, c, now)
	case r.owner == c.Owner || !r.abandoned(now):
	case c.AtMostOnce:
		t.move(r, store.RecordUnknown, c, now)
	default:
		r.owner = c.Owner
		r.attempts++
		t.move(r, store.RecordRunning, c, now)
	}
	view := r.view(now)
	view.Granted = r.heldBy(c)
	return view, nil
}

// RenewRecord implements [store.Records].
func (s *Store) RenewRecord(_ context.Context, c store.RecordClaim) (bool, error) {
	t := s.records
	now := t.lock()
	defer t.mu.Unlock()
	r := t.find(c.Key, now)
	if !r.heldBy(c) {
		return r.completedBy(c), nil
	}
	t.move(r, store.RecordRunning, c, now)
	return true, nil
}

// CompleteRecord implements [store.Records]. A result is kept even if it takes
// the store past MaxRecordBytes, since its work has already had its effect.
func (s *Store) CompleteRecord(_ context.Context, c store.RecordClaim, result string) (bool, error) {
	t := s.records
	now := t.lock()
	defer t.mu.Unlock()
	r := t.find(c.Key, now)
	if !r.heldBy(c) {
		return r.completedBy(c), nil
	}
	r.result = result
	t.count(r, len(result))
	t.move(r, store.RecordDone, c, now)
	return true, nil
}

// FailRecord implements [store.Records].
func (s *Store) FailRecord(_ context.Context, c store.RecordClaim) (bool, error) {
	t := s.records
	now := t.lock()
	defer t.mu.Unlock()
	r := t.find(c.Key, now)
	if !r.heldBy(c) {
		return false, nil
	}
	t.move(r, store.RecordFailed, c, now)
	return true, nil
}

// ReleaseRecord implements [store.Records].
func (s *Store) ReleaseRecord(_ context.Context, c store.RecordClaim) (bool, error) {
	t := s.records
	now := t.lock()
	defer t.mu.Unlock()
	r := t.find(c.Key, now)
	if !r.heldBy(c) {
		return false, nil
	}
	if r.attempts--; r.attempts > 0 {
		t.move(r, store.RecordFailed, c, now)
	} else {
		t.remove(r)
		t.watchers.Wake(c.Key)
	}
	return true, nil
}

// LookupRecord implements [store.Records].
func (s *Store) LookupRecord(_ context.Context, key store.RecordKey) (store.Record, error) {
	t := s.records
	now := t.lock()
	defer t.mu.Unlock()
	if r := t.find(key, now); r != nil {
		return r.view(now), nil
	}
	return store.Record{}, nil
}

// ForgetRecord implements [store.Records].
func (s *Store) ForgetRecord(_ context.Context, key store.RecordKey) (bool, error) {
	t := s.records
	now := t.lock()
	defer t.mu.Unlock()
	r := t.find(key, now)
	if r != nil {
		t.remove(r)
		t.watchers.Wake(key)
	}
	return r != nil, nil
}

// WatchRecord implements [store.RecordWatcher].
func (s *Store) WatchRecord(key store.RecordKey, wake chan<- struct{}) (stop func()) {
	return s.records.watchers.Add(key, wake)
}

// A record is guarded by its table's lock. Its times are on the table's clock.
type record struct {
	result      string
	key         store.RecordKey
	fingerprint [32]byte
	owner       [16]byte
	scope       uint64
	state       store.RecordState
	attempts    int
	leaseEnds   time.Duration
	expires     time.Duration
	index       int // in the table's queue
}

func (r *record) heldBy(c store.RecordClaim) bool {
	return r != nil && r.state == store.RecordRunning && r.owner == c.Owner
}

func (r *record) completedBy(c store.RecordClaim) bool {
	return r != nil && r.state == store.RecordDone && r.owner == c.Owner
}

// abandoned reports whether the last attempt has failed or lapsed.
func (r *record) abandoned(now time.Duration) bool {
	return r.state == store.RecordFailed || r.state == store.RecordRunning && r.leaseEnds <= now
}

func (r *record) view(now time.Duration) store.Record {
	view := store.Record{State: r.state, Fingerprint: r.fingerprint, Attempts: r.attempts, ExpiresIn: r.expires - now, Result: r.result}
	if r.state == store.RecordRunning {
		view.LeaseLeft = max(r.leaseEnds-now, 0)
	}
	return view
}
