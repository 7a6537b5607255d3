package retryclient

import (
	"cmp"
	"context"
	"time"
)

// Safety says whether a request may be repeated after a server may have processed it.
type Safety uint8

const (
	// SafeByMethod repeats GET, HEAD, OPTIONS, TRACE, QUERY, PUT and DELETE at any
	// target, and a request with an Idempotency-Key at the same target.
	SafeByMethod Safety = iota
	// Safe repeats the request whatever its method, at any target.
	Safe
	// Unsafe repeats it only if it was provably not processed. It cannot stop
	// net/http from re-sending a GET or a keyed request when a reused connection dies.
	Unsafe
)

// Options override the Config and the Target for one request. A zero field overrides nothing.
type Options struct {
	// MaxAttempts is the most attempts at one target.
	MaxAttempts int
	// AttemptTimeout is as in Config. Negative means none.
	AttemptTimeout time.Duration
	// Safety says whether the request is safe to repeat.
	Safety Safety
	// Target names the target to start at, in place of the one that the URL belongs to.
	// The request's URL may then be relative to the target's, such as "/chat".
	Target string
	// LimiterKey is the key to charge at the Limiter.
	LimiterKey string
	// Cost is what each attempt costs at the Limiter, and at a paced quota of
	// tokens, but for one of output tokens. Without it the cost is 1. Every attempt
	// that is sent stays charged, a 429 too;
	// [Settle] corrects only the one that got the final response.
	Cost int64

	_ [0]func()
}

type optionsKey struct{}

// WithOptions returns a context whose requests follow o, and for o's zero fields
// any options that ctx has already.
func WithOptions(ctx context.Context, o Options) context.Context {
	if outer, ok := ctx.Value(optionsKey{}).(*Options); ok {
		o.MaxAttempts = cmp.Or(o.MaxAttempts, outer.MaxAttempts)
		o.AttemptTimeout = cmp.Or(o.AttemptTimeout, outer.AttemptTimeout)
		o.Safety = cmp.Or(o.Safety, outer.Safety)
		o.Target = cmp.Or(o.Target, outer.Target)
		o.LimiterKey = cmp.Or(o.LimiterKey, outer.LimiterKey)
		o.Cost = cmp.Or(o.Cost, outer.Cost)
	}
	return context.WithValue(ctx, optionsKey{}, &o)
}
