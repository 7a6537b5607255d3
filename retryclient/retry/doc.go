// Package retry runs any function again when it fails, with backoff, jitter and
// a budget. For HTTP use package retryclient, which also knows what is safe to
// repeat; here that is for the caller to know.
//
// Make one [Retrier] for each thing that you call, since it holds that thing's
// [Budget], and pass it to [Do] or use [Retrier.Run]. Every error is retried
// unless the function wraps it in [Permanent], [Config.Retryable] turns it down,
// or the caller's context has ended. [After] passes on a wait that the other
// side asked for.
//
// A Retrier never sleeps toward a deadline that it cannot meet: it returns the
// last error at once.
package retry
