package store

import (
	"context"
	"errors"
	"strconv"
	"time"
)

// Records keeps idempotency records. A record moves between these states:
//
//	none     → running   ClaimRecord, as attempt 1
//	failed   → running   ClaimRecord, as the next attempt
//	lapsed   → running   the same; or RenewRecord by the owner
//	failed   → unknown   ClaimRecord with AtMostOnce
//	lapsed   → unknown   the same
//	running  → done      CompleteRecord
//	running  → failed    FailRecord; or ReleaseRecord after attempt 1
//	running  → none      ReleaseRecord in attempt 1
//	any      → none      ForgetRecord, or the end of its TTL
//
// "Lapsed" is a running record whose lease has passed. Its owner stays its owner
// until another claim moves it on, and can do all that it could before.
//
// Each change starts the record's TTL anew, which for a running record counts
// from the end of its lease. A back end never drops a record sooner.
//
// After an error that does not wrap [ErrNotApplied], a call may have taken
// effect, or may yet. Every method is safe to repeat with the same arguments.
//
// A back end may complete a record by a way of its own, such as inside the
// work's SQL transaction. The owner's later calls then find it done, and change
// nothing.
type Records interface {
	// ClaimRecord makes c.Owner the owner of the record if it can be claimed,
	// and returns the record as it then stands.
	//
	// A record with another fingerprint is never changed, and is returned
	// without its result. A repeat by the owner of a running record renews the
	// lease and counts no attempt. A repeat that arrives after that owner has
	// settled the record changes nothing.
	ClaimRecord(ctx context.Context, c RecordClaim) (Record, error)

	// RenewRecord gives the owner of a running record a whole lease from now.
	// It reports true if it did, or if c.Owner has completed the record.
	RenewRecord(ctx context.Context, c RecordClaim) (bool, error)

	// CompleteRecord keeps result, which may be empty and need not be text, if
	// c.Owner owns the running record. It reports true if it did, or if c.Owner
	// had already completed the record, whose first result then stays.
	//
	// A back end that is short of room should refuse claims, not results.
	CompleteRecord(ctx context.Context, c RecordClaim, result string) (bool, error)

	// FailRecord ends an attempt that may have had its effect, if c.Owner owns
	// the running record. It reports whether this call changed the record.
	FailRecord(ctx context.Context, c RecordClaim) (bool, error)

	// ReleaseRecord undoes an attempt that had no effect, if c.Owner owns the
	// running record. Earlier attempts stay counted. It reports whether this
	// call changed the record.
	ReleaseRecord(ctx context.Context, c RecordClaim) (bool, error)

	// LookupRecord returns the record and changes nothing.
	LookupRecord(ctx context.Context, key RecordKey) (Record, error)

	// ForgetRecord removes the record in any state, even one that cannot be
	// read, and reports whether there was one.
	ForgetRecord(ctx context.Context, key RecordKey) (bool, error)
}

// A RecordWatcher is a [Records] that can wake waiters. Without it they poll.
type RecordWatcher interface {
	// WatchRecord sends on wake, without blocking, when the record may have
	// changed, until stop is called. It does not block either.
	//
	// The caller watches first and then calls ClaimRecord. If that finds another
	// owner running, a send follows when the record stops running. A lease that
	// merely passes sends nothing. Sends for no reason are allowed, and a back
	// end that may have missed a change sends once it can tell again.
	WatchRecord(key RecordKey, wake chan<- struct{}) (stop func())
}

// A RecordChecker is a [Records] that cannot keep records in every configuration.
type RecordChecker interface {
	// CheckRecords says why this store must not keep records, or returns nil.
	// It does no I/O.
	CheckRecords() error
}

var (
	// ErrRecordsFull is wrapped by the error of a claim for which there is no room.
	ErrRecordsFull = errors.New("the store has no room for another record")

	// ErrRecordUnreadable is wrapped by the error of a call that met a record
	// that is damaged or of an unknown version. Such a record is left as it is.
	ErrRecordUnreadable = errors.New("the record is damaged or of an unknown version")

	// ErrRecordsAtRisk is wrapped, with ErrNotApplied, by the error of a claim
	// that a back end refuses because it is set up to lose records: it evicts them,
	// or, for a claim with AtMostOnce, would not keep them through a restart. The
	// error's text names the mend. A claim with MayBeLost is never refused so.
	ErrRecordsAtRisk = errors.New("the store may lose records")
)

// A RecordKey names a record. It is a digest of a runner's name, a scope and an
// idempotency key, so a back end never sees a user's text.
type RecordKey [32]byte

// A RecordClaim is one attempt to own a record. Every call for that attempt
// takes the same value.
type RecordClaim struct {
	// Key names the record.
	Key RecordKey
	// Owner is a random token that no other attempt has.
	Owner [16]byte
	// Fingerprint stands for the payload.
	Fingerprint [32]byte
	// Lease is how long the claim holds with no renewal. It is above zero.
	Lease time.Duration
	// TTL is how long the record is kept. It is above zero.
	TTL time.Duration
	// AtMostOnce makes a failed or lapsed record unknown instead of claiming it.
	AtMostOnce bool
	// MayBeLost accepts a back end that is set up to lose records.
	MayBeLost bool
	// Scope is the same in all claims of one runner and scope in this process, so
	// that a back end can share its room fairly. Zero belongs to no scope.
	Scope uint64

	_ [0]func()
}

// A Record is what a store holds for one key. The zero value means none.
type Record struct {
	// State says where the record stands.
	State RecordState
	// Granted is true if the ClaimRecord that returned this owns the running record.
	Granted bool
	// Fingerprint is that of the first claim.
	Fingerprint [32]byte
	// Attempts counts the claims that were granted and not released.
	Attempts int
	// LeaseLeft is what remains of a running record's lease, or zero.
	LeaseLeft time.Duration
	// ExpiresIn is how long the record stays if nothing changes it.
	ExpiresIn time.Duration
	// Result is what a done record was completed with.
	Result string
	// LostAt is when the back end last found that it had lost records, by this
	// process's clock, or zero. ClaimRecord sets it, to one value for one loss.
	LostAt time.Time

	_ [0]func()
}

// A RecordState says where a record stands.
type RecordState int

// The states of a record.
const (
	RecordNone    RecordState = iota // there is no record
	RecordRunning                    // it is claimed, though the lease may have passed
	RecordDone                       // it has a result
	RecordFailed                     // an attempt ended with no result, and may have had its effect
	RecordUnknown                    // as failed, and no attempt will follow
)

// String returns "none", "running", "done", "failed" or "unknown".
func (s RecordState) String() string {
	if s < RecordNone || s > RecordUnknown {
		return "RecordState(" + strconv.Itoa(int(s)) + ")"
	}
	return [...]string{"none", "running", "done", "failed", "unknown"}[s]
}
