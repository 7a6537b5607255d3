// Package console serves pages that answer "why is this customer getting 429s?":
// who is refused, where one key stands, what one request would get, and what
// became of one idempotency key.
//
// Give a [Console] to each part as a hook, have it watch the part, and serve it
// on a private port or behind your own authentication. It has none itself.
//
//	con := console.New(console.Config{})
//	limiter, err := ratelimit.New(ratelimit.Config{Limits: limits, Hooks: []ratelimit.Hook{con.ObserveLimit}})
//	con.WatchLimiter(limiter)
//	limit := middleware.RateLimit(limiter, middleware.RateLimitConfig{
//		Key: byAccount, RefusalHooks: []ratelimit.RefusalHook{con.ObserveRefusal}})
//	admin.Handle("/weir/", con)
//
// The query alone says which page is wanted, so it works under any prefix, with
// or without [net/http.StripPrefix]. Counts and refused keys are those of this
// process. Usage and records come from the store, so they are the fleet's.
// docs/console.md lists the pages, their JSON and the bounds.
package console
