package idempotency

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/maphash"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/reqstate"
	"github.com/weir/weir/internal/throttle"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

// The errors that Do returns in place of running the work. Test for them with errors.Is.
var (
	// ErrMismatch means that the key was first used with another fingerprint.
	ErrMismatch = errors.New("idempotency: the key was used with another payload")

	// ErrInProgress means that another call still runs the key, and this one
	// could wait no longer. If its context ended, the error wraps that cause too.
	ErrInProgress = errors.New("idempotency: the key's work is still running")

	// ErrUnknown means that, under AtMostOnce, the key's work failed or its holder
	// died. It may have had its effect, and does not run again.
	ErrUnknown = errors.New("idempotency: the outcome of the key's work is unknown")

	// ErrUnavailable means that the store failed, is full or may lose records, or
	// that Config.MaxBytesInFlight is reached. The error wraps the store's.
	ErrUnavailable = errors.New("idempotency: the store is unavailable")
)

// ErrNotCommitted is what Do returns in place of the result of work that used the
// record's transaction, such as that of pgstore's Tx, when the commit failed or its
// outcome could not be learnt. The attempt has failed, unless the next call finds
// that it did commit. The error wraps the store's.
var ErrNotCommitted = errors.New("idempotency: the work's transaction was not committed")

// ErrLeaseLost is the context.Cause of work whose lease has passed or was taken.
var ErrLeaseLost = errors.New("idempotency: the lease was lost")

var (
	errNoScope = errors.New("idempotency: the scope is empty; name the caller, or use SharedScope")
	errNoKey   = errors.New("idempotency: the key is empty")

	errSlowClaim = fmt.Errorf("%w: a claim took longer than Config.Lease", ErrUnavailable)
	errOverrun   = errors.New("idempotency: the work has passed Config.MaxRun")
)

// SharedScope is the scope for keys that all callers share. Whoever knows such a
// key and its payload gets its result.
const SharedScope = "\x00shared by all callers"

// A Request names one piece of work.
type Request struct {
	// Scope says whose key this is, such as an account. It is required.
	Scope string
	// Key is the same in every duplicate of the request. It is required.
	Key string
	// Fingerprint stands for the payload, as sha256.Sum256(payload) does. Zero is
	// a fingerprint like any other, so leaving it out compares no payloads.
	Fingerprint [32]byte
	// Size is the memory that the caller holds for this call, such as its payload.
	// It counts toward Config.MaxBytesInFlight.
	Size int64
	// MinTTL keeps the record for this long, if Config.TTL is shorter.
	MinTTL time.Duration

	_ [0]func()
}

// A Result is what the work gave.
type Result struct {
	// Value is what the work returned. It is a string because every duplicate
	// shares it, and it may hold any bytes.
	Value string
	// Replayed is true if an earlier call ran the work.
	Replayed bool
	// Age is how long ago a replayed result was kept, going by what is left of its TTL.
	Age time.Duration
	// Waited is how long Do waited for another call's work. It is set with an error too.
	Waited time.Duration

	_ [0]func()
}

// A Runner runs work once for each key. It is safe for concurrent use.
type Runner struct {
	cfg        Config
	instant    bool             // the store is in this process and never blocks, so its calls need no time limit
	transactor store.Transactor // the store, if it is one
	seed       maphash.Seed     // for scopes

	flights     flights
	waiters     waiters
	memory      memory
	tasks       tasks
	withdrawals atomic.Int32

	// What the log was last told.
	failing                          atomic.Bool
	lastLoss                         atomic.Int64 // Unix nanoseconds
	refusalLog, memoryLog, commitLog throttle.Line
}

// New returns a Runner. It does not contact the store.
func New(cfg Config) (*Runner, error) {
	if err := cfg.resolve(); err != nil {
		return nil, err
	}
	r := &Runner{cfg: cfg, seed: maphash.MakeSeed()}
	_, r.instant = cfg.Store.(*memstore.Store)
	r.transactor, _ = cfg.Store.(store.Transactor)
	r.flights.flying = map[flightKey]*flight{}
	r.waiters.init(cfg.MaxWaiters)
	r.memory.init(cfg.MaxBytesInFlight)
	return r, nil
}

// Name returns Config.Name.
func (r *Runner) Name() string { return r.cfg.Name }

