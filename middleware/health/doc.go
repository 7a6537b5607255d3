// Package health answers liveness and readiness probes, and shuts a server
// down without failing a request.
//
// Liveness asks whether to restart the process, and readiness whether to send
// it traffic. Mount [Checker.Live] and [Checker.Ready] outside every limit: a
// probe that is shed turns an overload into a restart.
//
// Check only what this process alone can lack, such as a cache that is still
// loading. A check on something that all replicas share takes them all out of
// service together. Redis is such a thing, and a rate limiter carries on
// without it.
//
// [Checker.Serve] runs the server until a signal, and then drains it, finishes
// the requests in flight and runs the cleanups, in the one order that loses nothing.
package health
