// Package retryclient makes an http.Client retry what is safe to retry, keep to
// the other side's limits, and fail over.
//
//	client, err := retryclient.New(retryclient.Config{})
//
// That client retries connection errors, timeouts, 429s and passing 5xx statuses
// with backoff and jitter, never sooner than the server asked, and within a
// budget for each host. [Classify] has the rules. Hand it to any SDK that takes an
// http.Client, and turn the SDK's own retries off.
//
// # What is safe to repeat
//
// A POST or PATCH is repeated only if it carries an Idempotency-Key, or provably
// was not processed: it was never sent, its HTTP/2 stream was refused, or it was
// answered 429 or with Weir-Not-Processed. [WithOptions] overrides that for one
// request. A key is good only where its record is kept: see [Target.Records].
//
// # Giving up
//
// The caller gets the last response, whatever its status, with a nil error. If
// there is none, or it would hide that another attempt may have been processed,
// it gets an [*Error], which says so and wraps the last error.
//
// # Slow calls, streams and bulk jobs
//
// [Hedge] races a second attempt against a slow one. FirstByteTimeout, BodyIdleTimeout
// and Resume look after a response's body. The [retry.Bulk] profile finds the pace that
// a host will take, and would rather wait than fail.
//
// # Protecting the other side
//
// Each of these is off until its field of [Config] is set. Pace learns the quota
// from response headers. Limiter enforces one that you know, across a fleet if its
// store is shared. MaxConcurrent and Cap bound requests in flight. Breakers stop
// calls to a target that keeps failing. A [Target] gives an API its own settings,
// and names the targets to fall back to.
package retryclient
