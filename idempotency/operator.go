package idempotency

import (
	"context"
	"fmt"

	"github.com/weir/weir/store"
)

// Lookup returns the record of a scope and key, and changes nothing. Its state
// is store.RecordNone if there is none. A running record with no lease left has
// lost its holder; under AtMostOnce, that and a failed record are what Do
// answers with ErrUnknown.
//
// For a record made by middleware.Idempotency, give the key without any quotes
// that its header had. Result is then an encoded response, not just its body.
func (r *Runner) Lookup(ctx context.Context, scope, key string) (store.Record, error) {
	id, err := r.recordKey(scope, key)
	if err != nil {
		return store.Record{}, err
	}
	return operate(ctx, r, "lookup", id, r.cfg.Store.LookupRecord)
}

// Forget removes the record of a scope and key, and reports whether there was
// one. The next call with that key runs as attempt 1, so use it once the outcome
// is known to be harmless to repeat. Work that is still running loses its lease.
func (r *Runner) Forget(ctx context.Context, scope, key string) (bool, error) {
	id, err := r.recordKey(scope, key)
	if err != nil {
		return false, err
	}
	return operate(ctx, r, "forget", id, r.cfg.Store.ForgetRecord)
}

func operate[T any](ctx context.Context, r *Runner, operation string, id store.RecordKey, call func(context.Context, store.RecordKey) (T, error)) (T, error) {
	var none T
	bounded, cancel := context.WithTimeout(ctx, r.cfg.Timeout)
	defer cancel()
	began := r.began()
	answer, err := call(bounded, id)
	if err != nil && ctx.Err() != nil { // the caller left, which is no fault of the store
		return none, ctx.Err()
	}
	r.observe(ctx, operation, began, false, err)
	if err != nil {
		return none, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return answer, nil
}
