package idempotency

import (
	"context"
	"encoding/hex"

	"github.com/weir/weir/internal/work"
	"github.com/weir/weir/store"
)

// An Attempt describes one run of a key's work.
type Attempt struct {
	// Number is 1 for the key's first run. Above 1, an earlier run failed or died,
	// and may have had its effect. It is 0 under Config.RunUnprotected while the
	// store is down, when nothing is known of earlier runs.
	Number int

	// MayHaveRun says that an earlier run cannot be ruled out: Number is not 1, or
	// the store has lost records within the last TTL, as in a restart or a flush.
	// Look for the effect before making it.
	MayHaveRun bool

	// AtMostOnce is the runner's setting: no attempt follows if this one fails.
	AtMostOnce bool

	key store.RecordKey
	_   [0]func()
}

// ScopedKey returns a digest of the runner's name, the scope and the key, as 64
// hexadecimal digits. It is the same in every attempt, on every replica and in
// every release of Weir, so it can be a payment provider's idempotency key or the
// value of a unique column. It is "" for the zero Attempt, which has no key.
func (a Attempt) ScopedKey() string {
	if a.key == (store.RecordKey{}) {
		return ""
	}
	return hex.EncodeToString(a.key[:])
}

// AttemptFrom returns the attempt that ctx belongs to. It reports false outside
// a Runner's work, as in an HTTP request that carried no key.
func AttemptFrom(ctx context.Context) (Attempt, bool) {
	h, ok := ctx.Value(work.Key{}).(*holder)
	if !ok {
		return Attempt{}, false
	}
	return Attempt{Number: h.attempt, MayHaveRun: h.unsure, AtMostOnce: h.claim.AtMostOnce, key: h.claim.Key}, true
}

// runs reports whether ctx belongs to this runner's work for key, still running.
func (r *Runner) runs(ctx context.Context, key store.RecordKey) bool {
	for {
		h, ok := ctx.Value(work.Key{}).(*holder)
		if !ok {
			return false
		}
		if h.runner == r && h.claim.Key == key && !h.returned.Load() {
			return true
		}
		ctx = h.values
	}
}
