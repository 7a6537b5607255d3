// Package middleware puts Weir in front of an http.Handler. Every wrapper is a
// func(http.Handler) http.Handler, and works the same under chi and http.ServeMux:
//
//	r.Use(middleware.LimitByIP(ratelimit.PerMinute(100)))
//
// The wrappers translate between HTTP and the packages that hold the protocols:
//
//   - [RateLimit] limits how often a key may call, and answers 429.
//   - [Concurrency] limits how many of a key's requests run at once.
//   - [Idempotency] runs a handler once for each Idempotency-Key, and replays its response.
//   - [Shed] refuses what this process has no capacity for, with 503.
//   - [Deadline] gives a route a time budget.
//   - [StopRetryStorms] keeps retries from multiplying along a chain of services.
//
// docs/wrapper-order.md says in which order to list them, and why.
//
// # Keys
//
// A [KeyFunc] says whose request it is. [ByIP], [ByHeader], [ByRoute], [FirstOf]
// and [Join] cover the usual cases. Behind a proxy, list it in [IPConfig], or all
// clients share its address.
//
// # Refusals
//
// Every wrapper refuses through an [ErrorWriter], which gets an [Error] with a
// stable code. The default writes problem+json. A function of yours that a wrapper
// calls can return an *Error too; any other error gives 500, and its text never
// reaches the client. Wrappers panic on a bad configuration when they are built,
// and never on a request.
package middleware
