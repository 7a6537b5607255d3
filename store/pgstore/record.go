package pgstore

import (
	"time"

	"github.com/weir/weir/store"
)

// A record is a row of weir_records, with the times of its renewed lease if it
// has one. Its transitions are those of [store.Records], and need no database.
type record struct {
	state       store.RecordState
	fingerprint [32]byte
	owner       [16]byte
	attempts    int
	leaseEnds   time.Time
	expires     time.Time
	result      string
}

// An op is one thing to do to a record.
type op uint8

const (
	opLookup op = iota
	opPeek      // a lookup without the result
	opClaim
	opRenew
	opComplete
	opFail
	opRelease
	opForget
)

// A write says how a record's next state is stored. SQL knows these names.
type write string

const (
	writeNothing write = ""
	writeLease   write = "lease"
	writeRecord  write = "record"
	writeDelete  write = "delete"
)

// next returns what o makes of r, which has not expired.
func (r record) next(o op, c store.RecordClaim, result string, now time.Time) (record, write) {
	switch {
	case o == opLookup, o == opPeek, o == opForget && r.state == store.RecordNone:
		return r, writeNothing
	case o == opForget:
		return record{}, writeDelete
	case o == opClaim:
		return r.claim(c, now)
	case !r.is(store.RecordRunning, c):
		return r, writeNothing
	case o == opRenew:
		return r.moved(store.RecordRunning, c, now), writeLease
	case o == opComplete:
		r.result = result
		return r.moved(store.RecordDone, c, now), writeRecord
	case o == opRelease && r.attempts == 1:
		return record{}, writeDelete
	case o == opRelease:
		r.attempts--
	}
	return r.moved(store.RecordFailed, c, now), writeRecord
}

func (r record) claim(c store.RecordClaim, now time.Time) (record, write) {
	abandoned := r.state == store.RecordFailed || r.state == store.RecordRunning && !r.leaseEnds.After(now)
	switch {
	case r.state == store.RecordNone:
	case r.fingerprint != c.Fingerprint:
		return r, writeNothing
	case r.is(store.RecordRunning, c):
		return r.moved(store.RecordRunning, c, now), writeLease
	case r.owner == c.Owner || !abandoned:
		return r, writeNothing
	case c.AtMostOnce:
		return r.moved(store.RecordUnknown, c, now), writeRecord
	}
	r.fingerprint, r.owner, r.attempts = c.Fingerprint, c.Owner, r.attempts+1
	return r.moved(store.RecordRunning, c, now), writeRecord
}

// is reports whether r is in a state, under c's owner.
func (r record) is(state store.RecordState, c store.RecordClaim) bool {
	return r.state == state && r.owner == c.Owner
}

// moved returns r in a state, with its TTL started anew.
func (r record) moved(state store.RecordState, c store.RecordClaim, now time.Time) record {
	r.state, r.leaseEnds = state, now
	if state == store.RecordRunning {
		r.leaseEnds = now.Add(c.Lease)
	}
	r.expires = r.leaseEnds.Add(c.TTL)
	return r
}

func (r record) view(now time.Time) store.Record {
	if r.state == store.RecordNone {
		return store.Record{}
	}
	view := store.Record{State: r.state, Fingerprint: r.fingerprint, Attempts: r.attempts, ExpiresIn: r.expires.Sub(now), Result: r.result}
	if r.state == store.RecordRunning {
		view.LeaseLeft = max(r.leaseEnds.Sub(now), 0)
	}
	return view
}