// Do runs work on the caller's goroutine, unless another call with the same
// scope and key has run it or is running it. Then Do returns that call's result,
// waiting for it if need be.
//
// What work returns decides what later calls get:
//
//   - With a nil error, the value is kept and replayed.
//   - With ErrRefused, the attempt is undone.
//   - With any other error, or a panic, the attempt has failed. One later call
//     runs the work again, or under AtMostOnce all get ErrUnknown.
//
// Do passes on work's value, error or panic. A store that fails after the work
// has run does not change them: the outcome is saved in the background. Only work
// that used the record's transaction can end in ErrNotCommitted instead.
//
// If ctx has already ended, Do runs nothing: it returns the key's result if there
// is one, and otherwise ctx's error. Cancelling ctx later ends a wait and nothing
// else. The context that work gets has ctx's values and deadline, and also ends
// after MaxRun, with the lease, and when work returns. If the deadline passes
// before work can start, Do returns context.DeadlineExceeded.
//
// Called from its own work with the same scope and key, Do just runs work.
func (r *Runner) Do(ctx context.Context, req Request, work func(context.Context) (string, error)) (Result, error) {
	key, err := r.recordKey(req.Scope, req.Key)
	if err != nil {
		return Result{}, err
	}
	if ctx.Err() == nil && r.runs(ctx, key) {
		value, err := work(ctx)
		return Result{Value: value}, spend(err)
	}

	c := call{runner: r, size: max(req.Size, 0), claim: store.RecordClaim{
		Key: key, Fingerprint: req.Fingerprint, Scope: maphash.String(r.seed, req.Scope) | 1,
		Lease: r.cfg.Lease, TTL: min(max(r.cfg.TTL, req.MinTTL), longest),
		AtMostOnce: r.cfg.AtMostOnce, MayBeLost: r.cfg.RecordsMayBeLost,
	}}
	if len(r.cfg.Hooks) > 0 {
		defer c.emitOutcome(ctx)
	}
	result, err := c.do(ctx, work)
	result.Waited = c.waited
	return result, spend(err)
}

func (c *call) do(ctx context.Context, work func(context.Context) (string, error)) (Result, error) {
	var record store.Record
	var err error
	switch {
	case expired(ctx):
		err = context.DeadlineExceeded
	case ctx.Err() != nil:
		record, err = c.lookUpResult(ctx)
	case c.awaited():
		record, err = c.wait(ctx)
	default:
		if record, err = c.claimOnce(ctx); err != nil && c.runner.cfg.RunUnprotected && isOutage(err) {
			return c.runUnprotected(ctx, work)
		} else if c.mustWait(record) {
			record, err = c.wait(ctx)
		}
	}
	if record.Granted {
		return c.run(ctx, record, work)
	}
	return c.answer(record, err)
}

// lookUpResult stands in for a claim when the caller has left.
func (c *call) lookUpResult(ctx context.Context) (store.Record, error) {
	record, _ := operate(context.WithoutCancel(ctx), c.runner, "lookup", c.claim.Key, c.runner.cfg.Store.LookupRecord)
	if record.State != store.RecordDone {
		return record, ctx.Err()
	}
	return record, nil
}

// A call is one call to Do.
type call struct {
	runner *Runner
	claim  store.RecordClaim
	size   int64     // Request.Size
	asked  time.Time // just before the latest claim was sent

	outcome Outcome
	waited  time.Duration
	attempt int
}

func (c *call) mustWait(record store.Record) bool {
	return !record.Granted && record.State == store.RecordRunning && record.Fingerprint == c.claim.Fingerprint
}

// answer ends a call that does not run the work.
func (c *call) answer(record store.Record, err error) (Result, error) {
	switch {
	case errors.Is(err, ErrUnavailable):
		c.outcome = OutcomeUnavailable
	case errors.Is(err, ErrInProgress):
		c.outcome = OutcomeInProgress
	case err != nil:
		c.outcome = OutcomeExpired
	case record.State != store.RecordNone && record.Fingerprint != c.claim.Fingerprint:
		c.outcome, err = OutcomeMismatch, ErrMismatch
	case record.State == store.RecordDone:
		c.outcome = OutcomeReplayed
		return Result{Value: record.Result, Replayed: true, Age: c.claim.TTL - record.ExpiresIn}, nil
	case record.State == store.RecordUnknown:
		c.outcome, err = OutcomeUnknown, ErrUnknown
	default:
		c.outcome, err = OutcomeUnavailable, fmt.Errorf("%w: it refused a claim on a record in state %v", ErrUnavailable, record.State)
	}
	return Result{}, err
}

// isOutage reports whether a claim failed with nothing learnt about its key.
func isOutage(err error) bool {
	return errors.Is(err, ErrUnavailable) && !isRefusal(err)
}

// expired reports whether the deadline that would bind the work has passed.
func expired(ctx context.Context) bool {
	deadline, ok := reqstate.ServerDeadline(ctx)
	return ok && time.Until(deadline) <= 0
}

// recordKey digests the name, scope and key, each behind its length. Users pass
// it to other systems, so it must never change.
func (r *Runner) recordKey(scope, key string) (store.RecordKey, error) {
	if scope == "" {
		return store.RecordKey{}, errNoScope
	}
	if key == "" {
		return store.RecordKey{}, errNoKey
	}
	text := make([]byte, 0, 256)
	for _, part := range [...]string{r.cfg.Name, scope, key} {
		text = append(binary.AppendUvarint(text, uint64(len(part))), part...)
	}
	return sha256.Sum256(text), nil
}
