// Package store holds the contracts that a back end meets.
//
// Most programs never import it: they pass a memstore, redisstore or pgstore
// Store to ratelimit or idempotency. It matters to those who write a back end.
// There is one small interface for each concern, and a back end may offer any of them:
//
//   - [Limiter] decides rate limits.
//   - [Slots] counts requests in flight, for concurrency caps.
//   - [Records] keeps idempotency records.
//
// Each method is one atomic step, judged by the back end's own clock, and is
// safe for concurrent use. Validation, defaults, outage policies and hooks
// live above the back end, so it need not repeat them.
//
// These interfaces never gain a method. Extras are separate interfaces that a
// back end may also implement. The storetest package checks all of them.
package store
