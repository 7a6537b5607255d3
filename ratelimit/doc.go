// Package ratelimit decides whether a key may spend, with no HTTP in it. For
// net/http, the middleware package wraps it.
//
// A [Limit] is a count per period under one of four algorithms. A [Limiter]
// applies one or more to each key, all or nothing, and answers with a [Decision]:
//
//	limiter, err := ratelimit.New(ratelimit.Config{
//		Limits: []ratelimit.Limit{ratelimit.PerSecond(10), ratelimit.PerDay(10_000)},
//	})
//	d, err := limiter.Allow(ctx, account)
//	if err != nil || !d.Allowed {
//		// Refuse; d.RetryAfter says for how long.
//	}
//
// [AllowAll] charges several keys, all or none. [Limiter.Usage] reports what a key
// has used, and [Limiter.Block] refuses one. [Limiter.Wait] blocks instead of
// refusing. [Limiter.Settle] corrects a charge once its true cost is known. A [Cap]
// limits how many run at once, not how often.
//
// # Stores and outages
//
// With no Store, a Limiter counts in this process. With a shared one, all
// replicas that use the same Name share each key's allowance.
//
// If the store fails, or is silent for Config.Timeout, Config.OnOutage decides and
// the Decision is marked Degraded. After three failures in a row, calls skip the
// store, apart from a probe every 250 ms, until one succeeds. A store that is only
// busy is never guessed for: the Decision is a refusal, and Unavailable.
package ratelimit
